"""nnU-Net's normalisation and resampling, made of the shared pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....ops.arrays import volume
from ..fields import Field, Floats, Mapped, Pointwise, Ramp, Ramped, Stored
from ..frame import Frame
from ..steps.geometry import AxisChange, Order, regrid
from ..steps.intensity import Rescale, standardised
from ..steps.protocol import Context
from ..taps import Interpolation, Taps

_ANISOTROPY = 3


@dataclass(frozen=True)
class Normalise:
    """Per channel: a fixed `Ramp`, "standardise", "standardise inside", or "0 to 1"."""

    schemes: tuple[Ramp | str, ...]

    def apply(self, frame: Frame, context: Context) -> Frame:
        inside = _filled_nonzero(frame) if "standardise inside" in self.schemes else None
        channels: list[Field] = []
        for field, scheme in zip(frame.channels, self.schemes, strict=True):
            if isinstance(scheme, Ramp):
                channels.append(Ramped(field, scheme))
            elif scheme == "0 to 1":
                channels.append(Rescale().rescaled(field))
            else:
                channels.append(standardised(field, inside if scheme.endswith("inside") else None))
        return replace(frame, channels=tuple(channels))


def _filled_nonzero(frame: Frame) -> Field:
    mask = np.zeros(frame.shape, np.uint8)
    for channel in frame.channels:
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
class Resample:
    spacing: tuple[float, float, float]
    forward: Method
    backward: Method

    def apply(self, frame: Frame, context: Context) -> Frame:
        changes = [
            AxisChange(size, max(round(old / new * size), 1))
            for size, old, new in zip(frame.shape, frame.spacing, self.spacing, strict=True)
        ]
        if all(change.old == change.new for change in changes):
            return frame.resampled()
        coarse = self.forward.coarse_axis(frame.spacing, self.spacing)
        channels = [self._resampled(channel, changes, coarse) for channel in frame.channels]
        coarse = self.backward.coarse_axis(self.spacing, frame.spacing)
        fine: Order = "nearest" if self.backward.order == "nearest" else "linear"
        back = [self.backward.coarse_order if axis == coarse else fine for axis in range(3)]
        return regrid(frame, changes, channels, back).resampled()

    def _resampled(self, field: Field, changes: list[AxisChange], coarse: int | None) -> Field:
        taps = [
            Taps.identity(change.old) if axis == coarse else change.forward(self.forward.order)
            for axis, change in enumerate(changes)
        ]
        result: Field = Mapped(field, taps)
        if self.forward.order == "cubic":
            result = _within_range(result, field, coarse)
        if coarse is None:
            return result
        taps = [Taps.identity(change.new) for change in changes]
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
    return Pointwise(_clipped, result, *ends)


def _clipped(values: Floats, low: Floats, high: Floats) -> Floats:
    return np.clip(values, low, high, out=values)
