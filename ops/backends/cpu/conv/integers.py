"""Prepares weights for products of 16-bit integers (conv/integers.h)."""

from __future__ import annotations

import numpy as np

from ....core.program import Array

INPUT_LENGTH = 32400  # kInputLength
_LARGEST_SUM = 0.98 * 2**31  # The rest is for what rounding adds to the lengths.
_WORTH_BALANCING = 2  # The longest of the input channels' weights over the shortest.


def balanced(weight: Array) -> tuple[Array, list[float] | None]:
    """Give each input channel's weights one length, and return the factors that undo this.

    The kernel multiplies its inputs by those. All channels of a pixel share a unit, so without
    them a channel with small values and large weights would lose its digits. `weight` is
    (*kernel, inputs, columns). The factors are None where the lengths are alike already.
    """
    squares = np.einsum("zyxio,zyxio->io", weight, weight, dtype=np.float64)
    columns = squares.sum(0)
    lengths = np.sqrt(squares @ np.divide(1, columns, np.zeros_like(columns), where=columns > 0))
    if lengths.max() <= _WORTH_BALANCING * lengths.min():
        return weight, None
    factors = np.maximum(lengths / lengths.max(), 1e-20).astype(np.float32)
    return weight / factors[:, None], factors.tolist()


def rounded(pairs: Array, pixels: Array, input_length: float) -> Array:
    """Round weights of the shape (taps, 2, columns) to int16, and add a row of the columns' units.

    `pixels` says which input pixel each tap reads. No sum overflows if none of those is longer
    than `input_length`. The result is (taps + 1, columns), with a pair in the bits of each float.
    """
    if not len(pairs):  # A phase of a transposed convolution may have no taps.
        return np.zeros((1, pairs.shape[2]), np.float32)
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))
    lengths = np.sqrt(np.add.reduceat(np.square(pairs, dtype=np.float64).sum(1), starts))
    units = np.maximum(
        lengths.sum(0) * input_length / _LARGEST_SUM, np.abs(pairs).max((0, 1)) / 32767
    )
    units = np.maximum(units, 1e-37).astype(np.float32)
    whole = np.ascontiguousarray(np.rint(pairs / units).astype("<i2").transpose(0, 2, 1))
    return np.concatenate([whole.view("<i4")[..., 0], units.view("<i4")[None]]).view(np.float32)
