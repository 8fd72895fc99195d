"""Steps that change values. Each channel is treated on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ....configs.schema import Must, between
from ..geometry.fields import Field, Mapped, Ramp, Ramped, Voxelwise
from ..geometry.image import WorkingImage
from .geometry import AxisChange, Side
from .protocol import StepContext

_EXACT_VOXELS = 1 << 26  # percentiles of more voxels than this come from a regular sample

_RISING = Must("be [low, high] with low below high", lambda ends: ends[0] < ends[1])
Range = Annotated[tuple[float, float], _RISING]
Percent = Annotated[float, between(0, 100)]


def percentiles(field: Field, ranks: Sequence[float], sample: int | None = None) -> list[float]:
    """Return percentiles as NumPy does. With `sample`, take them from a cube of that side."""
    shrink = max(math.prod(field.shape) / _EXACT_VOXELS, 1) ** (1 / 3)
    taps = [AxisChange(n, sample or math.ceil(n / shrink)).forward("nearest") for n in field.shape]
    values = Mapped(field, taps).read().ravel()
    values.sort()  # vectorised, and several times quicker than partitioning a mostly blank scan
    places = np.divide(ranks, 100) * (len(values) - 1)
    low, high = (values[index(places).astype(int)].astype(float) for index in (np.floor, np.ceil))
    return (low + (high - low) * (places % 1)).tolist()


def standardised(field: Field, mask: Field | None = None) -> Field:
    """Scale to mean 0 and deviation 1. Voxels outside `mask` are not measured, and become 0."""
    if mask is None:
        means, squares, _, _ = field.plane_moments().T
        plane = field.shape[1] * field.shape[2]
        mean, variance = means.mean(), squares.mean() / plane + means.var()
    else:
        count = total = square = 0.0
        for (_, values), (_, inside) in zip(field.chunks(), mask.chunks(), strict=True):
            chosen = values[inside != 0].astype(np.float64)
            count, total = count + chosen.size, total + chosen.sum()
            square += np.square(chosen).sum()
        mean = total / max(count, 1)
        variance = max(square / max(count, 1) - mean**2, 0)
    scale = 1 / math.sqrt(variance) if variance > 1e-24 * mean**2 else 0.0
    scaled = Ramped(field, Ramp(scale, float(-mean * scale)))
    return scaled if mask is None else Voxelwise(np.multiply, scaled, mask)


@dataclass(frozen=True)
class ClipValues:
    range: Range

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        return image.with_values(lambda field: Ramped(field, Ramp(1, 0, *self.range)))


@dataclass(frozen=True)
class Rescale:
    """Map `range`, or two `percentiles` of the scan, or else its extremes, to `to`."""

    range: Range | None = None
    percentiles: Annotated[tuple[Percent, Percent], _RISING] | None = None
    to: Range = (0.0, 1.0)
    clip: bool = True
    sample: Side | None = None

    def __post_init__(self) -> None:
        if self.range and self.percentiles:
            raise ValueError("give range or percentiles, not both")

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        if self.percentiles:
            voxels = self.sample**3 if self.sample else min(math.prod(image.shape), _EXACT_VOXELS)
            context.memory.require(4 * voxels)
        return image.with_values(self.rescaled)

    def rescaled(self, field: Field) -> Field:
        low, high = self.range or self._measure(field)
        scale = (self.to[1] - self.to[0]) / (high - low) if high > low else 0.0
        limits = self.to if self.clip else ()
        return Ramped(field, Ramp(scale, self.to[0] - low * scale, *limits))

    def _measure(self, field: Field) -> Sequence[float]:
        if self.percentiles:
            return percentiles(field, self.percentiles, self.sample)
        moments = field.plane_moments()
        return float(moments[:, 2].min()), float(moments[:, 3].max())


@dataclass(frozen=True)
class Standardise:
    """Subtract `mean` and divide by `deviation`; both are measured on the scan if left out.

    `to` is the mean and deviation wanted. With `nonzero`, zeros are not measured and stay zero.
    """

    mean: float | None = None
    deviation: Annotated[float, Must("be above 0", lambda value: value > 0)] | None = None
    nonzero: bool = False
    to: tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.deviation is None):
            raise ValueError("give both mean and deviation, or neither")

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        return image.with_values(self._standardised)

    def _standardised(self, field: Field) -> Field:
        mask = Voxelwise(lambda x: (x != 0).astype(np.float32), field) if self.nonzero else None
        if self.mean is None or self.deviation is None:
            field = standardised(field, mask)
        else:
            field = Ramped(field, Ramp(1 / self.deviation, -self.mean / self.deviation))
        field = Ramped(field, Ramp(self.to[1], self.to[0]))
        return field if mask is None else Voxelwise(np.multiply, field, mask)
