"""The mesh engine's inner loops, on the CPU. Not part of the public interface.

Pictures and points are as in `raster.py`. A flow is (rows, columns, 2) float32, as x and y.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.cpu.native import kernels
from .raster import Picture

Field = NDArray[Any]
"""Of float32."""

FLOW_CELL = 4
"""`optical_flow` gives one way for a square of this many pixels a side."""


def fine_detail(grey: Picture, mask: Field, coverage: Field) -> Field:
    """What is left inside `mask` without a Gaussian of 3 pixels, smoothed by one of 0.8.

    `coverage` is the mask under the wider Gaussian, and nowhere 0.
    """
    out = np.empty(grey.shape, np.float32)
    kernels().fine_detail(grey, mask, coverage, out)
    return out


def optical_flow(
    first: Field,
    slopes: Sequence[Field],
    mask: Field,
    picture: Field,
    stiffness: float,
    outlier: float,
) -> Field:
    """Where `picture` shows what `first` does, by two rounds of Lucas and Kanade's method.

    `slopes` are those of `first` along x and y. Where their square is below `stiffness` little
    moves, and where the pictures differ by more than `outlier` they count less.
    """
    out = np.empty((len(first) // FLOW_CELL, first.shape[1] // FLOW_CELL, 2), np.float32)
    kernels().optical_flow(first, *slopes, mask, picture, stiffness, outlier, out)
    return out


def relief_flow(
    feet: Field,
    slant: Field,
    slices: Field,
    above: Field,
    corner: tuple[int, int],
    weight: Field,
    cell: Field,
) -> Field:
    """For cells `cell` pixels apart, the way to where their lines of sight enter a relief.

    A line is at `feet + height * slant`. `above` is (slices, rows, columns): how far the lines from
    row and column `corner` on are above the relief at the falling heights `slices`. The others meet
    it at 0. The heights are smoothed, and each way is multiplied by the `weight` at its end.
    """
    out = np.empty_like(feet)
    kernels().relief_flow(feet, above, slices, *corner, slant, weight, cell, out)
    return out


def hold_flow(flow: Field, directions: Field, walls: Field, room: Field) -> None:
    """Softly limits each way to `walls[i]` along `directions[i]`, then its length to `room`."""
    kernels().hold_flow(directions, walls, room, flow)


def relax_edges(
    ways: NDArray[np.float64],
    edges: NDArray[np.int32],
    directions: NDArray[Any],
    spare: NDArray[Any],
    give: NDArray[Any],
    rounds: int,
) -> None:
    """Pushes apart the ends of edges that the points' `ways` shorten by more than `spare`.

    In each round a point goes `give` times what its edges lack, along their `directions`.
    """
    kernels().relax_edges(edges, directions, spare, give, rounds, ways)


class EyeShape(NamedTuple):
    """Lengths are in eye widths."""

    patch: Picture
    maps: Field
    """For each pixel: how far it is under the upper lid, the lids' gap, and 0 near the corners."""
    down: Sequence[float]
    """One eye width downwards, in pixels."""
    soft: float
    """The width of a lid's edge."""
    span: float
    """How much skin above the lashes stretches."""


class Blink(NamedTuple):
    closing: float
    """As a share of the gap. Negative is wider."""
    lower_part: float
    """The lower lid does this much of that."""
    shadow: float
    """The upper lid darkens the ball by this share."""
    shut: float
    """From 0 to 1: how far the lashes have turned and the corners have sagged."""
    lid: Field | None = None
    """For each pixel: the RGB of unfolded skin, the lashes' reach and the sag."""
    lash_colour: Sequence[float] = (0, 0, 0)


class Glance(NamedTuple):
    white: Picture | None = None
    iris: Picture | None = None
    """It covers the white by its alpha."""
    way: Sequence[float] = (0, 0)
    """The iris's, in pixels."""
    share: float = 0
    """How far the two take the place of the patch's own eyeball."""


def draw_eye(shape: EyeShape, blink: Blink, glance: Glance, out: Picture) -> None:
    """`out` is a window of the patch's size. Its alpha stays."""
    kernels().draw_eye(*shape, *blink, *glance, out)


def shade(levels: Picture, gains: Field, out: Picture) -> None:
    """Multiplies the window `out` by the (256, 4) `gains` of grey `levels`, stretched over it."""
    kernels().shade(levels, gains, out)
