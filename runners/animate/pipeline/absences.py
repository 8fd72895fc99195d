"""Notes and reports the times at which a face is missing."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from ...._common.errors import abridged
from ..driving.driver import DrivingFrame

log = logging.getLogger("voxwarp")


class Absences:
    """The stretches of time in which a chosen face is missing."""

    def __init__(self) -> None:
        self.ranges: list[tuple[float, float]] = []
        self._open = False

    def note(self, faces: Sequence[object], frame: DrivingFrame) -> None:
        absent = not faces or any(face is None for face in faces)
        if absent:
            start = self.ranges.pop()[0] if self._open else round(float(frame.time), 3)
            self.ranges.append((start, round(float(frame.time + frame.duration), 3)))
        self._open = absent

    def report(self, name: str, consequence: str) -> None:
        if self.ranges:
            listed = abridged([f"{start:.2f}-{end:.2f} s" for start, end in self.ranges])
            log.warning("%s: no face at %s; %s", name, listed, consequence)
