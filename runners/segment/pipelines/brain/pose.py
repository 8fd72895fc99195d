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
    """Locate the brain. The header is believed, unless a brain fits better in another turn."""

    def first_look(turn: Matrix) -> tuple[Search, Pose] | None:
        upright, correction = _upright(scan, turn)
        search = Search(locator, upright, black, context)
        return (search, Pose(upright, correction, found)) if (found := search.survey()) else None

    if (best := first_look(QUARTER_TURNS[0])) is None:
        return None
    brain = best[1].brain
    turn = min(QUARTER_TURNS, key=lambda turn: degrees_between(turn, brain.facing))
    turned = None if turn is QUARTER_TURNS[0] else first_look(turn)
    if turned and turned[1].brain.misfit_mm < brain.misfit_mm:
        best = turned
    search, pose = best
    settled = search.settle(pose.brain)
    return settled and Pose(pose.scan, pose.correction, settled)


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
