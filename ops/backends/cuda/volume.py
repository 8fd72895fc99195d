"""The window sums and label decisions of `arrays.volume`, for scores that stay on the GPU."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Box, Pending, Table
from .gpu import Gpu, GpuArray
from .launch import Launch


def _steps(array: GpuArray) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _span(gpu: Gpu, view: GpuArray) -> tuple[GpuArray, list[int]]:
    """The stretch of memory under a view, and the view's first element and steps within it."""
    steps = _steps(view)
    reach = [(size - 1) * step for size, step in zip(view.shape, steps, strict=True)]
    first = -sum(r for r in reach if r < 0)
    start = view.data + (-first * view.itemsize)
    return gpu.cupy.ndarray((sum(map(abs, reach)) + 1,), view.dtype, start), [first, *steps]


@functools.lru_cache(16)
def _table(gpu: Gpu, numbers: tuple[int, ...]) -> GpuArray:
    return gpu.upload(np.array(numbers), np.int32)


def add_window(
    gpu: Gpu,
    sums: GpuArray,
    totals: GpuArray,
    box: Box,
    values: GpuArray,
    weights: Any,
    picks: NDArray[Any],
) -> None:
    if isinstance(weights, np.ndarray):
        weights = gpu.upload(weights, np.float32)
    target = totals[box]
    memory, source = _span(gpu, values)
    weights, (first, *steps) = _span(gpu, weights)
    corner = (target.data.ptr - totals.data.ptr) // totals.itemsize
    strides = {"from": source, "to": [corner, totals.size, *_steps(target)]}
    Launch(
        gpu, "add_window", (), values=memory, picks=_table(gpu, tuple(picks.tolist())),
        channels=len(picks), weights=weights, across=[first, 0, *steps], sums=sums,
        totals=totals, height=target.shape[1], width=target.shape[2], count=target.size, **strides,
    )()  # fmt: skip


def finish_mean(
    gpu: Gpu, sums: GpuArray, totals: GpuArray, projection: NDArray[Any] | None
) -> GpuArray:
    mean = sums if projection is None else gpu.empty((len(projection), *totals.shape))
    Launch(
        gpu, "finish_mean", (), sums=sums, totals=totals, mean=mean, channels=len(sums),
        projection=None if projection is None else gpu.upload(projection, np.float32),
        outputs=len(mean), count=totals.size,
    )()  # fmt: skip
    return mean


def decide(
    gpu: Gpu,
    scores: GpuArray,
    tables: list[Table],
    labels: NDArray[Any],
    out: NDArray[Any],
    threshold: float | None,
) -> Pending[None]:
    """Only the labels come back to the host."""
    memory, steps = _span(gpu, scores)
    order = np.argsort(np.abs(out.strides), kind="stable")[::-1]  # as `out` lies in memory
    chosen = gpu.empty([out.shape[axis] for axis in order], np.uint16)
    not_finite = gpu.zeros((1,), np.int32)
    index, weight = (np.concatenate([table[k].ravel() for table in tables]) for k in (0, 1))
    arguments = {"from": steps, "to": [0, 0, *(_steps(chosen)[k] for k in np.argsort(order))]}
    Launch(
        gpu, "decide_labels", (), scores=memory, index=gpu.upload(index, np.int32),
        weight=gpu.upload(weight, np.float32), taps=[table[0].shape[1] for table in tables],
        start=np.cumsum([0, *(table[0].size for table in tables[:2])]).tolist(),
        labels=_table(gpu, tuple(labels.tolist())), classes=len(labels),
        use_threshold=threshold is not None, threshold=threshold or 0.0, chosen=chosen,
        not_finite=not_finite, height=out.shape[1], width=out.shape[2], count=out.size, **arguments,
    )()  # fmt: skip

    def store(result: NDArray[Any]) -> None:
        np.copyto(out.transpose(order), result, casting="unsafe", where=result != 0)

    return gpu.download([chosen], store, not_finite)
