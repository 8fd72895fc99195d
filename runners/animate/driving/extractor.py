"""Finds the driving faces in frames, crops them and has the engine measure their motion."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from ..call import Call
from ..engines.protocol import MotionReader, View
from ..engines.registry import without_face
from ..geometry import Framing, Matrix, Square, cut, whole
from ..images import Image, flatten
from ..media.frame import TimedFrame, Timeline
from ..tracking import Face
from ..tracking.selection import FaceSelector, TrackedFace
from .driver import DrivingFace, DrivingFrame
from .neutral import FaceMeasures

_LIKE_A_CROP = (0.3, 0.8)
"""In a ready crop, the face takes up about this share of the side."""


class MotionExtractor:
    """Takes the driver's frames one at a time, in order.

    `steady` has the crop of each face in each shot. Without one, the crop is set where the face
    first appears. Either way it moves only when the face is about to leave it.
    """

    def __init__(
        self,
        call: Call,
        timeline: Timeline,
        steady: Mapping[tuple[int, int], Square] | None = None,
        ready_crop: bool | None = None,
        quiet: bool = False,
    ) -> None:
        engine, options = call.engine, call.options
        self._engine, self._options, self._steady = engine, options, steady or {}
        has_box = not isinstance(options.driving_face, int | str)
        landmarks = engine.needs_face or options.retargets
        self.selector = FaceSelector(
            call.loader.finder(options.crop or options.retargets, call.monitor),
            options.driving_face,
            timeline.name,
            "--driving-face",
            optional=has_box and not landmarks,
            still=timeline.still,
            way_out=without_face(),
            quiet=quiet,
        )
        self.framing = Framing(
            options.driving_crop_scale, options.driving_crop_x, options.driving_crop_y
        )
        self.ready_crop = ready_crop
        """Whether the frames are crops already. None until a face has been seen."""
        self._readers: dict[int, MotionReader] = {}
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
        if index not in self._readers:
            self._readers[index] = self._engine.reader(self._options)
        view = View(image, tracked.face, matrix, float(time), tracked.restarted)
        measures = FaceMeasures.of(tracked.face) if tracked.face else None
        motion = self._readers[index].read(view)
        return DrivingFace(motion, tracked.restarted, tracked.shot, measures)

    def _crop(self, index: int, tracked: TrackedFace | None, image: Image) -> Matrix:
        if (
            tracked
            and not self.ready_crop
            and (self._engine.reads_crop or self._options.side_by_side)
        ):
            own = tracked.square(self.framing)
            shot, square = self._squares.get(index, (None, own))
            if shot != tracked.shot:
                square = self._steady.get((index, tracked.shot), own)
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
