"""GridSample(x, grid) and AffineGridSample(x, theta), 2D and 3D, "linear" or "nearest".

As in ONNX and torch, a grid is (batch, *size, rank) with x first. AffineGridSample computes the
grid that ONNX's AffineGrid would, from `size` and `grid_align_corners`, without storing it.

A NaN coordinate reads 0 with "zeros" padding and the first cell otherwise. An infinite one is far
outside; reflected, it too reads the first cell.
"""

from __future__ import annotations

import itertools

import numpy as np

from ..core.program import Array
from .schema import Attributes, Operator, Shape, agree, join_shape, require, split_shape

MODES = ("linear", "nearest")
PADDING_MODES = ("zeros", "border", "reflection")


def _shape(attributes: Attributes, x: Shape, grid: Shape) -> Shape:
    for name, known in (("mode", MODES), ("padding_mode", PADDING_MODES)):
        require(
            attributes[name] in known, f"{name} is {attributes[name]!r}; use {', '.join(known)}"
        )
    batch, channels, size = split_shape(x, attributes["channels_last"])
    require(0 not in size, f"an input of shape {x} has nothing to sample")
    require(
        agree(grid, (batch, *[None] * len(size), len(size))),
        f"a grid for an input {x} is ({batch}, {len(size)} sizes, {len(size)}), not {grid}",
    )
    return join_shape(batch, channels, grid[1:-1], attributes["channels_last"])


def _affine_shape(attributes: Attributes, x: Shape, theta: Shape) -> Shape:
    rank = len(x) - 2
    require(agree(theta, (x[0], rank, rank + 1)), f"a matrix {theta} doesn't fit an input {x}")
    return _shape(attributes, x, (x[0], *attributes["size"], rank))


def _position(attributes: Attributes, g: Array, n: int) -> Array:
    corners = attributes["align_corners"]
    with np.errstate(all="ignore"):
        p = (g + 1) * ((n - 1) / 2) if corners else (g + 1) * (n / 2) - 0.5
        if attributes["padding_mode"] == "zeros":
            return np.nan_to_num(p, nan=-2).clip(-2, n + 1)
        if attributes["padding_mode"] == "reflection":
            low, span = (0, n - 1) if corners else (-0.5, n)
            p = low + span - np.abs((p - low) % (2 * span) - span)
    return np.nan_to_num(p, nan=0).clip(0, n - 1)


def _reference(attributes: Attributes, x: Array, grid: Array) -> Array:
    axis = -1 if attributes["channels_last"] else 1
    x = np.moveaxis(x, axis, -1)
    choices = []  # For each axis: the cells that are read, with their weights.
    for g, n in zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[1:-1], strict=True):
        p = _position(attributes, g, n)
        low = np.floor(p)
        linear = [(low, low + 1 - p), (low + 1, p - low)]
        choices.append(linear if attributes["mode"] == "linear" else [(np.rint(p), p * 0 + 1)])
    padded = np.pad(x, [(0, 0), *[(2, 3)] * len(choices), (0, 0)])
    batch = np.arange(len(x)).reshape(-1, *[1] * len(choices))
    y = np.zeros((*grid.shape[:-1], x.shape[-1]), x.dtype)
    for corner in itertools.product(*choices):
        weight = np.prod([weight for _, weight in corner], axis=0)
        y += weight[..., None] * padded[batch, *(cell.astype(int) + 2 for cell, _ in corner)]
    return np.moveaxis(y, -1, axis)


def _affine_reference(attributes: Attributes, x: Array, theta: Array) -> Array:
    axes = [
        np.linspace(-1, 1, n)
        if attributes["grid_align_corners"]
        else (2 * np.arange(n) + 1) / n - 1
        for n in attributes["size"]
    ]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(attributes["size"])], -1)
    return _reference(attributes, x, np.einsum("nij,...j->n...i", theta, points))


_DEFAULTS = {"mode": "linear", "padding_mode": "zeros", "align_corners": 0, "channels_last": 0}
OPERATORS = [
    Operator("GridSample", _DEFAULTS, _shape, _reference),
    Operator(
        "AffineGridSample", {"grid_align_corners": 0, **_DEFAULTS}, _affine_shape, _affine_reference
    ),
]
