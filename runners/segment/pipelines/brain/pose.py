"""Finds how a head lies, also where its header is off by quarter turns."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...geometry.affines import Matrix, degrees_between, placed
from ...geometry.fields import Mapped
from ...geometry.oblique import PlacedField
from ...geometry.orientation import reorientation
from ...geometry.taps import AxisTaps
from ...inference.context import RunContext
from .locate import Location, Search

# Real heads fit the atlas to within 2.5 to 3.6 mm, and the same heads in a wrong turn to 5 at best.
_GOOD_FIT_MM = 4.0
_CLEARLY_BETTER = 0.85  # of the misfit
_TURNS_TO_SETTLE = 3

_SIGNED = (np.diag(signs) for signs in itertools.product((1.0, -1), repeat=3))
QUARTER_TURNS = [
    turn
    for signs, order in itertools.product(_SIGNED, itertools.permutations(range(3)))
    if np.linalg.det(turn := signs[list(order)]) > 0
]
"""The 24 rotations that take axes to axes. The first leaves all as it is."""


@dataclass(frozen=True)
class Pose:
    """A scan whose header has been put right, and the brain in it."""

    scan: PlacedField  # with its voxels in the order right, front, up
    correction: Matrix  # from the millimetres of the header as it came to those of `scan`
    brain: Location

    @property
    def turn_degrees(self) -> float:
        """The angle between the brain's own axes and those that the header named."""
        return degrees_between(self.correction[:3, :3], self.brain.axes)


def find_pose(locator: Path, scan: PlacedField, black: float, context: RunContext) -> Pose | None:
    """Locate the brain. If it fits the atlas badly as the header has it, try all quarter turns."""

    def settled(turn: Matrix) -> tuple[Search, Pose | None]:
        upright, correction = _upright(scan, turn)
        search = Search(locator, upright, black, context)
        brain = search.settle(first) if (first := search.survey()) else None
        return search, Pose(upright, correction, brain) if brain else None

    search, pose = settled(QUARTER_TURNS[0])
    if pose is None:
        return None
    best = pose.brain
    if best.misfit_mm > _GOOD_FIT_MM:
        looks = (search.look(turn, best.points.mean(0)) for turn in QUARTER_TURNS)
        likeliest = sorted(filter(None, looks), key=lambda look: look.misfit_mm)[:_TURNS_TO_SETTLE]
        for other in filter(None, map(search.settle, likeliest)):
            if other.misfit_mm < _CLEARLY_BETTER * best.misfit_mm:
                best = other
    # Starting afresh from the corrected header gives the very labels that a right one gives.
    turn = min(QUARTER_TURNS, key=lambda turn: degrees_between(turn, best.axes))
    corrected = None if turn is QUARTER_TURNS[0] else settled(turn)[1]
    if corrected and corrected.brain.misfit_mm < best.misfit_mm / _CLEARLY_BETTER:
        return corrected
    return Pose(pose.scan, pose.correction, best)


def _upright(scan: PlacedField, turn: Matrix) -> tuple[PlacedField, Matrix]:
    """Undo a turn of the header. Return the scan, and the move from the old header to the new.

    The voxels get one order and one origin, so the result does not depend on how they were stored.
    """
    turned = placed(turn.T, 0) @ scan.affine
    axes, flips = reorientation(turned, "RAS")
    field, steps = scan.field.transposed(axes), np.where(flips, -1, 1)
    taps = [AxisTaps.picking(np.arange(n)[::s]) for n, s in zip(field.shape, steps, strict=True)]
    to_stored = placed(np.diag(steps), np.where(flips, np.subtract(field.shape, 1), 0))
    affine = turned[:, [*axes, 3]] @ to_stored
    upright = PlacedField(Mapped(field, taps), placed(affine[:3, :3], 0))
    return upright, placed(turn.T, -affine[:3, 3])
