"""Steps that move voxels: orientation, spacing, cropping and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import Unsuitable
from ....configs.schema import Must, between
from ..geometry.affines import Box, shape_of
from ..geometry.fields import Field, Floats, Mapped, Voxelwise
from ..geometry.image import AxisMap, WorkingImage
from ..geometry.orientation import check_axis_codes, reorientation
from ..geometry.taps import AxisTaps, Interpolation
from .protocol import StepContext

Alignment = Literal["edges", "corners", "origin", "start", "middle"]
Order = Literal["nearest", "linear"]

_MAX_SIDE = 1 << 14
SIZE = Must(f"be above 0 and at most {_MAX_SIDE}", lambda size: 0 < size <= _MAX_SIDE)
Side = Annotated[int, SIZE]  # in voxels
Length = Annotated[float, SIZE]  # in millimetres


def _per_axis(value: float | Sequence[float], present: Sequence[float] = ()) -> tuple[float, ...]:
    """Repeat one value for all axes. Two values leave the last axis as it is in `present`."""
    return (*value, *present[len(value) :]) if isinstance(value, Sequence) else (value,) * 3


@dataclass(frozen=True)
class Orient:
    """Swap and flip axes until they point as near as they can to `axes`, such as "RAS"."""

    axes: str

    def __post_init__(self) -> None:
        check_axis_codes(self.axes)

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        return image.reoriented(*reorientation(image.affine, self.axes))


@dataclass(frozen=True)
class Transpose:
    axes: tuple[int, int, int]

    def __post_init__(self) -> None:
        if sorted(self.axes) != [0, 1, 2]:
            raise ValueError(f"axes must be an order of 0, 1 and 2, not {list(self.axes)}")

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        return image.reoriented(self.axes)


@dataclass(frozen=True)
class AxisChange:
    """An axis of `old` voxels becomes one of `new`, with voxel `j` at `offset + step * j`."""

    old: int
    new: int
    align: Alignment = "edges"
    factor: float = 1.0  # new voxel size over old; "edges" and "corners" go by the counts
    ties_to_even: bool = False  # Halfway between two voxels, take the even one and not the later.

    def __post_init__(self) -> None:
        if self.new > _MAX_SIDE:
            raise Unsuitable(
                f"would be {self.new} voxels long on the model's grid; are its voxel size and the "
                "model's spacing right, and in millimetres?"
            )

    @property
    def step(self) -> float:
        if self.align == "corners":
            return max(self.old - 1, 1) / max(self.new - 1, 1)
        return self.old / self.new if self.align == "edges" else self.factor

    @property
    def offset(self) -> float:
        if self.align == "middle":
            return (self.old - self.new * self.step) / 2
        return (self.step - 1) / 2 if self.align in ("edges", "start") else 0.0

    def forward(self, order: Interpolation) -> AxisTaps:
        position = self._positions(self.new, self.offset, self.step)
        if self.align != "middle":
            return self._taps(position, self.old, order)
        # FreeSurfer's resampler works in float32, and leaves zero before the first voxel's centre.
        rounded = np.float32(self.offset) + np.float32(self.step) * np.arange(self.new, dtype="f4")
        taps = AxisTaps.interpolating(rounded.astype("f8"), self.old, order)
        return taps.zeroed(position < -1e-4)

    def backward(self, order: Order) -> AxisMap:
        if self.align in ("edges", "corners"):
            return AxisMap(0, replace(self, old=self.new, new=self.old).forward(order))
        position = self._positions(self.old, -self.offset / self.step, 1 / self.step)
        return AxisMap(0, self._taps(position, self.new, order))

    def _taps(self, position: NDArray[np.float64], size: int, order: Interpolation) -> AxisTaps:
        if order == "nearest" and self.ties_to_even:
            position = position.round(9).round()
        return AxisTaps.interpolating(position, size, order)

    def _positions(self, count: int, offset: float, step: float) -> NDArray[np.float64]:
        index = np.arange(count, dtype=np.float64)
        # Written as SciPy writes it, so that ties between two voxels round the same way.
        return step * (index + 0.5) - 0.5 if self.align == "edges" else offset + step * index


def regrid(
    image: WorkingImage,
    changes: Sequence[AxisChange],
    channels: Sequence[Field],
    back: Sequence[Order],
) -> WorkingImage:
    """Put `channels`, which `changes` made, into the image. Scores will return by `back`."""
    spans = [change.backward(order) for change, order in zip(changes, back, strict=True)]
    return image.regridded(channels, spans, [c.offset for c in changes], [c.step for c in changes])


@dataclass(frozen=True)
class Resize:
    """Resample to a fixed shape, whatever the voxel size. Scores return by `back`."""

    shape: Side | tuple[Side, Side, Side] | tuple[Side, Side]
    order: Interpolation = "linear"
    back: Order = "linear"
    align: Literal["edges", "corners"] = "edges"

    def apply(self, image: WorkingImage, context: StepContext | None = None) -> WorkingImage:
        pairs = zip(image.shape, _per_axis(self.shape, image.shape), strict=True)
        changes = [AxisChange(old, int(new), self.align) for old, new in pairs]
        taps = [change.forward(self.order) for change in changes]
        return regrid(image, changes, [Mapped(c, taps) for c in image.channels], [self.back] * 3)


@dataclass(frozen=True)
class Resample:
    """Resample to a voxel size in mm. Scores return by `back`.

    `blur` is the sigma, in new voxels, of a Gaussian on the axes that don't get finer. A scan
    within `tolerance` mm is left as it is, and so is any single axis within `axis_tolerance`.
    `whole_numbers` cuts the new values towards zero.
    """

    spacing: Length | tuple[Length, Length, Length] | tuple[Length, Length]
    order: Interpolation = "linear"
    back: Order = "linear"
    align: Alignment = "edges"
    blur: Annotated[float, between(0, 10)] = 0.0
    tolerance: float = 1e-5
    axis_tolerance: float = 0.0
    whole_numbers: bool = False
    ties_to_even: bool = False

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        pairs = list(zip(image.spacing, _per_axis(self.spacing, image.spacing), strict=True))
        pairs = [(old, old if abs(old - new) <= self.axis_tolerance else new) for old, new in pairs]
        if all(abs(old - new) <= self.tolerance for old, new in pairs):
            return image.resampled()
        changes = list(map(self._change, image.shape, (new / old for old, new in pairs)))
        taps = [self._taps(change) for change in changes]
        channels: list[Field] = [Mapped(channel, taps) for channel in image.channels]
        if self.whole_numbers:
            channels = [Voxelwise(_truncated, channel) for channel in channels]
        # Rounding the voxel count leaves the true spacing a little off; later steps go by this.
        moved = regrid(image, changes, channels, [self.back] * 3)
        return replace(moved, spacing=tuple(new for _, new in pairs)).resampled()

    def _change(self, old: int, factor: float) -> AxisChange:
        if self.align == "origin":
            new = round((old - 1) / factor + 1)
        elif self.align in ("start", "middle"):
            new = math.ceil(old / factor - 1e-9)
        else:
            new = round(old / factor)
        return AxisChange(old, max(new, 1), self.align, factor, self.ties_to_even)

    def _taps(self, change: AxisChange) -> AxisTaps:
        taps, sigma = change.forward(self.order), self.blur * change.factor
        if not sigma or change.factor < 1:
            return taps
        return taps.after(AxisTaps.blurring(change.old, sigma, int(4 * sigma + 0.5), reflect=True))


def _truncated(values: Floats) -> Floats:
    values *= np.float32(1 + 2e-6)  # a whole number that interpolation left a little short stays
    return np.trunc(values, out=values)


@dataclass(frozen=True)
class Pad:
    """Centre in zeros, with each side a multiple of `multiple` and no less than `at_least`."""

    multiple: Side = 1
    at_least: Side = 1

    def sides(self, shape: Sequence[int]) -> list[int]:
        return [-(-max(size, self.at_least) // self.multiple) * self.multiple for size in shape]

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        return image.padded(self.sides(image.shape))


@dataclass(frozen=True)
class Crop(Pad):
    """Crop to the box of the voxels that are not zero, then pad or cut it about its middle."""

    keep: Literal["nonzero", "positive"] = "nonzero"
    at_most: Side = _MAX_SIDE
    above: float = 0.0  # what a "positive" voxel exceeds
    fringe: bool = False  # Label every voxel that the box's scores reach at all, as MONAI does.

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        box = self._content(image)
        sides = [min(side, self.at_most) for side in self.sides(shape_of(box))]
        spare = np.subtract(shape_of(box), sides)
        start = [part.start + int(gap / 2) for part, gap in zip(box, spare, strict=True)]
        return image.boxed(start, sides, keep=box, reach=1e-6 if self.fringe else 0.5)

    def _content(self, image: WorkingImage) -> Box:
        """Find the box by reading inwards from each face, which is quick if the scan fills it."""
        box = [slice(0, size) for size in image.shape]
        for axis, size in enumerate(image.shape):
            first = self._first_filled(image, box, axis, range(size))
            last = self._first_filled(image, box, axis, range(size)[::-1])
            if first is None or last is None:
                return tuple(slice(0, size) for size in image.shape)
            box[axis] = slice(first, last + 1)
        return tuple(box)

    def _first_filled(
        self, image: WorkingImage, box: list[slice], axis: int, order: range
    ) -> int | None:
        indices = [np.arange(part.start, part.stop) for part in box]
        others = tuple(other for other in range(3) if other != axis)
        for start in range(0, len(order), 4):
            indices[axis] = np.array(order[start : start + 4])
            values = (channel.pick(indices) for channel in image.channels)
            kept = (v > self.above if self.keep == "positive" else v != 0 for v in values)
            filled = np.any([mask.any(axis=others) for mask in kept], axis=0)
            if filled.any():
                return int(indices[axis][filled.argmax()])
        return None
