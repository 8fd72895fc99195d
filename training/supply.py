"""Keeps a network supplied with samples, which all cores draw while the GPU trains."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .synthesis import Sample


class _Draws(Dataset[Any]):
    def __init__(self, draw: Callable[[int], Any]) -> None:
        self._draw = draw

    def __getitem__(self, number: int) -> Any:
        return self._draw(number)


def drawn_in_parallel(draw: Callable[[int], Any], numbers: Sequence[int]) -> Iterator[Any]:
    """Yield `draw(number)` for each number in turn. With few cores, this process does the work."""
    cores = os.cpu_count() or 1
    options: dict[str, Any] = {"pin_memory": torch.cuda.is_available()}
    if cores > 2:
        options |= {"num_workers": cores, "prefetch_factor": 4, "multiprocessing_context": "fork"}
    return iter(DataLoader(_Draws(draw), batch_size=None, sampler=numbers, **options))


class Pool:
    """The latest samples, on the device. Drawing one takes longer than learning from it.

    Each step adds `fresh` samples and trains on a batch of any in the pool. What the pool holds at
    a step depends on the seed alone, so a resumed run sees what an unbroken one would.
    """

    def __init__(
        self,
        draw: Callable[[Generator], Sample],
        steps: range,
        fresh: int,
        seed: int,
        device: torch.device,
        size: int = 768,
    ) -> None:
        self._fresh, self._size, self._device = fresh, size, device
        self._count = max(steps.start * fresh - size, 0)  # of the samples that have been drawn
        numbers = range(self._count, steps.stop * fresh)
        self._samples = drawn_in_parallel(lambda n: draw(np.random.default_rng([seed, n])), numbers)
        self._columns: list[Tensor] = []

    def batch(self, step: int, size: int, rng: Generator) -> Sample:
        while self._count < (step + 1) * self._fresh:
            sample = next(self._samples)
            if not self._columns:
                self._columns = [
                    x.new_empty((self._size, *x.shape), device=self._device) for x in sample
                ]
            for column, values in zip(self._columns, sample, strict=True):
                column[self._count % self._size].copy_(values, non_blocking=True)
            self._count += 1
        picks = rng.integers(min(self._count, self._size), size=size)
        return Sample(*(torch.stack([column[i] for i in picks]) for column in self._columns))
