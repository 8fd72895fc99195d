"""One animation: pairs the source with the driver, and runs the stages side by side."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path

from ...._common.errors import Cancelled, InputError, UsageError
from ...._common.progress import Monitor
from ..driving.driver import ChosenReferences, Driver, DrivingFrame, NoDriver
from ..driving.footage import FootageDriver
from ..driving.references import References
from ..media.frame import TimedFrame, Timeline, TimeSpan
from ..media.live import Live
from ..media.video import Track
from ..options import Controls, Options
from ..render.renderer import FramePair, Renderer
from ..render.scenes import Scene, SceneBuilder
from ..render.smoothing import lag_for
from ..result import Animation
from ..stages import Stopwatch, ahead, head_start
from .absences import Absences
from .pairing import paired_by_time

log = logging.getLogger("voxwarp")

TWO_VIDEOS_SMOOTHING = 3e-7
LIVE_SMOOTHING = 3e-6
_HEAD_START = 60
"""In frames."""


class AnimationJob:
    """Checks its inputs when it is made. Call `prepare`, then take its `frames`."""

    def __init__(
        self,
        scene_builder: SceneBuilder,
        driver: Driver,
        options: Options,
        controls: Controls,
        watch: Stopwatch,
    ) -> None:
        self.source, self.driving, self.watch = scene_builder.source, driver.timeline, watch
        self._scene_builder, self._driver = scene_builder, driver
        self._options, self._controls = options, controls
        self.driven = not isinstance(driver, NoDriver)
        self._clock = self.driving if self.source.still else self.source
        self._span = TimeSpan.of(options.start, options.duration)
        self._still_scene: Scene | None = None
        self._begun: Generator[DrivingFrame] | None = None
        self._chosen: ChosenReferences = {}
        self.driver_absent, self.source_absent = Absences(), Absences()
        self.record: Callable[[DrivingFrame], None] | None = None
        self.faces = self._written = 0
        self._start = self._end = Fraction(0)
        self._shape: tuple[int, ...] = ()
        self._check()

    @property
    def still(self) -> bool:
        return self.source.still and self.driving.still

    def track(self, sound: Timeline | None) -> Track:
        """A source video sets the frames' times, and otherwise the driver does."""
        order = {"driving": (self.driving, self.source), "source": (self.source, self.driving)}
        sound = sound or next((t for t in order.get(self._options.audio, ()) if t.sound), None)
        return Track(
            self._clock, self.source.colour, sound, self.source.still and self._options.pastes
        )

    @contextlib.contextmanager
    def head_start(self) -> Iterator[None]:
        """Prepares a still source, and lets another core begin on the driver meanwhile."""
        driver = self._driver
        with contextlib.closing(driver.driving_frames(self._span)) as frames:
            if self.source.still and isinstance(driver, FootageDriver) and driver.can_begin:
                self._begun = head_start(
                    frames, lambda: self._scene_builder.still_scene, _HEAD_START
                )
            yield

    def prepare(self, monitor: Monitor, load: Callable[[], None]) -> None:
        """Look for the faces before `load` fetches any large model."""
        if self.source.still:
            self._still_scene = self._scene_builder.still_scene
        self._driver.survey(self._span, monitor)
        load()
        self._chosen = self._driver.references()

    def frames(self, monitor: Monitor) -> Generator[TimedFrame]:
        total, done = self._count(), 0
        live = self.driving if isinstance(self.driving, Live) else None
        if live:  # there, a request to stop ends the recording and keeps it
            live.until, monitor = monitor.cancel, Monitor(monitor.progress)
        monitor.step("animating", 0, total)
        with contextlib.ExitStack() as stack:
            frames = stack.enter_context(
                contextlib.closing(ahead(self._rendered(), 1 if live else 2))
            )
            if live:
                stack.callback(live.stop)
            for done, frame in enumerate(frames, 1):
                self._start = frame.time if done == 1 else self._start
                self._written, self._end = done, frame.time + frame.duration
                self._shape = frame.image.shape
                with self.watch.stage("encode"):
                    yield frame
                monitor.step("animating", done, total and max(total, done))
        if not done and live and live.until and live.until.is_set():
            raise Cancelled("cancelled before the first frame")
        if not done:
            raise self._no_frames()
        if done != total:
            monitor.step("animating", done, done)
        self._report()

    def summary(self, output: Path | None, engine: str, device: str, elapsed: float) -> Animation:
        ends = [t.cut_short_at for t in (self.driving, self.source) if t.cut_short_at is not None]
        return Animation(
            output=output,
            engine=engine,
            device=device,
            frames=self._written,
            width=self._shape[1],
            height=self._shape[0],
            duration=0.0 if self.still else float(self._end - self._start),
            faces=self.faces,
            no_driving_face=self.driver_absent.ranges,
            no_source_face=self.source_absent.ranges,
            cut_short_at=float(min(ends)) if ends else None,
            dropped_frames=self.driving.dropped,
            elapsed=elapsed,
            stage_seconds=dict(self.watch.seconds),
        )

    def _check(self) -> None:
        options = self._options
        if self.source.live:
            raise UsageError(f"{self.source.name}: a camera or a pipe can only be the driver")
        if self.driving.live and not self.source.still:
            raise UsageError(f"{self.source.name}: a camera or a pipe can drive only a still")
        if options.steady_eyes and self.source.still:
            raise UsageError("--steady-eyes needs a video as the source")
        for name in options.changed():
            if name in ("start", "duration") and self.still:
                raise UsageError(f"{options.flag(name)} needs a video; both inputs are stills")
            if name == "reference" and self.driving.still:
                raise UsageError("--reference needs a video as the driver")

    def _count(self) -> int | None:
        if self.source.still or self.driving.still:
            return self._clock.count(self._span)
        counts = [self.source.count(self._span)]
        if driving := self.driving.count(self._span):
            counts.append(max(round(driving * self.source.rate / self.driving.rate), 1))
        return min(filter(None, counts), default=None)

    def _rendered(self) -> Generator[TimedFrame]:
        smoothing = self._options.smoothing
        if smoothing is None:
            videos = not (self.source.still or self.driving.still)
            smoothing = LIVE_SMOOTHING if self.driving.live else TWO_VIDEOS_SMOOTHING * videos
        live = self.driving.live
        lag = 0 if live else lag_for(smoothing)
        renderer = Renderer(self._options, self._controls, smoothing, lag, overlap=not live)
        checked = False
        with contextlib.closing(self._pairs()) as pairs:
            for pair in pairs:
                if not checked and any(pair.scene.portraits):
                    checked = True
                    pair.scene.warn_of_shortfalls(self._controls)
                if self.driven:
                    self.driver_absent.note(pair.driving.faces, pair.time, pair.duration)
                self.source_absent.note(pair.scene.portraits, pair.time, pair.duration)
                self.faces = len(pair.scene.portraits)
                with self.watch.stage("render"):
                    ready = list(renderer.push(pair))
                yield from ready
        yield from self.watch.timed((frame for frame in renderer.flush()), "render")

    def _pairs(self) -> Generator[FramePair]:
        # A queue in front of the renderer would make a live driver lag.
        frames = self._driving_frames() if self.driving.live else ahead(self._driving_frames())
        with contextlib.closing(frames):
            if self._still_scene:
                yield from (FramePair(f.time, f.duration, f, self._still_scene) for f in frames)
                return
            with contextlib.closing(ahead(self._scenes())) as scenes:
                began = moved = False
                for pair in paired_by_time(frames, self.driving, scenes, self.source):
                    began, moved = True, moved or any(pair.driving.faces)
                    yield pair
        self._scene_builder.check_found()
        if began and self.driven and not moved:
            raise InputError(f"{self.driving.name}: no face found while {self.source.name} lasts")

    def _driving_frames(self) -> Generator[DrivingFrame]:
        looks = self._still_scene.looks if self._still_scene else None
        references = References(self.driving.name, self._chosen, self._options, looks)
        with contextlib.closing(self._begun or self._driver.driving_frames(self._span)) as measured:
            frames = map(self._recorded, measured)
            if self.driving.still:
                yield from frames
            else:
                live = self.driving.live
                yield from map(references.for_live, frames) if live else references.for_clip(frames)

    def _recorded(self, frame: DrivingFrame) -> DrivingFrame:
        if self.record:
            self.record(frame)
        return frame

    def _scenes(self) -> Generator[Scene]:
        frames = ahead(self.watch.timed(self.source.frames(self._span), "decode"))
        with contextlib.closing(frames):
            for frame in frames:
                with self.watch.stage("track"):
                    scene = self._scene_builder.build(frame)
                yield scene

    def _no_frames(self) -> InputError:
        videos = [t for t in (self.driving, self.source) if not t.still]
        clip: Timeline = min(videos, key=lambda t: t.cut_short_at or t.length or float("inf"))
        if self._span == TimeSpan():
            return InputError(f"{clip.name}: has no frames")
        length = clip.cut_short_at or clip.length
        lasts = f"; it lasts {float(length):.2f} s" if length else ""
        return InputError(f"{clip.name}: has no frame within --start and --duration{lasts}")

    def _report(self) -> None:
        self.driver_absent.report(self.driving.name, "the last motion was held")
        self.source_absent.report(self.source.name, "those frames were left as they are")
        for clip in (self.driving, self.source):
            if clip.cut_short_at is not None:
                of = f" of {float(clip.length):.2f} s" if clip.length else ""
                log.warning(
                    "%s: is cut short or damaged; only the first %.2f s%s could be read",
                    *(clip.name, clip.cut_short_at, of),
                )
        if self.driving.dropped:
            log.info(
                "%d frames of %s were dropped to keep up", self.driving.dropped, self.driving.name
            )
