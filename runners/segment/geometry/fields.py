"""Volumes that are computed on demand, so that no step holds a scan-sized float array."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ops.arrays import volume
from .affines import Box
from .taps import AxisTaps, Indices

Floats = NDArray[np.float32]

CHUNK_VOXELS = 1 << 21
_SOURCE_VOXELS = 1 << 23  # the most that a resampling reads at once


@dataclass(frozen=True)
class Ramp:
    """The mapping of values `clip(x * scale + shift, low, high)`."""

    scale: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    def then(self, outer: Ramp) -> Ramp:
        """Return the ramp that applies this one and then `outer`."""
        if outer.scale == 0:
            return outer
        ends = sorted(end * outer.scale + outer.shift for end in (self.low, self.high))
        low, high = (min(max(end, outer.low), outer.high) for end in ends)
        return Ramp(self.scale * outer.scale, self.shift * outer.scale + outer.shift, low, high)

    def apply(self, values: Floats) -> Floats:
        """Map the values in place, and return them."""
        if (self.scale, self.shift) != (1, 0):
            values *= np.float32(self.scale)
            values += np.float32(self.shift)
        if (self.low, self.high) != (-math.inf, math.inf):
            np.clip(values, self.low, self.high, out=values)
        return values


_UNCHANGED = Ramp()


class Field(ABC):
    """One channel of a volume. A voxel's value never depends on what else is read with it."""

    shape: tuple[int, ...]

    @abstractmethod
    def pick(self, indices: Sequence[Indices], ramp: Ramp = _UNCHANGED) -> Floats:
        """Compute the voxels at `np.ix_(*indices)` as a new array, and apply `ramp` to them."""

    @abstractmethod
    def transposed(self, axes: Sequence[int]) -> Field: ...

    def unchanged(self) -> NDArray[Any] | None:
        """Return the array behind the field in its own type, or None if its values are changed."""
        return None

    def read(self, box: Box = (slice(None),) * 3) -> Floats:
        return self.pick([np.arange(n)[part] for n, part in zip(self.shape, box, strict=True)])

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield the whole field, a few planes of the first axis at a time."""
        planes = max(1, CHUNK_VOXELS // (self.shape[1] * self.shape[2]))
        for start in range(0, self.shape[0], planes):
            part = slice(start, start + planes)
            yield part, self.read((part, slice(None), slice(None)))

    def plane_moments(self) -> NDArray[np.float64]:
        """Return the mean, summed squared deviation, minimum and maximum of each plane."""
        return np.concatenate([volume.plane_moments(chunk) for _, chunk in self.chunks()])


class Stored(Field):
    """A field that reads an array of any real type and layout. NaN and infinity read as zero."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self.shape = array, array.shape

    def pick(self, indices: Sequence[Indices], ramp: Ramp = _UNCHANGED) -> Floats:
        return volume.gather(self._array, indices, ramp.scale, ramp.shift, ramp.low, ramp.high)

    def transposed(self, axes: Sequence[int]) -> Field:
        return Stored(self._array.transpose(axes))

    def unchanged(self) -> NDArray[Any] | None:
        return self._array


class Ramped(Field):
    def __init__(self, inner: Field, ramp: Ramp) -> None:
        self._inner, self._ramp, self.shape = inner, ramp, inner.shape

    def pick(self, indices: Sequence[Indices], ramp: Ramp = _UNCHANGED) -> Floats:
        return self._inner.pick(indices, self._ramp.then(ramp))

    def transposed(self, axes: Sequence[int]) -> Field:
        return Ramped(self._inner.transposed(axes), self._ramp)

    def unchanged(self) -> NDArray[Any] | None:
        return self._inner.unchanged() if self._ramp == _UNCHANGED else None


class Voxelwise(Field):
    """A field that is a function of other fields of one shape. It may overwrite its arguments."""

    def __init__(self, function: Callable[..., Floats], *inputs: Field) -> None:
        self._function, self._inputs, self.shape = function, inputs, inputs[0].shape

    def pick(self, indices: Sequence[Indices], ramp: Ramp = _UNCHANGED) -> Floats:
        return ramp.apply(self._function(*(field.pick(indices) for field in self._inputs)))

    def transposed(self, axes: Sequence[int]) -> Field:
        return Voxelwise(self._function, *(field.transposed(axes) for field in self._inputs))


class Mapped(Field):
    """A field that resamples another by a table of taps along each axis."""

    def __init__(self, inner: Field, taps: Sequence[AxisTaps]) -> None:
        self._inner, self._taps = inner, tuple(taps)
        self.shape = tuple(map(len, taps))

    def pick(self, indices: Sequence[Indices], ramp: Ramp = _UNCHANGED) -> Floats:
        rows = [taps[index] for taps, index in zip(self._taps, indices, strict=True)]
        if all(taps.is_pick for taps in self._taps):
            return self._inner.pick([taps.index[:, 0] for taps in rows], ramp)
        out = np.empty([len(taps) for taps in rows], np.float32)
        self._resample(rows, out)
        return ramp.apply(out)

    def _resample(self, rows: list[AxisTaps], out: Floats) -> None:
        used, taps = zip(*(axis.compact() for axis in rows), strict=True)
        spare = [
            len(u) / t.index.shape[1] if len(t) > 1 else 0 for u, t in zip(used, taps, strict=True)
        ]
        axis = int(np.argmax(spare))
        if math.prod(map(len, used)) <= _SOURCE_VOXELS or spare[axis] < 2:
            volume.resample(self._inner.pick(used), taps, out)
            return
        middle = len(rows[axis]) // 2
        for half in (slice(middle), slice(middle, None)):
            part = [*rows[:axis], rows[axis][half], *rows[axis + 1 :]]
            self._resample(part, out[(slice(None),) * axis + (half,)])

    def transposed(self, axes: Sequence[int]) -> Field:
        return Mapped(self._inner.transposed(axes), [self._taps[axis] for axis in axes])
