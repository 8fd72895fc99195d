"""Fast algorithms for correlating along one axis: y = output @ ((weight @ taps) * (input @ x))."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.program import Array

MAX_POINTS = 32
_UNROLLED_SPANS = (10, 12, 14, 22)  # Of the DFTs whose input transform has unrolled code.

# With infinity, for tiles of 2, 4, 4, 6 and 8 at three taps. transform.cpp has unrolled code for
# them. The first set for 4 loses the least precision. In the others an upsampled signal vanishes at
# some points.
_POINTS = [
    (0, 1, -1),
    (0, 0.625, -0.625, 1.5, -1.5),
    (0, 1, -1, 2, -2),
    (0, 1, -1, 0.5, -0.5, 2, -2),
    (0, 1, -1, 0.375, -0.375, 1.25, -1.25, 2.5, -2.5),
]
_STRIDED_POINTS = [(0, 1), (0, 1, -1, 0.5)]  # For two taps, and tiles of 2 and 4.


@dataclass(frozen=True, eq=False)
class Algorithm:
    input: Array  # (points, (tile - 1) * stride + taps)
    weight: Array  # (points, taps)
    output: Array  # (tile, points)
    unrolled: bool
    stride: int = 1

    @property
    def tile(self) -> int:
        return len(self.output)

    @property
    def points(self) -> int:
        return len(self.input)

    @property
    def input_unrolled(self) -> bool:
        return self.unrolled or self.input.shape[1] in _UNROLLED_SPANS

    @functools.cached_property
    def repeats(self) -> list[int]:
        """Tell for each frequency whether it has the same weights as the one before."""
        return [0, *(self.weight[1:] == self.weight[:-1]).all(1).astype(int).tolist()]

    @functools.cached_property
    def error_growth(self) -> float:
        """Return how many times larger its rounding errors are than the plain sum's (as RMS)."""
        sizes = (self.weight**2).sum(1) * (self.input**2).sum(1)
        return float(np.sqrt((self.output**2 @ sizes).mean() / self.weight.shape[1]))

    def arguments(self) -> dict[str, Any]:
        names = ("input", "weight", "output")
        matrices = {name: getattr(self, name).ravel().tolist() for name in names}
        return {"points": self.points, "tile": self.tile, "repeats": self.repeats, **matrices}


def _completed(inputs: Array, output: Array, unrolled: bool) -> Algorithm:
    """Solve for the weight transform with which the other two transforms compute a correlation."""
    tile, span = len(output), inputs.shape[1]
    products = np.einsum("ip,pj->ijp", output, inputs).reshape(tile * span, -1)
    wanted = np.stack([np.eye(tile, span, tap).ravel() for tap in range(span - tile + 1)], axis=1)
    weight = np.linalg.lstsq(products, wanted)[0]
    assert np.allclose(products @ weight, wanted, atol=1e-9)
    return Algorithm(inputs, weight.round(12), output, unrolled)


def _toom_cook(points: tuple[float, ...], taps: int) -> Algorithm:
    tile = len(points) + 2 - taps
    roots = [points[:i] + points[i + 1 :] for i in range(len(points))] + [points]
    inputs = np.array([np.pad(np.poly(r)[::-1], (0, len(points) - len(r))) for r in roots])
    output = np.column_stack([np.vander(points, tile, increasing=True).T, np.eye(tile)[-1]])
    return _completed(inputs, output, unrolled=True)


def _fourier(tile: int, taps: int) -> Algorithm:
    """Build an algorithm on a real DFT, which stays precise for long kernels.

    It needs three real products for each complex one.
    """
    span = tile + taps - 1
    inputs, outputs = [], []
    for k in range(span // 2 + 1):
        angles = 2 * np.pi * k / span * np.arange(span)
        turns = [0.0] if 2 * k % span == 0 else [0, np.pi / 3, 2 * np.pi / 3]
        inputs += [np.cos(angles + turn) for turn in turns]
        outputs += [np.cos(angles[:tile] - turn) for turn in turns]
    return _completed(np.array(inputs), np.array(outputs).T, unrolled=False)


def _strided(points: tuple[float, ...]) -> Algorithm:
    """Build three taps at stride 2: a fast algorithm for the two that read even inputs, and a
    plain product for each output with the tap between them.
    """
    even = _toom_cook(points, 2)
    tile = even.tile
    inputs, weight = np.zeros((2 * tile + 1, 2 * tile + 1)), np.zeros((2 * tile + 1, 3))
    inputs[: tile + 1, ::2], inputs[tile + 1 :, 1::2] = even.input, np.eye(tile)
    weight[: tile + 1, ::2], weight[tile + 1 :, 1] = even.weight, 1
    return Algorithm(inputs, weight, np.hstack([even.output, np.eye(tile)]), even.unrolled, 2)


@functools.cache
def algorithms(taps: int, stride: int = 1) -> tuple[Algorithm, ...]:
    """List the algorithms that suit a kernel of this many taps."""
    if stride > 1:
        return tuple(map(_strided, _STRIDED_POINTS)) if (taps, stride) == (3, 2) else ()
    if taps == 1:
        return (Algorithm(np.eye(1), np.eye(1), np.eye(1), unrolled=True),)
    if taps == 3:
        return tuple(_toom_cook(points, taps) for points in _POINTS)
    tiles = [tile for tile in (2, 4, 8, 16) if 3 * (tile + taps - 1) // 2 - 1 <= MAX_POINTS]
    suitable = {4: (1, 3, 4), 5: (1, 3)}.get(taps, ())
    short = [_toom_cook(_POINTS[i], taps) for i in suitable]
    return (*short, *(_fourier(tile, taps) for tile in tiles if tile >= taps // 2))
