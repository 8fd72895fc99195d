"""The window sums and label decisions of `ops.volume`, for scores that stay on the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .gpu import Array, Gpu
from .launch import Launch

Table = tuple[NDArray[Any], NDArray[np.float32]]
"""Source indices and weights along one axis, each of shape (outputs, taps)."""


def _steps(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _span(gpu: Gpu, view: Array) -> tuple[Array, list[int]]:
    """The stretch of memory under a view, and the view's first element and steps within it."""
    steps = _steps(view)
    reach = [(size - 1) * step for size, step in zip(view.shape, steps, strict=True)]
    first = -sum(r for r in reach if r < 0)
    start = view.data + (-first * view.itemsize)
    return gpu.cupy.ndarray((sum(map(abs, reach)) + 1,), view.dtype, start), [first, *steps]


def add_window(
    gpu: Gpu,
    sums: Array,
    totals: Array,
    corner: Sequence[int],
    values: Array,
    weights: Array,
    picks: NDArray[Any],
) -> Launch:
    """Add `values[picks] * weights` to `sums` from `corner` on, and `weights` to `totals`."""
    memory, strides = _span(gpu, values)
    first = sum(at * step for at, step in zip(corner, _steps(totals), strict=True))
    arguments = {"from": strides, "to": [first, totals.size, *_steps(totals)]}
    return Launch(
        gpu, "add_window", (), values=memory, picks=gpu.upload(picks, np.int32),
        channels=len(picks), weights=weights, sums=sums, totals=totals, height=weights.shape[1],
        width=weights.shape[2], count=weights.size, **arguments,
    )  # fmt: skip


def finish_mean(gpu: Gpu, sums: Array, totals: Array, projection: NDArray[Any] | None) -> Array:
    mean = sums if projection is None else gpu.empty((len(projection), *totals.shape))
    Launch(
        gpu, "finish_mean", (), sums=sums, totals=totals, mean=mean, channels=sums.shape[0],
        projection=None if projection is None else gpu.upload(projection, np.float32),
        outputs=mean.shape[0], count=totals.size,
    )()  # fmt: skip
    return mean


def decide(
    gpu: Gpu,
    scores: Array,
    tables: Sequence[Table],
    labels: Sequence[int],
    out: NDArray[Any],
    threshold: float | None,
) -> bool:
    """See `ops.volume.decide`. Only the labels come back to the host."""
    memory, (first, *steps) = _span(gpu, scores)
    if first:
        raise ValueError("the scores must not be a mirrored view")
    order = np.argsort(np.abs(out.strides), kind="stable")[::-1]  # as `out` lies in memory
    chosen = gpu.empty([out.shape[axis] for axis in order], np.uint16)
    not_finite = gpu.zeros((1,), np.int32)
    index, weight = (np.concatenate([table[k].ravel() for table in tables]) for k in (0, 1))
    arguments = {"from": steps, "to": [0, *(_steps(chosen)[k] for k in np.argsort(order))]}
    Launch(
        gpu, "decide_labels", (), scores=memory, index=gpu.upload(index, np.int32),
        weight=gpu.upload(weight, np.float32), taps=[table[0].shape[1] for table in tables],
        start=np.cumsum([0, *(table[0].size for table in tables[:2])]).tolist(),
        labels=gpu.upload(np.asarray(labels), np.int32), classes=len(labels),
        use_threshold=threshold is not None, threshold=threshold or 0.0, chosen=chosen,
        not_finite=not_finite, height=out.shape[1], width=out.shape[2], count=math.prod(out.shape),
        **arguments,
    )()  # fmt: skip
    if not_finite.get()[0]:
        return False
    result = chosen.get()
    np.copyto(out.transpose(order), result, casting="unsafe", where=result != 0)
    return True
