"""What follows from the mesh's triangles alone, and so is the same for every face."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from . import anatomy
from .curves import Floats, ramp, soft_limit

_COUNT = anatomy.SKIN_POINTS
_FIRM = 1e4
_CHIN_TIP = anatomy.OUTLINE.index(152)
_HIGHEST_LIP = 0.045
"""An upper lip that rose further, in face sizes, would squash the nose."""
_BARED = 0.015
_INNER_LIPS = anatomy.UPPER_LIP + anatomy.LOWER_LIP
_OUTER_LIPS = anatomy.OUTER_LIPS
_LIPS, _JAW = np.array(_INNER_LIPS + _OUTER_LIPS), np.array(anatomy.OUTLINE + anatomy.CHIN)
_CHEEK_WAYS = [
    ([50, 280], 0.28, 0.42),
    ([205, 425], 0.2, 0.25),
    ([101, 330], 0.16, 0.34),
    ([118, 347], 0.04, 0.3),
    ([230, 450], 0, 0.14),
    ([129, 358], 0.28, 0.2),
    ([147, 376], 0.14, 0.15),
]
"""Points on the left and the right, and how far a smile of 1 moves them outwards and up."""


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
        self._trusted = trusted = np.flatnonzero(trust)
        cleaner = np.linalg.solve(stiffness, np.diag(trust)[:, trusted])
        self._cleaner = np.ascontiguousarray(cleaner, np.float32)
        self.opening = self._opening()
        self.smiling = self._smiling()
        self.baring = self._baring()
        self.cheeks = self._cheeks()
        self.thinning = self._thinning()
        known = np.full((_COUNT, 1), np.nan)
        known[anatomy.CHIN + anatomy.JAW], known[_INNER_LIPS + _OUTER_LIPS] = 1, 0
        self._chin = self._spread(known)[:, 0]

    def clean(self, change: Floats) -> Floats:
        """A tracked change, smoothed, and with the lids left to the eyes' own painter."""
        change = change.copy()
        lift = min(_mean(change[:, 1], anatomy.OUTER_UPPER_LIP[3:-3]), 0.0)
        change[_LIPS, 1] += soft_limit(lift, _HIGHEST_LIP, 0.5) - lift
        change[self._nose] *= 0.8
        # A jaw that seems to swing sideways is mostly the tracker's error on a turned head.
        change[_JAW, 0] -= 0.7 * _mean(change[:, 0], anatomy.CHIN + anatomy.JAW)
        drop = change[anatomy.LOWER_LIP[5], 1] - max(change[anatomy.UPPER_LIP[5], 1], 0)
        # A grin bares the lower teeth with the jaw shut.
        lag = max(0.75 * (drop - _BARED) - _mean(change[:, 1], anatomy.CHIN), 0) * ramp(
            drop, 0, 0.05
        )
        change[:, 1] += lag * self._chin
        columns = np.ascontiguousarray(change.take(self._trusted, axis=0).T, np.float32)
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
        """The mouth's corners rise by 1 and draw apart. The lips thin, and the cheeks follow."""
        across = np.linspace(-1, 1, len(anatomy.UPPER_LIP))
        known = np.full((_COUNT, 3), np.nan)
        known[anatomy.CHIN] = 0
        for lip, middle in (
            (anatomy.UPPER_LIP, -0.1),
            (anatomy.LOWER_LIP, -0.1),
            (anatomy.OUTER_UPPER_LIP, 0.03),
            (anatomy.OUTER_LOWER_LIP, -0.2),
        ):
            down = middle + (-1 - middle) * across**2
            known[lip] = np.column_stack([0.9 * np.sin(1.25 * across), down, 0.7 * across**2])
        return self._spread(known) + self._cheeks()

    def _cheeks(self) -> Floats:
        """What a smile of 1 does to the cheeks and the nose, beyond what the lips pull along."""
        known = np.full((_COUNT, 3), np.nan)
        known[_INNER_LIPS + _OUTER_LIPS + anatomy.CHIN + anatomy.EARS + [1, 4, 6, 195]] = 0
        known[anatomy.BROWS] = 0
        for pair, outward, up in _CHEEK_WAYS:
            known[pair] = (-outward, -up, 0), (outward, -up, 0)
        return self.spread(known)

    def _thinning(self) -> Floats:
        """(468, 2): how far down each point goes as the upper, or the lower, lip thins by 1."""
        arch = 1 - np.linspace(-1, 1, len(anatomy.UPPER_LIP)) ** 4
        known = np.full((_COUNT, 2), np.nan)
        known[anatomy.CHIN + _INNER_LIPS] = 0
        known[anatomy.OUTER_UPPER_LIP] = np.outer(arch, (1, 0))
        known[anatomy.OUTER_LOWER_LIP] = np.outer(arch, (0, -1))
        return self._spread(known)

    def _baring(self) -> Floats:
        """The lips part by 1 as in a grin, while the jaw hardly moves."""
        arch = np.array([0, 0.5, 0.78, 0.93, 0.99, 1, 0.99, 0.93, 0.78, 0.5, 0])
        known = np.full((_COUNT, 3), np.nan)
        known[anatomy.CHIN] = 0, 0.22, 0.2
        for lip, drop in (
            (anatomy.UPPER_LIP, -0.33 * arch),
            (anatomy.OUTER_UPPER_LIP, -0.26 * arch),
            (anatomy.LOWER_LIP, 0.67 * arch**1.5),
            (anatomy.OUTER_LOWER_LIP, 0.62 * arch**1.5),
        ):
            known[lip] = np.outer(drop, (0, 1, 0))
        return self._spread(known)

    def _spread(self, known: Floats) -> Floats:
        known[anatomy.RIGID + anatomy.NOSE] = known[anatomy.BROWS] = 0
        return self.spread(known)

    def spread(self, known: Floats) -> Floats:
        """Fills in the rows that are NaN as smoothly as can be."""
        known[self.pinned] = 0
        firm = _FIRM * np.isfinite(known[:, :1])
        return np.linalg.solve(self._laplacian + np.diag(firm[:, 0]), firm * np.nan_to_num(known))


def _mean(values: Floats, points: list[int]) -> float:
    return sum(map(values.item, points)) / len(points)


def strip(first: list[int], second: list[int]) -> NDArray[np.int64]:
    """The triangles between two lines of points."""
    a, b = np.array(first), np.array(second)
    return np.concatenate(
        [np.column_stack([a[:-1], a[1:], b[:-1]]), np.column_stack([a[1:], b[1:], b[:-1]])]
    )
