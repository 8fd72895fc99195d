"""The window sums and label decisions of `arrays.volume`, for scores that stay on the GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import gpu_of, on_gpu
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


class WeightedMean:
    """`arrays.volume.WeightedMean`, with its sums on the GPU."""

    def __init__(self, gpu: Gpu, channels: int, shape: Sequence[int]) -> None:
        self._gpu = gpu
        with gpu.active():
            self._sums, self._totals = gpu.zeros((channels, *shape)), gpu.zeros(shape)

    def add(
        self, box: Sequence[slice], values: Array, weights: Any, order: Sequence[int] | None = None
    ) -> None:
        gpu, sums, totals = self._gpu, self._sums, self._totals
        picks = np.arange(len(values)) if order is None else np.asarray(order)
        target = totals[tuple(box)]
        if (
            (len(picks), *values.shape[1:]) != (len(sums), *target.shape)
            or weights.shape != target.shape
            or not 0 <= picks.min() <= picks.max() < len(values)
        ):
            raise ValueError(f"{values.shape} and {weights.shape} don't fit {target.shape}")
        if not target.size:
            return
        with gpu.active():
            if isinstance(weights, np.ndarray):
                weights = gpu.upload(weights, np.float32)
            memory, source = _span(gpu, values)
            weights, (first, *steps) = _span(gpu, weights)
            corner = (target.data.ptr - totals.data.ptr) // totals.itemsize
            strides = {"from": source, "to": [corner, totals.size, *_steps(target)]}
            Launch(
                gpu, "add_window", (), values=memory, picks=_table(gpu, tuple(picks.tolist())),
                channels=len(picks), weights=weights, across=[first, 0, *steps], sums=sums,
                totals=totals, height=target.shape[1], width=target.shape[2], count=target.size,
                **strides,
            )()  # fmt: skip

    def finish(self, projection: NDArray[np.float32] | None = None) -> Array:
        gpu, sums, totals = self._gpu, self._sums, self._totals
        if projection is not None and projection.shape[1:] != (len(sums) + 1,):
            raise ValueError(f"a projection {projection.shape} doesn't fit {len(sums)} channels")
        with gpu.active():
            mean = sums if projection is None else gpu.empty((len(projection), *totals.shape))
            Launch(
                gpu, "finish_mean", (), sums=sums, totals=totals, mean=mean, channels=len(sums),
                projection=None if projection is None else gpu.upload(projection, np.float32),
                outputs=len(mean), count=totals.size,
            )()  # fmt: skip
        return mean


def weighted_mean(like: Any, shape: Sequence[int]) -> WeightedMean | None:
    """For pieces such as `like`. None if those are on the host, or the sums are better there."""
    if on_gpu(like) and _has_room(gpu_of(like), 4 * (len(like) + 1) * math.prod(shape)):
        return WeightedMean(gpu_of(like), len(like), shape)
    return None


def _has_room(gpu: Gpu, nbytes: int) -> bool:
    """Whether sums of this size leave an eighth of the card for the network's results."""
    with gpu.active():
        free, total = gpu.memory()
        return free + gpu.cupy.get_default_memory_pool().free_bytes() - nbytes > total // 8


@functools.lru_cache(16)
def _table(gpu: Gpu, numbers: tuple[int, ...]) -> Array:
    return gpu.upload(np.array(numbers), np.int32)


def decide(
    scores: Array,
    tables: Sequence[Table],
    labels: Sequence[int],
    out: NDArray[Any],
    threshold: float | None,
) -> bool:
    """See `arrays.volume.decide`. Only the labels come back to the host."""
    gpu = gpu_of(scores)
    with gpu.active():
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
            labels=_table(gpu, tuple(labels)), classes=len(labels),
            use_threshold=threshold is not None, threshold=threshold or 0.0, chosen=chosen,
            not_finite=not_finite, height=out.shape[1], width=out.shape[2], count=out.size,
            **arguments,
        )()  # fmt: skip
        if not_finite.get()[0]:
            return False
        result = chosen.get()
    np.copyto(out.transpose(order), result, casting="unsafe", where=result != 0)
    return True
