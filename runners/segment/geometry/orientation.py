"""Which way a grid's axes point in the patient."""

from __future__ import annotations

import itertools

import numpy as np

from .affines import Matrix

_ENDS = ("LR", "PA", "IS")  # of the world's axes, which grow towards R, A and S


def check_axis_codes(codes: str) -> None:
    if len(codes) != 3 or any(sum(code in ends for code in codes) != 1 for ends in _ENDS):
        raise ValueError(
            f"an orientation is one letter each of L/R, P/A and I/S, such as RAS, not {codes!r}"
        )


def axis_codes(affine: Matrix) -> str:
    """Name the end of the patient that each axis grows towards, such as "RAS"."""
    left, _, right = np.linalg.svd(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))
    rotation, orders = left @ right, itertools.permutations(range(3))
    world = max(orders, key=lambda order: np.abs(rotation[order, [0, 1, 2]]).sum())
    return "".join(_ENDS[w][int(rotation[w, axis] > 0)] for axis, w in enumerate(world))


def reorientation(affine: Matrix, codes: str) -> tuple[list[int], list[bool]]:
    """Return the axis order, and the flips after it, that give the orientation `codes`."""
    present = axis_codes(affine)
    pairs = [next(ends for ends in _ENDS if code in ends) for code in codes]
    axes = [next(a for a, code in enumerate(present) if code in ends) for ends in pairs]
    return axes, [present[axis] != code for axis, code in zip(axes, codes, strict=True)]


def obliquity_degrees(affine: Matrix) -> float:
    """Return the largest angle between a grid axis and the world axis nearest to it."""
    cosines = np.abs(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)).max(axis=0)
    return float(np.degrees(np.arccos(min(cosines.min(), 1))))
