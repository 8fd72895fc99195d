"""Connects the stages of one animation, in the order in which frames pass through them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from fractions import Fraction

from ...._common.errors import Cancelled, InputError, UsageError
from ...._common.progress import Monitor
from ..call import Call
from ..driving.driver import Driver, DrivingFrame
from ..driving.references import References
from ..media.frame import DEFAULT_RATE, TimedFrame, TimeSpan
from ..media.live import Live
from ..render.renderer import Renderer
from ..render.scenes import Scene, SceneBuilder
from ..render.smoothing import lag_for
from ..threads import ahead
from .absences import Absences
from .dubbing import lengthened, then_at_rest
from .pairing import Pair, paired_by_time

log = logging.getLogger("voxwarp")

TWO_VIDEOS_SMOOTHING, _LIVE_SMOOTHING = 3e-7, 3e-6
_HEAD_START_FRAMES = 60
_NEED_FOOTAGE = (
    *("relative", "reference", "retarget_eyes", "retarget_lips", "normalize_lips", "steady_eyes"),
    *("crop", "crop_driving", "driving_face", "driving_crop_scale", "driving_crop_x"),
    "driving_crop_y",
)


class Job:
    """One source with one driver. Call `prepare`, then take its `frames`."""

    def __init__(self, call: Call, builder: SceneBuilder, driver: Driver) -> None:
        driver.suit(builder.source)
        self._call, self._builder, self._driver = call, builder, driver
        self.source, self.driving = source, driving = builder.source, driver.timeline
        self.clock = driving if source.still else source
        """The input whose times the result takes."""
        self.still, self.driven = source.still and driving.still, bool(driving.name)
        self.posed = driver.gives_poses
        self.driver_absent, self.source_absent = Absences(), Absences()
        self.faces, self.done, self.start = 0, 0, Fraction(0)
        self.record: Callable[[DrivingFrame], DrivingFrame] = lambda frame: frame
        self._begun: Iterator[DrivingFrame] | None = None
        self._check()
        options, smoothing = call.options, call.options.smoothing
        self._dubbed = self.posed and not source.still
        if self._dubbed and options.region == "all":
            options = replace(options, region="lips")  # A dubbed clip has its own life.
        self._videos = videos = not (source.still or driving.still)
        self._sets_lips = self.posed or (videos and options.region == "lips")
        if self._sets_lips and not self.posed:
            # Otherwise the new speech would come on top of the old.
            builder.options = replace(options, normalize_lips=True)
        if smoothing is None and not self.posed:
            smoothing = _LIVE_SMOOTHING if driving.live else TWO_VIDEOS_SMOOTHING * videos
        lag = 0 if driving.live else lag_for(smoothing or 0)
        self.renderer = Renderer(options, call.controls, smoothing or 0, lag, not driving.live)

    def prepare(self, stack: contextlib.ExitStack | None = None) -> None:
        """Look for the faces, and only then load the engine, which may be a large download.

        Given a `stack` to end it, another thread begins on the driver meanwhile.
        """
        call, driver, measures = self._call, self._driver, None
        if self.source.still:
            if stack and driver.needs_no_preparation:
                early = ahead(driver.frames(), _HEAD_START_FRAMES, eager=True)
                self._begun = stack.enter_context(early)
            measures = self._builder.still_scene.measures
        driver.survey()
        call.load(replace(call.controls, lips=0) if self._sets_lips else call.controls)
        self.references = References(self.driving.name, driver.references(), call.options, measures)

    def _drawn(self) -> Generator[TimedFrame]:
        """Measure, pair and draw the frames. A live driver's are each done before the next."""
        watch, driving = self._call.watch, self.driving
        with contextlib.ExitStack() as stack:
            # A queue in front of the renderer would make a live driver lag.
            stage = contextlib.closing if driving.live else ahead
            frames = self._begun or stack.enter_context(stage(self._driver.frames()))
            frames = map(self.record, frames)
            if driving.live:
                frames = map(self.references.for_live, frames)
            elif not driving.still:
                frames = self.references.for_clip(frames)

            pairs: Iterator[Pair]
            if self.source.still:
                pairs = ((frame, self._builder.still_scene) for frame in frames)
            else:
                scenes = stack.enter_context(ahead(self._scenes()))
                frames = then_at_rest(frames) if self._dubbed else frames
                pairs = paired_by_time(frames, driving, scenes, self.source, quiet=self._dubbed)

            for pair in self._checked(pairs):
                with watch.stage("render"):
                    ready = self.renderer.push(*pair)
                yield from ready
        yield from watch.timed(self.renderer.flush(), "render")

    def frames(self, *, watched: bool = False) -> Generator[TimedFrame]:
        """Yield the frames that another thread draws, with progress and closing warnings.

        If the result is `watched` as it is drawn, a pipe drops frames rather than lag.
        """
        monitor, total = self._call.monitor, self._count()
        live, cancel = self.driving if isinstance(self.driving, Live) else None, monitor.cancel
        if live:  # There, a request to stop ends the recording and keeps it.
            live.start(cancel, watched=watched)
            monitor = Monitor(monitor.progress)
        monitor.step("animating", 0, total)
        with ahead(self._drawn(), 1 if live else 2) as frames, contextlib.ExitStack() as stack:
            if live:
                stack.callback(live.stop)
            for frame in frames:
                self.start = self.start if self.done else frame.time
                self.done, self.last = self.done + 1, frame
                with self._call.watch.stage("encode"):
                    yield frame
                monitor.step("animating", self.done, total and max(total, self.done))
        if not self.done and live and cancel and cancel.is_set():
            raise Cancelled("cancelled before the first frame")
        if not self.done:
            raise self._no_frames()
        if self.done != total:
            monitor.step("animating", self.done, self.done)
        self._report()

    def _scenes(self) -> Generator[Scene]:
        watch, span, source = self._call.watch, self._call.span, self.source
        played = lengthened(source, span, self.driving) if self._dubbed else source.frames(span)
        with ahead(watch.timed(played, "decode")) as frames:
            for frame in frames:
                with watch.stage("track"):
                    scene = self._builder.build(frame)
                yield scene

    def _checked(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """Pass the pairs on, noting where a face is absent. Fail if one never turns up."""
        warned = moved = False
        for frame, scene in pairs:
            if not warned and any(scene.portraits):
                scene.warn_of_shortfalls(self.renderer.controls)
            if self.driven:
                self.driver_absent.note(frame.faces, frame)
            self.source_absent.note(scene.portraits, frame)
            warned, moved = warned or any(scene.portraits), moved or any(frame.faces)
            self.faces = len(scene.portraits)
            yield frame, scene
        if self._builder.selector:
            self._builder.selector.check_found()
        if self.faces and self.driven and not (moved or self.source.still):
            raise InputError(f"{self.driving.name}: no face found while {self.source.name} lasts")

    def _check(self) -> None:
        call, source, driving = self._call, self.source, self.driving
        by_video = not (self.driven and driving.still)
        call.engine.check(call.options, call.controls, still_by_video=source.still and by_video)
        if self.posed and call.models.settings.animal:
            raise UsageError("--animal needs a video as the driver")
        if self.posed:
            call.options.refuse(_NEED_FOOTAGE, "does not go with a voice or --idle")
        else:
            call.options.refuse(["seed"], "needs a voice as the driver, or --idle")
        if source.live:
            raise UsageError(f"{source.name}: a camera or a pipe can only be the driver")
        if driving.live and not source.still:
            raise UsageError(f"{source.name}: a camera or a pipe can drive only a still")
        if source.still:
            call.options.refuse(["steady_eyes"], "needs a video as the source")
        if self.still:
            call.options.refuse(["start", "duration"], "needs a video; both inputs are stills")
        if driving.still:
            call.options.refuse(["reference"], "needs a video as the driver")

    def _count(self) -> int | None:
        counts = [self.clock.count(self._call.span)]
        if self._videos and (driving := self.driving.count(self._call.span)):
            counts.append(max(round(driving * self.source.rate / self.driving.rate), 1))
        return (max if self._dubbed else min)(filter(None, counts), default=None)

    def _no_frames(self) -> InputError:
        videos = [t for t in (self.driving, self.source) if not t.still]
        clip = min(videos, key=lambda t: t.cut_short_at or t.length or float("inf"))
        if self._call.span == TimeSpan():
            return InputError(f"{clip.name}: has no frames")
        length = clip.cut_short_at or clip.length
        lasts = f"; it lasts {float(length):.2f} s" if length else ""
        return InputError(f"{clip.name}: has no frame within --start and --duration{lasts}")

    def _report(self) -> None:
        self.driver_absent.report(self.driving.name, "the last motion was held")
        self.source_absent.report(self.source.name, "those frames were left as they are")
        for clip in filter(None, (self.driving, self.source, self._call.sound)):
            clip.warn_if_cut_short()
        if self._call.rate not in (DEFAULT_RATE, self.source.rate, self.driving.rate):
            clock = self.clock.name or self.source.name
            log.warning("fps was not used: the result has the frame times of %s", clock)
        if dropped := self.driving.dropped:
            log.info("%d frames of %s were dropped to keep up", dropped, self.driving.name)
