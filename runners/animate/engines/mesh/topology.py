"""Smooths and interpolates changes of shape over the mesh's edges."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from . import anatomy
from .curves import Floats, Mask

_COUNT = anatomy.SKIN_POINTS
# How firmly a landmark keeps its given move, against the pull of 1 from each neighbour.
_PINNED, _MOUTH_TRUST, _SKIN_TRUST = 1e4, 100, 12.0


class MeshTopology:
    """The mesh's connections. The lids and the scalp are `pinned`: no expression moves them."""

    def __init__(self, triangles: NDArray[np.int32]) -> None:
        self.triangles = triangles
        pairs = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=2).reshape(-1, 2)
        self.edges = np.unique(np.sort(pairs, axis=1), axis=0)
        linked = np.zeros((_COUNT, _COUNT))
        linked[tuple(self.edges.T)] = linked[tuple(self.edges.T[::-1])] = 1
        self._laplacian = np.diag(linked.sum(axis=1)) - linked

        self.pinned = np.isin(range(_COUNT), [anatomy.UPPER_LIDS, anatomy.LOWER_LIDS])
        sockets = _grown(self.pinned, linked, 2)
        self.lips = _grown(np.isin(range(_COUNT), anatomy.INNER_LIPS), linked, 3)
        self.pinned[anatomy.SCALP] = True
        self.nose = linked[anatomy.NOSE].sum(axis=0) > 0
        self.nose &= linked[anatomy.OUTER_LIPS].sum(axis=0) == 0
        self.nose[anatomy.NOSE] = True

        mouth = anatomy.INNER_LIPS + anatomy.OUTER_LIPS + anatomy.JAW
        trust = np.full(_COUNT, _SKIN_TRUST)
        trust[anatomy.OUTLINE] = 0  # it slides over the cheeks as a head turns
        trust[linked[mouth].any(axis=0)] = 0
        # The tracked skin under the lower lip lags behind a gape, and would fold over the lip.
        under_lip = np.isin(range(_COUNT), anatomy.OUTER_LOWER_LIP[1:-1] + anatomy.CHIN)
        trust[_grown(under_lip, linked, 2)] = 0
        trust[mouth] = _MOUTH_TRUST
        trust[sockets | self.pinned] = 0
        stiffness = self._laplacian + np.diag(trust + _PINNED * self.pinned)
        self._trusted = np.flatnonzero(trust)
        smoother = np.linalg.solve(stiffness, np.diag(trust)[:, self._trusted])
        self._smoother = np.ascontiguousarray(smoother, np.float32)

    def smooth(self, change: Floats) -> Floats:
        """Smooth a tracked (468, 2) change of shape, most where the tracker is least reliable."""
        columns = np.ascontiguousarray(change.take(self._trusted, axis=0).T, np.float32)
        # einsum stays on this thread, where a matrix product would wake BLAS's spinning pool.
        return np.einsum("ij,kj->ik", self._smoother, columns)

    def spread(self, known: Floats) -> Floats:
        """Fill in the rows that are NaN as smoothly as can be."""
        known[self.pinned] = 0
        firm = _PINNED * np.isfinite(known[:, :1])
        return np.linalg.solve(self._laplacian + np.diag(firm[:, 0]), firm * np.nan_to_num(known))


def _grown(landmarks: Mask, linked: Floats, steps: int) -> Mask:
    for _ in range(steps):
        landmarks = landmarks | linked[landmarks].any(axis=0)
    return landmarks


def strip(first: list[int], second: list[int]) -> NDArray[np.int64]:
    """Return the triangles between two lines of landmarks."""
    a, b = np.array(first), np.array(second)
    return np.concatenate(
        [np.column_stack([a[:-1], a[1:], b[:-1]]), np.column_stack([a[1:], b[1:], b[:-1]])]
    )
