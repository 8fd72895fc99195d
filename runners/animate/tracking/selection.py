"""Picks the faces that the user asked for, and stays on them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ...._common.errors import InputError
from ..geometry import Box, Framing, Square
from ..images import Image, flatten
from ..media.frame import Timeline
from ..options import FaceChoice
from . import Face, FaceFinder, FaceTracker

log = logging.getLogger("voxwarp")

_RECOUNT_FRAMES = 10


@dataclass(frozen=True)
class TrackedFace:
    """One chosen face in one frame."""

    face: Face | None
    """The landmarks, or None where an engine does without."""
    box: Box | None = None
    restarted: bool = True
    shot: int = 0

    def square(self, framing: Framing) -> Square:
        if self.face is not None:
            return self.face.square(framing)
        assert self.box is not None
        return Square.around_box(self.box, framing)


class FaceSelector:
    """Chooses faces in the first frame of an input that has any, and tracks them, left to right.

    Without a `finder`, nothing is looked for. With `optional`, a picture without a face is
    taken as it is. `flag` is the option that made the choice, and `way_out` what to advise when
    a box holds no face.
    """

    def __init__(
        self,
        finder: FaceFinder | None,
        choice: FaceChoice,
        clip: Timeline,
        flag: str,
        optional: bool = False,
        way_out: str = "",
    ) -> None:
        self._finder, self._choice, self._name, self._flag = finder, choice, clip.name, flag
        self._optional, self._still, self._way_out = optional, clip.still, way_out
        self._box = None if isinstance(choice, int | str) else choice
        self.quiet = False
        """Whether to keep to itself which of several faces it took, as an earlier one has said."""
        self._trackers: list[FaceTracker] = []
        self._scout = FaceTracker(finder) if finder else None
        self._frames = self._most = 0
        self.chosen: list[Face] = []

    def resume(self, faces: Sequence[Face]) -> None:
        """Go on with faces that were chosen elsewhere in the clip."""
        if self._finder and faces:
            self.chosen = list(faces)
            self._trackers = [FaceTracker(self._finder, face) for face in faces]

    def track(self, image: Image) -> list[TrackedFace | None]:
        """Return each chosen face, or None while it is absent. The list is empty until a choice."""
        self._frames += 1
        if self._frames == 1 and self._box:
            self._check_box(self._box, image)
        if self._finder and not self._trackers:
            self.resume(self._choose(self._finder, flatten(image)))
            if self._still and self.chosen:
                return [TrackedFace(face) for face in self.chosen]
            if self._optional and not self.chosen and (self._box or self._still):
                self._finder = None
        if self._finder is None or (self._optional and not self._trackers):
            return [TrackedFace(None, self._box, restarted=self._frames == 1)]
        rgb = flatten(image)
        found = ((tracker, tracker.track(rgb)) for tracker in self._trackers)
        return [TrackedFace(face, None, t.restarted, t.shot) if face else None for t, face in found]

    def check_found(self) -> None:
        """Fail if the frames so far have not shown the face."""
        if self.chosen or self._finder is None or self._optional:
            return
        if self._most:
            has = f"{self._most} face" + "s" * (self._most > 1)
            raise InputError(f"{self._name}: has {has}, so there is no {self._flag} {self._choice}")
        where = " in the box" if self._box else "" if self._still else " in any frame"
        give_box = f"if there is one, give its box: {self._flag} LEFT,TOP,RIGHT,BOTTOM"
        advice = self._way_out if self._box else give_box
        raise InputError(f"{self._name}: no face found{where}; {advice}")

    def _choose(self, finder: FaceFinder, image: Image) -> list[Face]:
        if self._box:
            return list(filter(None, [finder.fit(image, self._box)]))
        assert self._scout is not None
        # A full search is dear, so after the first frame it waits for a sign of a face.
        glimpse = None if self._frames == 1 else self._scout.track(image)
        if self._frames > 1 and (not glimpse or (self._most and self._frames % _RECOUNT_FRAMES)):
            return []
        by_size = finder.find(image) or list(filter(None, [glimpse]))
        faces = sorted(by_size, key=lambda face: float(face.center[0]))
        self._most = max(self._most, len(faces))
        if isinstance(self._choice, int):
            return faces[self._choice - 1 : self._choice]
        if self._choice == "all":
            return faces
        if len(faces) > 1 and not self.quiet:
            log.info(
                "%s has %d faces; using the largest, number %d from the left (see %s)",
                *(self._name, len(faces), faces.index(by_size[0]) + 1, self._flag),
            )
        return by_size[:1]

    def _check_box(self, box: Box, image: Image) -> None:
        left, top, right, bottom = box
        height, width = image.shape[:2]
        if not (0 <= (left + right) / 2 < width and 0 <= (top + bottom) / 2 < height):
            raise InputError(
                f"{self._name}: the box of {self._flag} lies outside its {width}x{height} pixels"
            )
