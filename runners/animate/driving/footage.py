"""Reads motion from driving footage."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Generator
from fractions import Fraction

from ...._common.errors import InputError, UsageError
from ..call import Call
from ..engines.protocol import Motion
from ..geometry import MeanSquare, Square
from ..media.frame import Footage, TimeSpan
from ..threads import ahead
from ..tracking import Face
from .driver import ChosenReferences, Driver, DrivingFace, DrivingFrame
from .extractor import MotionExtractor
from .neutral import FaceMeasures

_REFERENCE_SECONDS = Fraction(1, 2)
"""How far past the reference time its face may turn up."""


class FootageDriver(Driver):
    def __init__(self, call: Call, footage: Footage) -> None:
        options, engine = call.options, call.engine
        if not footage.repeatable:
            options.refuse(["reference"], f"needs a file; {footage.name} can be read only once")
        if options.reference == "auto" and not (
            options.crop or options.retargets or engine.needs_face
        ):
            raise UsageError("--reference auto needs faces, and does not go with --no-crop")
        self.timeline = self._footage = footage
        self._call, self._reference = call, options.reference
        clip = footage.repeatable and not footage.still
        self.needs_no_preparation = clip and options.reference is None and not engine.reads_crop
        self._steady: dict[tuple[int, int], Square] = {}
        self._ready_crop: bool | None = None
        self._first: list[Face] = []
        self._there_at_once = False
        self._calmest: dict[tuple[int, int], tuple[float, Fraction, Face]] = {}

    def survey(self) -> None:
        """Find each shot's mean crop and most neutral frame, and fail early without a face."""
        reference, span, monitor = self._reference, self._call.span, self._call.monitor
        crops = self._call.engine.reads_crop and self._call.options.crop
        wanted = crops or reference is not None or self._footage.still
        if not (wanted and self._footage.repeatable):
            return
        extractor, total = MotionExtractor(self._call, self._footage), self._footage.count(span)
        means: dict[tuple[int, int], MeanSquare] = defaultdict(MeanSquare)
        done = 0
        with ahead(self._footage.frames(span)) as frames:
            for done, frame in enumerate(frames, 1):
                monitor.step("looking through the driver", done, total and max(total, done))
                for index, tracked in enumerate(extractor.track(frame.image)):
                    if tracked and not extractor.ready_crop:
                        means[index, tracked.shot].add(tracked.square(extractor.framing))
                    if tracked and tracked.face and reference == "auto":
                        self._keep_if_calmest(index, tracked.shot, tracked.face, frame.time)
                self._there_at_once |= done == 1 and bool(extractor.selector.chosen)
                known = extractor.ready_crop or (extractor.ready_crop is False and not crops)
                if known and reference != "auto":
                    break
        if done:
            monitor.step("looking through the driver", done, done)
            extractor.selector.check_found()
        self._steady = {key: mean.value() for key, mean in means.items()}
        self._ready_crop, self._first = extractor.ready_crop, extractor.selector.chosen

    def references(self) -> ChosenReferences:
        chosen: dict[tuple[int, int | None], Motion] = {}
        for key, (_, time, face) in self._calmest.items():
            if driving_face := self._face_at(time, face, self._steady.get(key)):
                chosen[key] = driving_face.motion
        if self._reference is None or self._reference == "auto":
            return chosen
        time = TimeSpan.of(self._reference).start
        for index, start in enumerate(self._first or [None]):
            driving_face = self._face_at(time, start, self._steady.get((index, 0)))
            if driving_face is None:
                raise InputError(
                    f"{self._footage.name}: has no face at --reference {float(time):g}"
                )
            chosen[index, None] = driving_face.motion
        return chosen

    def frames(self) -> Generator[DrivingFrame]:
        extractor = MotionExtractor(
            self._call, self._footage, self._steady, self._ready_crop, quiet=bool(self._first)
        )
        if self._there_at_once:
            extractor.selector.resume(self._first)
        frames, watch, frame = self._footage.frames(self._call.span), self._call.watch, None
        live = self._footage.live
        with contextlib.closing(frames) if live else ahead(watch.timed(frames, "decode")) as read:
            for frame in read:
                with watch.stage("track"):
                    driving_frame = extractor.extract(frame)
                yield driving_frame
        if frame:
            extractor.selector.check_found()

    def _keep_if_calmest(self, index: int, shot: int, face: Face, time: Fraction) -> None:
        score = FaceMeasures.of(face).distance_from_neutral()
        if score < self._calmest.get((index, shot), (float("inf"),))[0]:
            self._calmest[index, shot] = score, time, face

    def _face_at(
        self, time: Fraction, near: Face | None, square: Square | None
    ) -> DrivingFace | None:
        steady = {(0, 0): square} if square else None
        extractor = MotionExtractor(self._call, self._footage, steady, self._ready_crop, quiet=True)
        extractor.selector.resume([near] if near else [])
        span = TimeSpan(time, time + _REFERENCE_SECONDS)
        with contextlib.closing(self._footage.frames(span)) as part:
            return next(filter(None, (extractor.extract(frame).faces[0] for frame in part)), None)
