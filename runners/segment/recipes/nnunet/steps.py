"""nnU-Net's normalisation and resampling, made of the shared pieces."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....ops.arrays import volume
from ...geometry.fields import CHUNK_VOXELS, Field, Floats, Mapped, Ramp, Ramped, Stored, Voxelwise
from ...geometry.image import WorkingImage
from ...geometry.taps import AxisTaps, Interpolation
from ...steps.geometry import AxisChange, Order, regrid
from ...steps.intensity import Rescale, standardised
from ...steps.protocol import StepContext

_ANISOTROPY = 3
_TIE = 4e-6  # shares this close are equal but for float32's rounding


@dataclass(frozen=True)
class Method:
    """How nnU-Net interpolates. Along a much coarser axis it uses `coarse_order`."""

    order: Interpolation
    coarse_order: Order
    separate: bool | None  # None: if the voxels are over three times as long as wide

    def coarse_axis(self, current: Sequence[float], new: Sequence[float]) -> int | None:
        if self.separate is False:
            return None
        for spacing in (current, new):
            if self.separate or max(spacing) / min(spacing) > _ANISOTROPY:
                longest = [axis for axis in range(3) if spacing[axis] == max(spacing)]
                return longest[0] if len(longest) == 1 else None
        return None

    def resampled(self, field: Field, changes: list[AxisChange], coarse: int | None) -> Field:
        taps = [
            AxisTaps.identity(change.old) if axis == coarse else change.forward(self.order)
            for axis, change in enumerate(changes)
        ]
        result: Field = Mapped(field, taps)
        if self.order == "cubic":
            result = _within_range(result, field, coarse)
        if coarse is None:
            return result
        taps = [AxisTaps.identity(change.new) for change in changes]
        taps[coarse] = changes[coarse].forward(self.coarse_order)
        return Mapped(result, taps)


@dataclass(frozen=True)
class Preprocess:
    """Scales each channel, and resamples the scan to the planned spacing.

    A channel's scheme is a `Ramp`, "standardise", "standardise inside" or "0 to 1". In a cascade
    the last channel holds the previous stage's labels, and becomes a mask for each of `earlier`.
    """

    schemes: tuple[Ramp | str, ...]
    spacing: tuple[float, ...]  # A 2D configuration has two, and leaves the slices where they are.
    methods: Mapping[str, Method]  # for "data", "probabilities" and "seg"; none if nothing moves
    earlier: tuple[int, ...]

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        scan = replace(image, channels=image.channels[: len(self.schemes)])
        masked = self.earlier or "standardise inside" in self.schemes
        inside = _filled_nonzero(scan, context) if masked else None
        if inside and self.earlier:
            # nnU-Net gives the background around the body a label of its own, -1.
            labels: Field = Voxelwise(_mark_outside, image.channels[-1], inside)
            inside = Ramped(labels, Ramp(1, 1, 0, 1))
        scaled = (_scaled(*pair, inside) for pair in zip(scan.channels, self.schemes, strict=True))
        result = replace(scan, channels=tuple(scaled))
        spacing = (*scan.spacing[: 3 - len(self.spacing)], *self.spacing)
        if self.methods:
            result = self._regridded(result, spacing).resampled()
        if method := self.methods.get("seg"):
            voted = context.memory.zeros(result.shape, np.int16)
            _vote(labels, voted, method.order, method.coarse_axis(scan.spacing, spacing))
            labels = Stored(voted)
        masks = (Voxelwise(functools.partial(_is_label, n), labels) for n in self.earlier)
        return replace(result, channels=(*result.channels, *masks))

    def _regridded(self, image: WorkingImage, spacing: Sequence[float]) -> WorkingImage:
        changes = [
            AxisChange(size, max(round(old / new * size), 1))
            for size, old, new in zip(image.shape, image.spacing, spacing, strict=True)
        ]
        if all(change.old == change.new for change in changes):
            return image
        forward, backward = self.methods["data"], self.methods["probabilities"]
        coarse = forward.coarse_axis(image.spacing, spacing)
        channels = [forward.resampled(channel, changes, coarse) for channel in image.channels]
        coarse = backward.coarse_axis(spacing, image.spacing)
        fine: Order = "nearest" if backward.order == "nearest" else "linear"
        back = [backward.coarse_order if axis == coarse else fine for axis in range(3)]
        return regrid(image, changes, channels, back)


def _scaled(field: Field, scheme: Ramp | str, inside: Field | None) -> Field:
    if isinstance(scheme, Ramp):
        return Ramped(field, scheme)
    if scheme == "0 to 1":
        return Rescale().rescaled(field)
    return standardised(field, inside if scheme.endswith("inside") else None)


def _filled_nonzero(image: WorkingImage, context: StepContext) -> Field:
    mask = context.memory.zeros(image.shape, np.uint8)
    for channel in image.channels:
        for planes, values in channel.chunks():
            mask[planes] |= values != 0
    volume.fill_holes(mask)
    return Stored(mask)


def _mark_outside(labels: Floats, inside: Floats) -> Floats:
    return labels - ((labels == 0) & (inside == 0))


def _is_label(label: float, values: Floats) -> Floats:
    return (values == label).astype(np.float32)


def _vote(labels: Field, result: NDArray[Any], order: Interpolation, coarse: int | None) -> None:
    """Resize labels into `result`: the largest share wins, and of equal ones the nearest label."""
    shape = result.shape
    changes = list(map(AxisChange, labels.shape, shape))
    taps = [c.forward("nearest" if axis == coarse else order) for axis, c in enumerate(changes)]
    closest = Mapped(labels, [change.forward("nearest") for change in changes])
    widest = max(math.prod(labels.shape[1:]), math.prod(shape[1:]))
    step = max(CHUNK_VOXELS // (widest * taps[0].index.shape[1]), 1)
    for start in range(0, shape[0], step):
        planes = slice(start, start + step)
        used, rows = zip(*(axis.compact() for axis in (taps[0][planes], *taps[1:])), strict=True)
        source, nearest = labels.pick(used), closest.read((planes, slice(None), slice(None)))
        best = np.zeros_like(nearest)
        for label in np.unique(source):
            share = volume.resample(_is_label(label, source), rows)
            share[nearest == label] += _TIE
            result[planes][share > best] = label
            np.maximum(best, share + _TIE / 4, out=best, where=share > best)


def _within_range(result: Field, source: Field, axis: int | None) -> Field:
    """Clip a spline's overshoot to the range of the source or its slices, as scikit-image does."""
    if axis is None:
        moments = source.plane_moments()
        return Ramped(result, Ramp(1, 0, moments[:, 2].min(), moments[:, 3].max()))
    moments = source.transposed(np.roll([0, 1, 2], -axis).tolist()).plane_moments()
    shape = [-1 if a == axis else 1 for a in range(3)]
    ends = (Stored(np.broadcast_to(moments[:, i].reshape(shape), result.shape)) for i in (2, 3))
    return Voxelwise(lambda x, low, high: np.clip(x, low, high, out=x), result, *ends)
