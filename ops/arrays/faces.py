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

Field = NDArray[Any]  # of float32

FLOW_CELL = 4
"""`optical_flow` gives one offset for a square of this many pixels a side."""


def fine_detail(grey: Picture, mask: Field, coverage: Field) -> Field:
    """Band-pass a picture inside `mask`: subtract a Gaussian of 3 pixels, and blur by one of 0.8.

    `coverage` is the mask under the wider Gaussian, and nowhere 0.
    """
    out = np.empty(grey.shape, np.float32)
    kernels().fine_detail(grey, mask, coverage, out)
    return out


def optical_flow(
    first: Field,
    gradients: Sequence[Field],
    mask: Field,
    picture: Field,
    stiffness: float,
    outlier: float,
) -> Field:
    """Find where `picture` shows what `first` does, by two rounds of Lucas and Kanade's method.

    `gradients` are those of `first` along x and y. Where their square is below `stiffness` little
    moves, and where the pictures differ by more than `outlier` they count less.
    """
    out = np.empty((len(first) // FLOW_CELL, first.shape[1] // FLOW_CELL, 2), np.float32)
    kernels().optical_flow(first, *gradients, mask, picture, stiffness, outlier, out)
    return out


def relief_flow(
    ground: Field,
    slant: Field,
    slices: Field,
    above: Field,
    corner: tuple[int, int],
    weight: Field,
    cell: Field,
) -> Field:
    """Return the offset from each cell of a grid to where its line of sight enters a relief.

    Cells are `cell` pixels apart, and a line is at `ground + height * slant`. `above` is (slices,
    rows, columns): how far the lines from row and column `corner` on are above the relief at the
    falling heights `slices`. The other lines meet it at height 0. The heights are smoothed, and
    each offset is multiplied by the `weight` at its end.
    """
    out = np.empty_like(ground)
    kernels().relief_flow(ground, above, slices, *corner, slant, weight, cell, out)
    return out


def limit_flow(flow: Field, directions: Field, limits: Field, longest: Field) -> None:
    """Softly limit each offset to `limits[i]` along `directions[i]`, then to length `longest`."""
    kernels().hold_flow(directions, limits, longest, flow)


def relax_edges(
    moves: NDArray[np.float64],
    edges: NDArray[np.int32],
    directions: NDArray[Any],
    slack: NDArray[Any],
    mobility: NDArray[Any],
    rounds: int,
) -> None:
    """Push apart the ends of edges that the points' `moves` shorten by more than `slack`.

    In each round a point goes `mobility` times what its edges lack, along their `directions`.
    """
    kernels().relax_edges(edges, directions, slack, mobility, rounds, moves)


class EyeShape(NamedTuple):
    """An open eye as the picture shows it. Lengths are in eye widths."""

    patch: Picture
    maps: Field
    """For each pixel: how far it is under the upper lid, the lids' gap, and 0 near the corners."""
    down: Sequence[float]
    """One eye width downwards, in pixels."""
    soft: float
    """The width of a lid's edge."""
    lid_skin: float
    """How much skin above the lashes stretches."""


class Blink(NamedTuple):
    """The position of an eye's lids."""

    closing: float
    """The share of the gap that is closed. Negative is wider."""
    lower_part: float
    """The share of the gap that the lower lid closes."""
    shadow: float
    """The upper lid darkens the ball by this share."""
    shut: float
    """From 0 to 1: how far the lashes have turned and the corners have sagged."""
    lid: Field | None = None
    """For each pixel: the RGB of unfolded skin, the lashes' reach and the sag."""
    lash_colour: Sequence[float] = (0, 0, 0)


class Glance(NamedTuple):
    """An iris that has moved over the white of the eye, which it covers by its alpha."""

    white: Picture | None = None
    iris: Picture | None = None
    move: Sequence[float] = (0, 0)  # in pixels
    share: float = 0
    """How far the two take the place of the patch's own eyeball."""


def draw_eye(shape: EyeShape, blink: Blink, glance: Glance, out: Picture) -> None:
    """Draw the eye on `out`, a window of the patch's size, and keep its alpha."""
    kernels().draw_eye(*shape, *blink, *glance, out)


def shade(levels: Picture, gains: Field, out: Picture) -> None:
    """Multiply the window `out` by the (256, 4) `gains` of grey `levels`, stretched over it."""
    kernels().shade(levels, gains, out)
