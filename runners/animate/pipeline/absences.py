"""Tells the user when a face was missing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from fractions import Fraction

log = logging.getLogger("voxwarp")

_LISTED_RANGES = 5


class Absences:
    """The stretches of time in which a chosen face is missing."""

    def __init__(self) -> None:
        self.ranges: list[tuple[float, float]] = []
        self._open = False

    def note(self, faces: Sequence[object], time: Fraction, duration: Fraction) -> None:
        absent = not faces or any(face is None for face in faces)
        if absent:
            start = self.ranges.pop()[0] if self._open else round(float(time), 3)
            self.ranges.append((start, round(float(time + duration), 3)))
        self._open = absent

    def report(self, name: str, consequence: str) -> None:
        if self.ranges:
            listed = [f"{start:.2f}-{end:.2f} s" for start, end in self.ranges[:_LISTED_RANGES]]
            more = len(self.ranges) - len(listed)
            listed += [f"and {more} more"] * bool(more)
            log.warning("%s: no face at %s; %s", name, ", ".join(listed), consequence)
