"""What follows from the mesh's triangles alone, and so is the same for every face."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from . import anatomy
from .curves import Floats, ramp, soft_limit

_COUNT = anatomy.SKIN_POINTS
_FIRM = 1e4
_CHIN_TIP = anatomy.OUTLINE.index(152)
_HIGHEST_LIP = 0.025
"""An upper lip that rose further, in face sizes, would squash the nose."""
_INNER_LIPS = anatomy.UPPER_LIP + anatomy.LOWER_LIP
_OUTER_LIPS = anatomy.OUTER_UPPER_LIP + anatomy.OUTER_LOWER_LIP


class MeshTopology:
    """Changes of shape are (468, 3), along the head's own axes and in face sizes."""

    def __init__(self, triangles: NDArray[np.int32]) -> None:
        self.triangles = triangles
        pairs = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=2).reshape(-1, 2)
        self.edges = np.unique(np.sort(pairs, axis=1), axis=0)
        linked = np.zeros((_COUNT, _COUNT))
        linked[tuple(self.edges.T)] = linked[tuple(self.edges.T[::-1])] = 1
        self._laplacian = np.diag(linked.sum(axis=1)) - linked

        lids = np.unique([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS])
        self.pinned = np.zeros(_COUNT, bool)
        self.pinned[lids] = True
        sockets = self.pinned.copy()
        for _ in range(2):
            sockets |= linked[sockets].any(axis=0)
        self.pinned[anatomy.SCALP] = True

        self._nose = linked[anatomy.NOSE].sum(axis=0) > 0
        self._nose[linked[_OUTER_LIPS].sum(axis=0) > 0] = False
        self._nose[anatomy.NOSE] = True

        # The outline slides over the cheeks as a head turns, which is no expression.
        trust = np.full(_COUNT, 12.0)
        trust[anatomy.OUTLINE] = 0.5
        trust[anatomy.CHIN], trust[anatomy.JAW] = 12, 3
        trust[linked[_INNER_LIPS + _OUTER_LIPS].any(axis=0)] = 0
        trust[_INNER_LIPS + _OUTER_LIPS] = 100
        trust[sockets | self.pinned] = 0
        stiffness = self._laplacian + np.diag(trust + _FIRM * self.pinned)
        self._cleaner = (np.linalg.inv(stiffness) * trust).astype(np.float32)
        self.opening = self._opening()
        self.smiling = self._smiling()
        known = np.full((_COUNT, 1), np.nan)
        known[anatomy.CHIN + anatomy.JAW], known[_INNER_LIPS + _OUTER_LIPS] = 1, 0
        self._chin = self._spread(known)[:, 0]

    def clean(self, change: Floats) -> Floats:
        """A tracked change, smoothed, and with the lids left to the eyes' own painter."""
        change = change.copy()
        # Real lips roll out of sight as they part; painted ones would just grow thin.
        change[_OUTER_LIPS] += 0.7 * (change[_INNER_LIPS] - change[_OUTER_LIPS])
        lift = min(change[anatomy.OUTER_UPPER_LIP[3:-3], 1].mean(), 0)
        change[_INNER_LIPS + _OUTER_LIPS, 1] += soft_limit(lift, _HIGHEST_LIP, 0.4) - lift
        change[self._nose] *= 0.5
        # A jaw that seems to swing sideways is mostly the tracker's error on a turned head.
        jaw = anatomy.OUTLINE + anatomy.CHIN
        change[jaw, 0] -= 0.7 * change[anatomy.CHIN + anatomy.JAW, 0].mean()
        drop = change[anatomy.LOWER_LIP[5], 1] - max(change[anatomy.UPPER_LIP[5], 1], 0)
        lag = max(0.75 * drop - change[anatomy.CHIN, 1].mean(), 0) * ramp(drop, 0, 0.05)
        change[:, 1] += lag * self._chin
        columns = np.ascontiguousarray(change.T, np.float32)
        # einsum stays on this thread, where a matrix product would wake BLAS's spinning pool.
        return np.einsum("ij,kj->ik", self._cleaner, columns)

    def _opening(self) -> Floats:
        """The jaw drops so that the lips part by 1."""
        arch = np.array([0, 0.4, 0.68, 0.87, 0.97, 1, 0.97, 0.87, 0.68, 0.4, 0])
        known = np.full((_COUNT, 3), np.nan)
        known[anatomy.CHIN] = 0, 0.75, 0.3
        for steps in range(1, 8):
            pair = [anatomy.OUTLINE[_CHIN_TIP + side * steps] for side in (-1, 1)]
            known[pair] = np.cos(steps * np.pi / 18) ** 1.5 * np.array([0, 0.75, 0.3])
        inward = np.linspace(0.1, -0.1, len(arch))
        for lips, drop in (
            ((anatomy.UPPER_LIP, anatomy.OUTER_UPPER_LIP), -0.12),
            ((anatomy.LOWER_LIP, anatomy.OUTER_LOWER_LIP), 0.88),
        ):
            down = 0.33 + (drop - 0.33) * arch
            for lip in lips:
                known[lip] = np.column_stack([inward, down, 0.3 * np.maximum(down, 0)])
        return self._spread(known)

    def _smiling(self) -> Floats:
        """The mouth's corners rise by 1, and draw apart."""
        across = np.linspace(-1, 1, len(anatomy.UPPER_LIP))
        known = np.full((_COUNT, 3), np.nan)
        known[anatomy.CHIN] = 0
        for lip in (
            anatomy.UPPER_LIP,
            anatomy.LOWER_LIP,
            anatomy.OUTER_UPPER_LIP,
            anatomy.OUTER_LOWER_LIP,
        ):
            known[lip] = np.column_stack([0.8 * across, -(across**2), 0.5 * across**2])
        return self._spread(known)

    def _spread(self, known: Floats) -> Floats:
        known[anatomy.RIGID + anatomy.NOSE] = known[anatomy.BROWS] = 0
        return self.spread(known)

    def spread(self, known: Floats) -> Floats:
        """Fills in the rows that are NaN as smoothly as can be."""
        known[self.pinned] = 0
        firm = _FIRM * np.isfinite(known[:, :1])
        return np.linalg.solve(self._laplacian + np.diag(firm[:, 0]), firm * np.nan_to_num(known))


def strip(first: list[int], second: list[int]) -> NDArray[np.int64]:
    """The triangles between two lines of points."""
    a, b = np.array(first), np.array(second)
    return np.concatenate(
        [np.column_stack([a[:-1], a[1:], b[:-1]]), np.column_stack([a[1:], b[1:], b[:-1]])]
    )
