"""The Python API of portrait animation."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Generator, Iterable
from fractions import Fraction
from typing import Any

from ..._common.errors import UsageError, VoxwarpError
from ..._common.progress import Monitor, Progress
from .assembly import Assembly, result_name
from .batch import animate_all
from .engines.loader import EngineLoader
from .engines.protocol import EngineSettings
from .images import Image
from .media.frame import Colour, TimedFrame
from .media.inputs import Input
from .media.output import Destination
from .media.output_file import Writable
from .media.video import Track
from .options import parse_choices
from .puppet import Puppet
from .result import Animation
from .stream import Stream

_NOT_FOR_STREAMS = ("reference", "start", "duration", "audio", "format", "steady_eyes")


class Animator:
    """Moves a portrait as a driving face moves. Models load once, and threads may share it.

    A picture is a file, a PIL image or a (height, width, 3) uint8 RGB array, whose fourth channel
    is alpha. A video is a file, or any iterable of pictures at `fps` frames a second. A file is a
    path, bytes or a binary file object. `options` are those of the `animate` command, with
    underscores: `region="lips"`, `face=2`, `smile=0.5`. `precision` applies on a GPU only.
    """

    def __init__(
        self,
        engine: str = "auto",
        *,
        device: str = "auto",
        precision: str = "fp16",
        weights: str | os.PathLike[str] | None = None,
        animal: bool = False,
    ) -> None:
        self._loader = EngineLoader(engine, EngineSettings(device, precision, weights, animal))

    @property
    def engine(self) -> str:
        """The engine's name, as `--engine` takes it."""
        return self._loader.kind.name

    @property
    def device(self) -> str:
        return self._loader.settings.device

    def animate(
        self,
        source: Input,
        driving: Input | None,
        output: Writable | None = None,
        *,
        fps: float = 25,
        save_motion: Writable | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Animation:
        """Write the animation to `output`, or to a new file in the current folder.

        `driving` may also be a motion file, `camera:N`, `-` for standard input, or None to leave
        the source to the hand controls. Setting `cancel` raises `Cancelled` and writes nothing,
        but for a camera or a pipe it ends the recording.
        """
        began, parts = time.perf_counter(), self._parts(options, Monitor(progress, cancel))
        job = parts.job(parts.scene_builder(source, _rate(fps)), parts.driver(driving, _rate(fps)))
        name = result_name(source, driving)
        return parts.write(job, output, name, save_motion, began)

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
        parts = self._parts(options, Monitor(progress, cancel))
        return animate_all(parts, sources, drivers, folder, _rate(fps))

    def frames(
        self,
        source: Input,
        driving: Input | None,
        *,
        fps: float = 25,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Generator[Image]:
        """The animation's frames as arrays, each the caller's to keep."""
        parts = self._parts(options, Monitor(progress, cancel))
        job = parts.job(parts.scene_builder(source, _rate(fps)), parts.driver(driving, _rate(fps)))
        job.prepare(parts.monitor, parts.load)

        def images() -> Generator[Image]:
            with contextlib.closing(job.frames(parts.monitor)) as frames:
                for frame in frames:
                    yield frame.image.copy()

        return images()

    def stream(
        self, source: Input, *, fps: float = 30, progress: Progress | None = None, **options: Any
    ) -> Stream:
        """A `Stream` that animates a still from frames that the caller pushes, `fps` a second."""
        parts, rate = self._parts(options, Monitor(progress)), _rate(fps)
        if unfit := [name for name in parts.options.changed() if name in _NOT_FOR_STREAMS]:
            raise UsageError(f"a stream can't honour {unfit[0]}")
        scene = parts.still_scene(parts.scene_builder(source), "a stream")
        scene.warn_of_shortfalls(parts.controls)
        return Stream(scene, lambda: parts.live(scene, rate), rate)

    def puppet(self, source: Input, *, progress: Progress | None = None, **options: Any) -> Puppet:
        """A `Puppet` that draws a still from hand controls, as quickly as a stream does."""
        parts = self._parts(options, Monitor(progress))
        return parts.puppet(parts.scene_builder(source, any_controls=True))

    def edit(
        self,
        source: Input,
        output: Writable | None = None,
        *,
        pitch: float = 0,
        yaw: float = 0,
        roll: float = 0,
        eyes: float | None = None,
        lips: float | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Image:
        """A still with its head turned by these degrees, and its eyes and lips opened this far.

        An opening is the gap over the width: 0 is shut, 0.35 an open eye, 0.5 a wide mouth. The
        `options` also hold `smile`, `brows`, `wink`, `pout`, `gaze_x` and `gaze_y`, from -1 to 1.
        For a video, give the same controls to `animate`, with None as the driver.
        """
        controls = {"pitch": pitch, "yaw": yaw, "roll": roll, "eyes": eyes, "lips": lips}
        parts = self._parts(controls | options, Monitor(progress))
        still = (builder := parts.scene_builder(source)).source
        destination = (
            None
            if output is None
            else Destination(output, parts.options.format, still=True, inputs=[still.name])
        )
        image = parts.puppet(builder).draw()
        if destination:
            frame = TimedFrame(image, Fraction(0), still.tick)
            destination.write([frame], Track(still, Colour(), None, steady_background=True))
        return image

    def _parts(self, given: dict[str, Any], monitor: Monitor) -> Assembly:
        return Assembly(self._loader, *parse_choices(given), monitor)


def _rate(fps: float) -> Fraction:
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps is {fps}; it must be between 0.01 and 1000")
    return Fraction(fps).limit_denominator(1001)
