"""Reads motion from driving footage."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Generator, Mapping
from fractions import Fraction

from ...._common.errors import InputError, UsageError
from ...._common.progress import Monitor
from ..engines.protocol import Engine, Motion
from ..geometry import MeanSquare, Square
from ..media.frame import Footage, Timeline, TimeSpan
from ..options import Options
from ..stages import Stopwatch, ahead
from ..tracking import Face, FaceFinder
from .driver import ChosenReferences, DrivingFace, DrivingFrame
from .extractor import MotionExtractor
from .neutral import Looks

_REFERENCE_SECONDS = Fraction(1, 2)
"""How far past the reference time its face may turn up."""


class FootageDriver:
    def __init__(
        self,
        footage: Footage,
        engine: Engine,
        finder: FaceFinder | None,
        options: Options,
        watch: Stopwatch,
    ) -> None:
        if options.reference is not None and not footage.repeatable:
            raise UsageError(f"--reference needs a file; {footage.name} can be read only once")
        if options.reference == "auto" and finder is None:
            raise UsageError("--reference auto needs faces, and does not go with --no-crop")
        self.timeline: Timeline = footage
        self._footage, self._engine, self._finder, self._options = footage, engine, finder, options
        self._watch = watch
        self._steady: dict[tuple[int, int], Square] = {}
        self._as_is: bool | None = None
        self._first: list[Face] = []
        self._there_at_once = False
        self._calmest: dict[tuple[int, int], tuple[float, Fraction, Face]] = {}

    @property
    def can_begin(self) -> bool:
        """Whether a clip's frames can be read with no survey, and before the engine has loaded."""
        clip = self._footage.repeatable and not self._footage.still
        return clip and self._options.reference is None and not self._engine.reads_crop

    def survey(self, span: TimeSpan, monitor: Monitor) -> None:
        """Find each shot's mean crop and most neutral frame, and fail early without a face."""
        reference = self._options.reference
        crops = self._engine.reads_crop and self._options.crop
        wanted = crops or reference is not None or self._footage.still
        if not (wanted and self._footage.repeatable):
            return
        extractor, total = self._extractor(), self._footage.count(span)
        means: dict[tuple[int, int], MeanSquare] = defaultdict(MeanSquare)
        done = 0
        with contextlib.closing(ahead(self._footage.frames(span))) as frames:
            for done, frame in enumerate(frames, 1):
                monitor.step("looking through the driver", done, total and max(total, done))
                for index, tracked in enumerate(extractor.track(frame.image)):
                    if tracked and not extractor.as_is:
                        means[index, tracked.shot].add(tracked.square(extractor.framing))
                    if tracked and tracked.face and reference == "auto":
                        self._rate(index, tracked.shot, tracked.face, frame.time)
                self._there_at_once |= done == 1 and bool(extractor.selector.chosen)
                known = extractor.as_is or (extractor.as_is is False and not crops)
                if known and reference != "auto":
                    break
        if done:
            monitor.step("looking through the driver", done, done)
            extractor.selector.check_found()
        self._steady = {key: mean.value() for key, mean in means.items()}
        self._as_is, self._first = extractor.as_is, extractor.selector.chosen

    def references(self) -> ChosenReferences:
        chosen: dict[tuple[int, int | None], Motion] = {}
        for key, (_, time, face) in self._calmest.items():
            if driving_face := self._face_at(time, face, self._steady.get(key)):
                chosen[key] = driving_face.motion
        if self._options.reference is None or self._options.reference == "auto":
            return chosen
        time = TimeSpan.of(self._options.reference).start
        for index, start in enumerate(self._first or [None]):
            driving_face = self._face_at(time, start, self._steady.get((index, 0)))
            if driving_face is None:
                raise InputError(
                    f"{self._footage.name}: has no face at --reference {float(time):g}"
                )
            chosen[index, None] = driving_face.motion
        return chosen

    def driving_frames(self, span: TimeSpan) -> Generator[DrivingFrame]:
        extractor = self._extractor(steady=self._steady, quiet=bool(self._first))
        if self._there_at_once:
            extractor.selector.resume(self._first)
        frames = self._footage.frames(span)
        if not self._footage.live:
            frames = ahead(self._watch.timed(frames, "decode"))
        seen = False
        with contextlib.closing(frames):
            for frame in frames:
                seen = True
                with self._watch.stage("track"):
                    driving_frame = extractor.extract(frame)
                yield driving_frame
        if seen:
            extractor.selector.check_found()

    def _rate(self, index: int, shot: int, face: Face, time: Fraction) -> None:
        score = Looks.of(face).strain()
        if score < self._calmest.get((index, shot), (float("inf"),))[0]:
            self._calmest[index, shot] = score, time, face

    def _face_at(
        self, time: Fraction, near: Face | None, square: Square | None
    ) -> DrivingFace | None:
        extractor = self._extractor(steady={(0, 0): square} if square else None, quiet=True)
        extractor.selector.resume([near] if near else [])
        with contextlib.closing(
            self._footage.frames(TimeSpan(time, time + _REFERENCE_SECONDS))
        ) as part:
            return next(filter(None, (extractor.extract(frame).faces[0] for frame in part)), None)

    def _extractor(
        self, steady: Mapping[tuple[int, int], Square] | None = None, quiet: bool = False
    ) -> MotionExtractor:
        parts = self._engine, self._finder, self._options, self._footage
        return MotionExtractor(*parts, steady=steady, as_is=self._as_is, quiet=quiet)
