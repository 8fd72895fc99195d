"""The Python API of portrait animation."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..._common.errors import UsageError
from ..._common.progress import Monitor, Progress
from .driving.driver import Driver
from .driving.extractor import MotionExtractor
from .driving.footage import FootageDriver
from .driving.motion_file import open_recording, saving_motion
from .driving.recording import RecordedDriver, Recording
from .engines.loader import EngineLoader
from .engines.protocol import Engine, EngineSettings
from .images import Image
from .media.frame import Arrays, Colour, Footage, TimedFrame, TimeSpan
from .media.inputs import Input, open_footage
from .media.output import Destination, check_writable, unused_name
from .media.video import Track
from .options import Controls, Options
from .pipeline.job import LIVE_SMOOTHING, AnimationJob
from .render.renderer import Painter, Renderer
from .render.scenes import Scene, SceneBuilder
from .result import Animation
from .stages import Stopwatch
from .stream import Stream

log = logging.getLogger("voxwarp")

Name = str | os.PathLike[str]

_FOR_EDITS = (
    *("face", "stitching", "max_size", "paste_back", "side_by_side"),
    *("crop", "crop_scale", "crop_x", "crop_y", "crop_rotation"),
)
_NOT_FOR_STREAMS = ("reference", "start", "duration", "audio", "steady_eyes")


class Animator:
    """Moves a portrait as a driving face moves. Models load once, and threads may share it.

    A picture is a path or a (height, width, 3) uint8 RGB array; a fourth channel is alpha. A video
    is a path, or any iterable of such arrays at `fps` frames a second. `options` are those of the
    `animate` command, with underscores: `region="lips"`, `face=2`, `crop=False`. `precision`
    applies on a GPU only.
    """

    def __init__(
        self,
        engine: str = "auto",
        *,
        device: str = "auto",
        precision: str = "fp16",
        weights: Name | None = None,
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
        driving: Input,
        output: Name | None = None,
        *,
        fps: float = 25,
        save_motion: Name | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Animation:
        """Write the animation to `output`, or to a new file in the current folder.

        `driving` may also be a motion file, `camera:N`, or `-` for standard input. Setting `cancel`
        raises `Cancelled` and writes nothing, but for a camera or a pipe it ends the recording.
        """
        began, monitor, chosen = time.perf_counter(), Monitor(progress, cancel), _options(options)
        job, engine = self._job(source, driving, fps, chosen, monitor)
        inputs = [job.source.name, job.driving.name]
        if output is None:
            stem = f"{_stem(source, 'source')}--{_stem(driving, 'driving')}"
            output = unused_name(stem, ".png" if job.still else ".mp4")
        destination = Destination(output, still=job.still, inputs=inputs)
        with contextlib.ExitStack() as stack:
            if save_motion is not None:
                if Path(save_motion).resolve() == destination.path.resolve():
                    raise UsageError(f"{save_motion}: is named for both the motion and the result")
                check_writable(Path(save_motion), inputs)
                job.record = stack.enter_context(
                    saving_motion(Path(save_motion), engine, job.driving)
                ).add
            job.prepare(monitor, lambda: self._loader.load(chosen, Controls(), monitor))
            if job.driving.live and cancel:
                stack.enter_context(destination.sparing(cancel.is_set))
            frames = stack.enter_context(contextlib.closing(job.frames(monitor)))
            destination.write(frames, job.track)
        return job.summary(destination.path, self.engine, self.device, time.perf_counter() - began)

    def frames(
        self,
        source: Input,
        driving: Input,
        *,
        fps: float = 25,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Generator[Image]:
        """The animation's frames as arrays, each the caller's to keep."""
        monitor, chosen = Monitor(progress, cancel), _options(options)
        job, _ = self._job(source, driving, fps, chosen, monitor)
        job.prepare(monitor, lambda: self._loader.load(chosen, Controls(), monitor))

        def images() -> Generator[Image]:
            with contextlib.closing(job.frames(monitor)) as frames:
                for frame in frames:
                    yield frame.image.copy()

        return images()

    def stream(
        self, source: Input, *, fps: float = 30, progress: Progress | None = None, **options: Any
    ) -> Stream:
        """A `Stream` that animates a still from frames that the caller pushes, `fps` a second."""
        monitor, chosen, rate = Monitor(progress), _options(options), _rate(fps)
        if unfit := [name for name in chosen.changed() if name in _NOT_FOR_STREAMS]:
            raise UsageError(f"a stream can't honour {unfit[0]}")
        engine = self._loader.engine(chosen, monitor)
        scene = self._still_scene(
            self._still(source, "a stream"), engine, chosen, Controls(), monitor
        )
        finder = self._loader.finder(chosen.crop or chosen.retargets, monitor)
        smoothing = LIVE_SMOOTHING if chosen.smoothing is None else chosen.smoothing

        def begin() -> tuple[MotionExtractor, Renderer]:
            extractor = MotionExtractor(engine, finder, chosen, Arrays((), rate, "the stream"))
            return extractor, Renderer(chosen, smoothing, lag=0)

        return Stream(scene, begin, rate)

    def edit(
        self,
        source: Input,
        output: Name | None = None,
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

        An opening is the gap over the width: 0 is shut, 0.35 an open eye, 0.5 a wide mouth.
        """
        controls = Controls(pitch=pitch, yaw=yaw, roll=roll, eyes=eyes, lips=lips)
        monitor, chosen = Monitor(progress), _options(options)
        if unfit := [name for name in chosen.changed() if name not in _FOR_EDITS]:
            raise UsageError(f"{chosen.flag(unfit[0])} needs a driver")
        still = self._still(source, "editing by hand")
        destination = (
            None if output is None else Destination(output, still=True, inputs=[still.name])
        )
        engine = self._loader.engine(chosen, monitor)
        scene = self._still_scene(still, engine, chosen, controls, monitor)
        targets = [portrait.edit(controls) if portrait else None for portrait in scene.portraits]
        for warning in (w for p in scene.portraits if p for w in p.shortfalls(controls)):
            log.warning(warning)
        image = Painter(chosen).paint(scene, targets, [])
        if destination:
            frame = TimedFrame(image, Fraction(0), still.tick)
            destination.write([frame], Track(still, Colour(), None, steady_background=True))
        return image

    def _job(
        self, source: Input, driving: Input, fps: float, options: Options, monitor: Monitor
    ) -> tuple[AnimationJob, Engine]:
        footage = _source(source, _rate(fps))
        driven = open_recording(driving) or open_footage(
            driving, "driving", _rate(fps), exact=False
        )
        engine, watch = self._loader.engine(options, monitor), Stopwatch()
        engine.check(options, Controls(), still_by_video=footage.still and not driven.still)
        driver: Driver
        if isinstance(driven, Recording):
            driver = RecordedDriver(driven, engine, options)
        else:
            finder = self._loader.finder(options.crop or options.retargets, monitor)
            driver = FootageDriver(driven, engine, finder, options, watch)
        scene_builder = self._scene_builder(
            footage, engine, options, options.measures_openness, monitor
        )
        return AnimationJob(footage, scene_builder, driver, options, watch), engine

    def _still(self, source: Input, purpose: str) -> Footage:
        footage = _source(source, Fraction(25))
        if not footage.still:
            raise UsageError(f"{footage.name}: is a video, and {purpose} needs a still")
        return footage

    def _still_scene(
        self, still: Footage, engine: Engine, options: Options, controls: Controls, monitor: Monitor
    ) -> Scene:
        engine.check(options, controls, still_by_video=True)
        ratios = options.measures_openness or (controls.eyes, controls.lips) != (None, None)
        scene = self._scene_builder(still, engine, options, ratios, monitor).build(
            next(still.frames(TimeSpan()))
        )
        self._loader.load(options, controls, monitor)
        return scene

    def _scene_builder(
        self, source: Footage, engine: Engine, options: Options, ratios: bool, monitor: Monitor
    ) -> SceneBuilder:
        wanted = (options.crop or ratios) and not self._loader.settings.animal
        return SceneBuilder(engine, self._loader.finder(wanted, monitor), options, source)


def _options(given: dict[str, Any]) -> Options:
    if unknown := [name for name in given if name not in Options.__dataclass_fields__]:
        known = ", ".join(Options.__dataclass_fields__)
        raise UsageError(f"unknown option {unknown[0]!r}; the options are {known}")
    # Boxes and numbers often come as NumPy values.
    return Options(**{k: v.tolist() if hasattr(v, "tolist") else v for k, v in given.items()})


def _rate(fps: float) -> Fraction:
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps is {fps}; it must be between 0.01 and 1000")
    return Fraction(fps).limit_denominator(1001)


def _source(given: Input, rate: Fraction) -> Footage:
    if recording := open_recording(given):
        raise UsageError(f"{recording.name}: is a motion file; the portrait comes first")
    return open_footage(given, "source", rate, exact=True)


def _stem(given: Input, role: str) -> str:
    if not isinstance(given, str | os.PathLike):
        return role
    stem = "pipe" if given == "-" else Path(given).stem.replace(":", "")
    return os.fsencode(stem)[:100].decode(errors="ignore")
