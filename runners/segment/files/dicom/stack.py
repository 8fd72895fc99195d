"""Puts a volume's slices on a grid. Uneven ones get an even grid, and a hole is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ....._common.errors import Unsuitable
from ...geometry.affines import placed
from .tags import Slice, Vector

SAME_PLACE_MM = 0.002
_OFF_GRID = 0.12  # of the slice distance: how far rounded tags may put a slice from an even grid
_ROUNDING_MM = 0.06  # some scanners give positions to a tenth of a millimetre
_WIDER = 1.25  # than its like: a gap that may be a hole
_MUCH_WIDER = 1.75  # one that is, however the slices are numbered


@dataclass(frozen=True)
class Stack:
    slices: list[Slice]  # in the order of their normal
    affine: Vector  # from the grid's voxels to LPS; sheared if the gantry was tilted
    samples: Vector | None  # if the slices are uneven: where each plane lies, counted in slices

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.slices[0].shape, len(self.slices if self.samples is None else self.samples))

    def warnings(self) -> list[str]:
        found = list(dict.fromkeys(text for item in self.slices for text in item.assumed))
        if self.samples is not None:
            gaps, step = np.diff(heights_of(self.slices)), np.linalg.norm(self.affine[:3, 2])
            gaps *= step / (self.affine[:3, 2] @ self.slices[0].normal)
            found.append(
                f"its {len(self.slices)} slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart; "
                f"they are resampled to {len(self.samples)} even slices of {step:.3g} mm"
            )
        return found


def heights_of(slices: Sequence[Slice]) -> Vector:
    """Return each slice's position along the slices' normal."""
    return np.array([item.position for item in slices]) @ slices[0].normal


def is_even(heights: Vector) -> bool:
    grid, step = np.linspace(heights[0], heights[-1], len(heights), retstep=True)
    allowed = max(_OFF_GRID * step, min(_ROUNDING_MM, 0.2 * step))
    return len(heights) < 3 or bool(np.abs(heights - grid).max() <= allowed)


def stack(slices: Sequence[Slice]) -> Stack:
    if slices[0].unusable:
        raise Unsuitable(f"{slices[0].unusable}")
    if len(slices) == 1:
        raise Unsuitable("is a single DICOM slice; give the folder of its series")
    ordered = [slices[index] for index in np.argsort(heights_of(slices), kind="stable")]
    heights = heights_of(ordered)
    gaps = np.diff(heights)
    if gaps.min() <= SAME_PLACE_MM:
        one, other = ordered[gaps.argmin() : gaps.argmin() + 2]
        raise Unsuitable(
            f"has several images at one position, such as {one.name} and {other.name}, "
            "so it is not one 3D volume"
        )
    direction = _direction(ordered, heights)
    start, step, samples = heights[0], gaps.mean(), None
    if not is_even(heights):
        if (hole := _hole(ordered, gaps)) is not None:
            apart = gaps * np.linalg.norm(direction)
            raise Unsuitable(
                f"its slices are {apart.min():.3g} to {apart.max():.3g} mm apart; "
                f"is one missing after {ordered[hole].name}?"
            )
        planes, step = _even_planes(heights, gaps)
        start, samples = planes[0], np.interp(planes, heights, np.arange(len(heights)))
    corner = ordered[0].position + direction * (start - heights[0])
    affine = placed(np.column_stack([*ordered[0].axes, direction * step]), corner)
    return Stack(ordered, affine, samples)


def _direction(slices: list[Slice], heights: Vector) -> Vector:
    """Return how far the slices' corner moves for each millimetre along their normal."""
    first = slices[0]
    moves = np.array([item.position - first.position for item in slices])
    rises = heights - heights[0]
    pixel = np.linalg.norm(first.axes, axis=1).min()
    # A tilt that is only the tags' rounding would leave an affine that ITK refuses.
    for direction, allowed in ((first.normal, 0.1 * pixel), (moves[-1] / rises[-1], 0.5 * pixel)):
        astray = np.linalg.norm(moves - np.outer(rises, direction), axis=1)
        if astray.max() <= max(allowed, 2 * _ROUNDING_MM):
            return direction
    raise Unsuitable(
        f"its slices are not in line: {slices[astray.argmax()].name} lies "
        f"{astray.max():.3g} mm to one side"
    )


def _hole(slices: list[Slice], gaps: Vector) -> int | None:
    """Find the slice after which one is missing, by the slices' numbers or else their thickness."""
    numbers = np.array([item.number or 0 for item in slices])
    steps = np.diff(np.sort(numbers))
    if steps.min() == steps.max() > 0:  # they may have been numbered anew, so look at the gaps too
        around = np.pad(gaps, 1)
        thickness = [max(a.thickness or 0, b.thickness or 0) for a, b in pairwise(slices)]
        usual = np.maximum(around[:-2], around[2:])
        wide = (gaps > _MUCH_WIDER * usual) & (gaps > _WIDER * np.array(thickness))
        return int(wide.argmax()) if wide.any() else None
    steps = np.diff(numbers)
    if (steps > 0).all() or (steps < 0).all():
        return int(np.abs(steps).argmax())
    closest: dict[float | None, float] = {}
    for (a, b), gap in zip(pairwise(slices), gaps, strict=True):
        if a.thickness == b.thickness:
            closest[a.thickness] = min(gap, closest.get(a.thickness, gap))
    tightest = min((gap / thickness for thickness, gap in closest.items() if thickness), default=1)
    closest |= {t: min(gap, _WIDER * tightest * t) for t, gap in closest.items() if t}
    for index, pair in enumerate(pairwise(slices)):
        if gaps[index] > _WIDER * max(closest.get(s.thickness, s.thickness or 0) for s in pair):
            return index
    return None


def _even_planes(heights: Vector, gaps: Vector) -> tuple[Vector, float]:
    """Choose even planes and their step so that the closest run of even slices lies on them."""
    ends = np.flatnonzero(np.abs(np.diff(gaps)) > 0.05 * gaps[1:]) + 1
    runs = [run for run in np.split(np.arange(len(gaps)), ends) if len(run) > 1]
    if runs:
        run = min(runs, key=lambda run: gaps[run].mean())
        anchor, step = heights[run[0]], float(gaps[run].mean())
    else:
        anchor, step = heights[0], float(np.median(gaps))
    step = max(step, gaps.mean() / 16)
    first, last = np.round((heights[[0, -1]] - anchor) / step)
    return anchor + step * np.arange(first, last + 1), step
