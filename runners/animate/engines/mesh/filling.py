"""Guesses what a picture would show where it is hidden."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.raster import diffuse, match_patch
from ...images import Image
from .curves import Area, Floats, Mask, distance_to

# In pixels of the small copy on which patches are matched.
_WORKING_PATCH, _TINT_SIGMA, _TINT_DEPTH = 20, 1.5, 6
# In squared grey levels.
_COST_FLOOR, _TOLERATED_MISFIT = 4, 100
# Shares.
_HIDDEN_WEIGHT = 0.15  # without it, any patch with one fitting corner would do
_MISFIT_OVER_VARIANCE = 1.5

# A patch's corner, the corner that it is copied from if any fits, and a correction of its colour.
_Patch = tuple[NDArray[np.int64], NDArray[np.int64] | None, Floats]


def quilt(image: Image, hidden: Mask, wanted: Mask, patch: float) -> Image:
    """Fill `hidden`: smoothly, and where `wanted` with patches of `patch` pixels from nearby.

    Patches are laid from the rim inwards, each the best match for what is already there, so
    lines and textures carry on (Efros and Freeman's image quilting).
    """
    step = max(1, round(patch / _WORKING_PATCH))
    height, width = hidden.shape
    padding = ((0, -height % step), (0, -width % step))
    picture = np.pad(image, (*padding, (0, 0)), mode="edge")
    holes = np.pad(hidden, padding, mode="edge")

    def shrink(array: NDArray[Any]) -> Floats:
        size = (holes.shape[1] // step, holes.shape[0] // step)
        return cv2.resize(array, size, interpolation=cv2.INTER_AREA).astype(np.float32)

    small, known = shrink(picture), shrink(holes.astype(np.float32)) == 0
    if not known.any():
        return image.copy()
    smooth = np.rint(diffuse(small, known)).astype(np.uint8)
    result = picture.copy()
    np.copyto(result, cv2.resize(smooth, holes.shape[::-1]), where=holes[..., None])

    side = _WORKING_PATCH
    if min(known.shape) > side:
        todo = ~known & (shrink(np.pad(wanted, padding).astype(np.float32)) > 0)
        window = np.hanning(side * step + 2)[1:-1].astype(np.float32)
        window = np.outer(window, window)[..., None] ** 2
        total = result * np.float32(1e-4)
        weight = np.full((*holes.shape, 1), 1e-4, np.float32)
        for place, origin, tint in _match_patches(small, known, todo):
            here = _square(place * step, side * step)
            if origin is None:
                total[here] += window * result[here]
            else:
                found = picture[_square(origin * step, side * step)]
                total[here] += window * (found + cv2.resize(tint, window.shape[:2]))
            weight[here] += window
        np.copyto(
            result, cv2.convertScaleAbs(np.maximum(total / weight, 0)), where=holes[..., None]
        )
    return result[:height, :width]


def _square(corner: NDArray[np.int64], side: int) -> Area:
    return slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side)


def _match_patches(image: Floats, known: Mask, todo: Mask) -> list[_Patch]:
    side, reach = _WORKING_PATCH, 2 * _WORKING_PATCH
    last = np.array(known.shape) - side
    eroded = cv2.erode(known.astype(np.uint8), np.ones((side, side), np.uint8), anchor=(0, 0))
    whole = eroded[: last[0] + 1, : last[1] + 1] > 0
    depth = distance_to(known, 3)
    filled, known, todo = image.copy(), known.copy(), todo.copy()
    patches: list[_Patch] = []
    cells = np.flatnonzero(todo)
    for cell in cells[np.argsort(depth.flat[cells], kind="stable")].tolist():
        if not todo.flat[cell]:
            continue
        centre = np.array(divmod(cell, todo.shape[1]))
        core = _square(np.maximum(centre - side // 3, 0), 2 * (side // 3) + 1)
        todo[core] = False
        place = np.clip(centre - side // 2, 0, last)
        here, first = _square(place, side), np.maximum(place - reach, 0)
        usable = whole[_square(first, 2 * reach + 1)]
        if not (usable.any() and known[here].any()):
            continue
        guess = diffuse(filled[here], known[here])
        weight = np.where(known[here], np.float32(1), np.float32(_HIDDEN_WEIGHT))
        weight /= weight.sum()
        costs = match_patch(image[_square(first, 2 * reach + side)], guess, weight, usable)
        rows, columns = np.indices(costs.shape) + (first - place)[:, None, None]
        costs = (costs + _COST_FLOOR) * (1 + np.hypot(rows, columns) / reach)
        origin = first + np.unravel_index(costs.argmin(), costs.shape)
        found = image[_square(origin, side)]
        # With nothing alike nearby, a smooth fill is less wrong than the least bad patch.
        misfit = (np.square(found - guess).mean(axis=2) * weight).sum()
        variance = guess[known[here]].var(axis=0).mean()
        if misfit > _MISFIT_OVER_VARIANCE * variance + _TOLERATED_MISFIT:
            patches.append((place, None, found))
            continue
        # The correction dies away inwards, or it would add up from patch to patch.
        tint = cv2.GaussianBlur(diffuse(filled[here] - found, known[here]), (0, 0), _TINT_SIGMA)
        tint *= np.exp(-depth[here] / _TINT_DEPTH)[..., None]
        np.copyto(filled[here], found + tint, where=~known[here][..., None])
        known[core] = True
        patches.append((place, origin, tint))
    return patches
