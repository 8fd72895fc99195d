"""The Python API of portrait animation."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._common.arguments import declare_arguments, naming_arguments
from ..._common.errors import InputError, UsageError, VoxwarpError
from ..._common.progress import Monitor, Progress
from .batch import animate_all
from .call import Call, Models
from .engines.protocol import EngineSettings
from .engines.registry import ENGINES
from .images import Image
from .media.file import FileLike, Writable, as_file
from .media.frame import Footage, Still, TimedFrame, TimeSpan, frame_rate
from .media.inputs import Input, open_footage
from .media.output import Destination
from .media.sound import SoundFile
from .media.video import Track
from .options import FORMATS, Controls, Options, parse_choices
from .pipeline.inputs import open_driver, open_source, result_name
from .pipeline.job import Job
from .pipeline.writing import Animation, write
from .puppet import Puppet, Stream, VoiceStream

declare_arguments(
    [
        *("engine", "device", "precision", "weights", "animal", "save_motion"),
        *Options.__dataclass_fields__,
        *Controls.__dataclass_fields__,
    ],
    words=[*ENGINES, *FORMATS, "all"],
    switches={"--absolute": "relative=False"},
)


class Animator:
    """Moves a portrait as a driving face moves. Models load once, and threads may share it.

    A picture is a file, a PIL image or a (height, width, 3) uint8 RGB array, whose fourth channel
    is alpha. A video is a file, or any iterable of pictures at `fps` frames a second. A file is a
    path, bytes or a binary file object. `options` are those of the `animate` command, with
    underscores: `region="lips"`, `face=2`, `smile=0.5`. `precision` is LivePortrait's.
    """

    @naming_arguments()
    def __init__(
        self,
        engine: str = "auto",
        *,
        device: str = "auto",
        precision: str = "fp16",
        weights: str | os.PathLike[str] | None = None,
        animal: bool = False,
    ) -> None:
        self._models = Models(engine, EngineSettings(device, precision, weights, animal))

    @property
    def engine(self) -> str:
        """The engine's name, as `--engine` takes it."""
        return self._models.kind.name

    @property
    def device(self) -> str:
        return self._models.settings.device

    @naming_arguments()
    def animate(
        self,
        source: Input,
        driving: Input | None = None,
        output: Writable | None = None,
        *,
        fps: float = 25,
        save_motion: Writable | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Animation:
        """Write the animation to `output`, or to a new file in the current folder.

        `driving` may also be a sound file, a motion file, `camera:N`, `-` for standard input, or
        None to leave the source to the hand controls or to `idle`. Setting `cancel` raises
        `Cancelled` and writes nothing, but for a camera or a pipe it ends the recording.
        """
        call = self._call(options, Monitor(progress, cancel), fps)
        job = Job(call, open_source(call, source), open_driver(call, driving))
        return write(call, job, output, result_name(source, driving, call.options), save_motion)

    @naming_arguments()
    def animate_many(
        self,
        sources: Input | Iterable[Input],
        drivers: Input | Iterable[Input] | None,
        folder: str | os.PathLike[str] = ".",
        *,
        fps: float = 25,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> list[Animation | VoxwarpError]:
        """Animate every source by every driver, each tracked once, into new files in `folder`.

        The list goes driver by driver. A pair that fails has its error there, and the rest go on.
        """
        call = self._call(options, Monitor(progress, cancel), fps)
        return animate_all(call, sources, drivers, folder)

    @naming_arguments()
    def frames(
        self,
        source: Input,
        driving: Input | None = None,
        *,
        fps: float = 25,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Generator[Image]:
        """Yield the animation's frames as arrays, each the caller's to keep."""
        call = self._call(options, Monitor(progress, cancel), fps)
        job = Job(call, open_source(call, source), open_driver(call, driving))
        job.prepare()

        def images() -> Generator[Image]:
            with naming_arguments(), contextlib.closing(job.frames()) as frames:
                for frame in frames:
                    yield frame.image.copy()

        return images()

    @naming_arguments()
    def stream(
        self, source: Input, *, fps: float = 30, progress: Progress | None = None, **options: Any
    ) -> Stream:
        """Return a `Stream`, which animates a still from pushed frames, `fps` a second."""
        return Stream(self._call(options, Monitor(progress), fps), source)

    @naming_arguments()
    def voice_stream(
        self,
        source: Input,
        *,
        sample_rate: int,
        fps: float = 25,
        progress: Progress | None = None,
        **options: Any,
    ) -> VoiceStream:
        """Return a `VoiceStream`, which animates a still from pushed chunks of sound."""
        return VoiceStream(self._call(options, Monitor(progress), fps), source, sample_rate)

    @naming_arguments()
    def puppet(self, source: Input, *, progress: Progress | None = None, **options: Any) -> Puppet:
        """Return a `Puppet`, which draws a still from hand controls as quickly as a stream does."""
        return Puppet(self._call(options, Monitor(progress)), source)

    @naming_arguments()
    def edit(self, source: Input, output: Writable | None = None, **options: Any) -> Image:
        """Return a still as hand controls such as `yaw=10` pose it, and write it to any `output`.

        For a video, give the same controls to `animate`, with None as the driver.
        """
        if output is None:
            return self.puppet(source, **options).draw()
        destination = Destination(output, options.get("format"), still=True, inputs=[source])
        still = Still(self.puppet(source, **options).draw(), "")
        destination.write(still.frames(TimeSpan()), Track(still, steady_background=True))
        return still.image

    def _call(self, options: dict[str, Any], monitor: Monitor, fps: float = 25) -> Call:
        return Call(self._models, *parse_choices(options), monitor, frame_rate(fps))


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
    destination = Destination(output, Options(format=format).format, footage.still, [sound])
    if sound:
        destination.check_holds_sound()
        sound.warn_if_cut_short()
    destination.write(_alike(footage), Track(footage, sound=sound))
    return destination.path


def _alike(footage: Footage) -> Iterator[TimedFrame]:
    channels = 0
    for frame in footage.frames(TimeSpan()):
        if frame.image.shape[2] != (channels := channels or frame.image.shape[2]):
            raise InputError("frames: some have an alpha channel, and some have none")
        yield frame
    if not channels:
        raise InputError("frames: there are none")
