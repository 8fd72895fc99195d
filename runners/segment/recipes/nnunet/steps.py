"""nnU-Net's normalisation and resampling, made of the shared pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .....ops.arrays import volume
from ...geometry.fields import Field, Floats, Mapped, Ramp, Ramped, Stored, Voxelwise
from ...geometry.image import WorkingImage
from ...geometry.taps import AxisTaps, Interpolation
from ...steps.geometry import AxisChange, Order, regrid
from ...steps.intensity import Rescale, standardised
from ...steps.protocol import StepContext

_ANISOTROPY = 3


@dataclass(frozen=True)
class Normalise:
    """Per channel: a fixed `Ramp`, "standardise", "standardise inside", or "0 to 1"."""

    schemes: tuple[Ramp | str, ...]

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        inside = _filled_nonzero(image) if "standardise inside" in self.schemes else None
        channels: list[Field] = []
        for field, scheme in zip(image.channels, self.schemes, strict=True):
            if isinstance(scheme, Ramp):
                channels.append(Ramped(field, scheme))
            elif scheme == "0 to 1":
                channels.append(Rescale().rescaled(field))
            else:
                channels.append(standardised(field, inside if scheme.endswith("inside") else None))
        return replace(image, channels=tuple(channels))


def _filled_nonzero(image: WorkingImage) -> Field:
    mask = np.zeros(image.shape, np.uint8)
    for channel in image.channels:
        for planes, values in channel.chunks():
            mask[planes] |= values != 0
    volume.fill_holes(mask)
    return Stored(mask)


@dataclass(frozen=True)
class Method:
    """One direction of resampling. A much coarser axis is treated apart, with `coarse_order`."""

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


@dataclass(frozen=True)
class PlannedResample:
    spacing: tuple[float, float, float]
    forward: Method
    backward: Method

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        changes = [
            AxisChange(size, max(round(old / new * size), 1))
            for size, old, new in zip(image.shape, image.spacing, self.spacing, strict=True)
        ]
        if all(change.old == change.new for change in changes):
            return image.resampled()
        coarse = self.forward.coarse_axis(image.spacing, self.spacing)
        channels = [self._resampled(channel, changes, coarse) for channel in image.channels]
        coarse = self.backward.coarse_axis(self.spacing, image.spacing)
        fine: Order = "nearest" if self.backward.order == "nearest" else "linear"
        back = [self.backward.coarse_order if axis == coarse else fine for axis in range(3)]
        return regrid(image, changes, channels, back).resampled()

    def _resampled(self, field: Field, changes: list[AxisChange], coarse: int | None) -> Field:
        taps = [
            AxisTaps.identity(change.old) if axis == coarse else change.forward(self.forward.order)
            for axis, change in enumerate(changes)
        ]
        result: Field = Mapped(field, taps)
        if self.forward.order == "cubic":
            result = _within_range(result, field, coarse)
        if coarse is None:
            return result
        taps = [AxisTaps.identity(change.new) for change in changes]
        taps[coarse] = changes[coarse].forward(self.forward.coarse_order)
        return Mapped(result, taps)


def _within_range(result: Field, source: Field, axis: int | None) -> Field:
    """scikit-image clips a spline's overshoot: to the whole source, or to each of its slices."""
    if axis is None:
        moments = source.plane_moments()
        return Ramped(result, Ramp(1, 0, moments[:, 2].min(), moments[:, 3].max()))
    moments = source.transposed(np.roll([0, 1, 2], -axis).tolist()).plane_moments()
    shape = [-1 if a == axis else 1 for a in range(3)]
    ends = (Stored(np.broadcast_to(moments[:, i].reshape(shape), result.shape)) for i in (2, 3))
    return Voxelwise(_clipped, result, *ends)


def _clipped(values: Floats, low: Floats, high: Floats) -> Floats:
    return np.clip(values, low, high, out=values)
