"""Writes a caller's own frames, marked as synthetic like every other result."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._common.errors import InputError, UsageError
from .arguments import naming_arguments
from .media.file import FileLike, as_file
from .media.frame import Colour, Footage, TimedFrame, TimeSpan, frame_rate
from .media.inputs import open_footage
from .media.output import Destination
from .media.output_file import Writable
from .media.sound import SoundFile
from .media.video import Track
from .options import Options


@naming_arguments()
def write_frames(
    frames: Iterable[Any],
    output: Writable,
    *,
    fps: float = 25,
    audio: FileLike | None = None,
    format: str | None = None,
) -> Path | None:
    """Write one picture, or any iterable of them as a video with the sound of the file `audio`.

    Pictures, `output` and `format` are as for `Animator.animate`. Return the path, if there is one.
    """
    if isinstance(frames, str | bytes | os.PathLike):
        raise UsageError("frames: is a file, not a picture or an iterable of pictures")
    footage = open_footage(frames, "frames", frame_rate(fps), exact=True)
    sound = None if (file := as_file(audio, "audio")) is None else SoundFile(file)
    if audio is not None and sound is None:
        raise UsageError(f"audio is a {type(audio).__name__}, not a file")
    inputs = [sound.name] if sound else []
    destination = Destination(
        output, Options(format=format).format, still=footage.still, inputs=inputs
    )
    if sound:
        destination.check_holds_sound()
    destination.write(_alike(footage), Track(footage, Colour(), sound, steady_background=False))
    return destination.path


def _alike(footage: Footage) -> Iterator[TimedFrame]:
    channels = 0
    for frame in footage.frames(TimeSpan()):
        if frame.image.shape[2] != (channels := channels or frame.image.shape[2]):
            raise InputError("frames: some have an alpha channel, and some have none")
        yield frame
    if not channels:
        raise InputError("frames: there are none")
