"""Finds the driving faces in footage, crops them and has the engine measure their motion."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Generator, Mapping
from fractions import Fraction

from ...._common.errors import InputError, UsageError
from ..call import Call
from ..engines.protocol import Motion, MotionReader, View
from ..engines.registry import without_face
from ..geometry import Framing, Matrix, MeanSquare, Square, cut, whole
from ..images import Image, flatten
from ..media.frame import Footage, TimedFrame, Timeline, TimeSpan
from ..threads import ahead
from ..tracking import Face
from ..tracking.face import FaceMeasures
from ..tracking.selection import FaceSelector, TrackedFace
from .driver import ChosenReferences, Driver, DrivingFace, DrivingFrame

_REFERENCE_SECONDS = Fraction(1, 2)
"""How far past the reference time its face may turn up."""
_LIKE_A_CROP = (0.3, 0.8)
"""In a ready crop, the face takes up about this share of the side."""

Steady = Mapping[tuple[int, int], Square | None]


class MotionExtractor:
    """Takes the driver's frames one at a time, in order.

    `steady` has the crop of each face in each shot. Without one, the crop is set where the face
    first appears. Either way it moves only when the face is about to leave it.
    """

    def __init__(self, call: Call, clip: Timeline) -> None:
        self._engine, self._options = engine, options = call.engine, call.options
        has_box = not isinstance(options.driving_face, int | str)
        optional = has_box and not (engine.needs_face or options.retargets)
        finder = call.finder(options.crop or options.retargets)
        self.selector = FaceSelector(
            finder, options.driving_face, clip, "--driving-face", optional, without_face()
        )
        self.framing = Framing(
            options.driving_crop_scale, options.driving_crop_x, options.driving_crop_y
        )
        self.steady: Steady = {}
        self.ready_crop: bool | None = None
        """Whether the frames are crops already. None until a face has been seen."""
        self._readers: dict[int, MotionReader] = defaultdict(lambda: engine.reader(options))
        self._squares: dict[int, tuple[int, Square]] = {}

    def track(self, image: Image) -> list[TrackedFace | None]:
        tracked_faces = self.selector.track(image)
        if self.ready_crop is None and (first := next(filter(None, tracked_faces), None)):
            self.ready_crop = self._is_ready_crop(image, first.face)
        return tracked_faces

    def extract(self, frame: TimedFrame) -> DrivingFrame:
        image = flatten(frame.image)
        faces: list[DrivingFace | None] = []
        crops = []
        for index, tracked in enumerate(self.track(image) or [None]):
            matrix = self._crop(index, tracked, image)
            faces.append(self._read(index, tracked, image, matrix, frame.time) if tracked else None)
            if self._options.side_by_side:
                crops.append(cut(image, matrix))
        return DrivingFrame(frame.time, frame.duration, faces, crops)

    def _read(
        self, index: int, tracked: TrackedFace, image: Image, matrix: Matrix, time: Fraction
    ) -> DrivingFace:
        view = View(image, tracked.face, matrix, float(time), tracked.restarted)
        measures = FaceMeasures.of(tracked.face) if tracked.face else None
        motion = self._readers[index].read(view)
        return DrivingFace(motion, tracked.restarted, tracked.shot, measures)

    def _crop(self, index: int, tracked: TrackedFace | None, image: Image) -> Matrix:
        needed = self._engine.reads_crop or self._options.side_by_side
        if tracked and needed and not self.ready_crop:
            own = tracked.square(self.framing)
            shot, square = self._squares.get(index, (None, own))
            if shot != tracked.shot:
                square = self.steady.get((index, tracked.shot)) or own
            self._squares[index] = tracked.shot, square.following(own)
        return self._squares[index][1].matrix() if index in self._squares else whole(image.shape)

    def _is_ready_crop(self, image: Image, face: Face | None) -> bool:
        options = self._options
        if not options.crop or options.crop_driving is not None:
            return not (options.crop and options.crop_driving)
        if face is None or any(name.startswith("driving_") for name in options.changed()):
            return False
        height, width = image.shape[:2]
        return height == width and _LIKE_A_CROP[0] < face.size / width < _LIKE_A_CROP[1]


class FootageDriver(Driver):
    def __init__(self, call: Call, footage: Footage) -> None:
        options, engine = call.options, call.engine
        if not footage.repeatable:
            options.refuse(["reference"], f"needs a file; {footage.name} can be read only once")
        sees_faces = options.crop or options.retargets or engine.needs_face
        if options.reference == "auto" and not sees_faces:
            raise UsageError("--reference auto needs faces, and does not go with --no-crop")
        self.timeline = self._footage = footage
        self._call, self._reference = call, options.reference
        clip = footage.repeatable and not footage.still
        self.needs_no_preparation = clip and options.reference is None and not engine.reads_crop
        self._steady: Steady = {}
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
                        self._keep_if_calmest((index, tracked.shot), tracked.face, frame.time)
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
        time, name = TimeSpan.of(self._reference).start, self._footage.name
        for index, start in enumerate(self._first or [None]):
            if not (driving_face := self._face_at(time, start, self._steady.get((index, 0)))):
                raise InputError(f"{name}: has no face at --reference {float(time):g}")
            chosen[index, None] = driving_face.motion
        return chosen

    def frames(self) -> Generator[DrivingFrame]:
        extractor = self._extractor(self._steady, self._first if self._there_at_once else [])
        frames, watch, frame = self._footage.frames(self._call.span), self._call.watch, None
        live = self._footage.live
        with contextlib.closing(frames) if live else ahead(watch.timed(frames, "decode")) as read:
            for frame in read:
                with watch.stage("track"):
                    driving_frame = extractor.extract(frame)
                yield driving_frame
        if frame:
            extractor.selector.check_found()

    def _extractor(self, steady: Steady, faces: list[Face]) -> MotionExtractor:
        """Return an extractor that knows what the survey has found, and begins on these faces."""
        extractor = MotionExtractor(self._call, self._footage)
        extractor.steady, extractor.ready_crop = steady, self._ready_crop
        extractor.selector.quiet = bool(self._first)
        extractor.selector.resume(faces)
        return extractor

    def _keep_if_calmest(self, shot: tuple[int, int], face: Face, time: Fraction) -> None:
        score = FaceMeasures.of(face).distance_from_neutral()
        if shot not in self._calmest or score < self._calmest[shot][0]:
            self._calmest[shot] = score, time, face

    def _face_at(self, time: Fraction, near: Face | None, box: Square | None) -> DrivingFace | None:
        extractor = self._extractor({(0, 0): box}, [near] if near else [])
        span = TimeSpan(time, time + _REFERENCE_SECONDS)
        with contextlib.closing(self._footage.frames(span)) as part:
            return next(filter(None, (extractor.extract(frame).faces[0] for frame in part)), None)
