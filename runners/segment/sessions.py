"""A model's ONNX sessions. They run one after another, so only one keeps large buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..._common.errors import ModelError
from ..._common.heap import trim_heap
from ...ops.arrays import placement
from ...ops.session import ManagedSession
from .fields import Floats

_SMALL = 1 << 27  # bytes that an idle session may keep


class Sessions:
    def __init__(self, device: str, precision: str) -> None:
        self._wanted, self._precision = device, precision
        self._open: dict[Path, ManagedSession] = {}
        self._held: dict[Path, int] = {}
        self._planned: dict[tuple[Path, tuple[int, ...]], int] = {}

    @functools.cached_property
    def device(self) -> str:
        return placement.resolve(self._wanted)

    def __getitem__(self, graph: Path) -> ManagedSession:
        if graph not in self._open:
            session = ManagedSession(graph, self.device, lends=True, precision=self._precision)
            shapes = [spec.shape for spec in session.inputs]
            if len(shapes) != 1 or (shapes[0] is not None and len(shapes[0]) != 5):
                raise ModelError(
                    f"{graph}: must have one input of shape (1, channels, depth, height, width), "
                    f"not {', '.join(map(str, shapes)) or 'none'}"
                )
            self._open[graph] = session
        return self._open[graph]

    def run(self, graph: Path, x: Floats) -> Floats:
        """The first output, on the device. It lasts only until the graph is run again."""
        session = self[graph]
        for other in [g for g, size in self._held.items() if g != graph and size > _SMALL]:
            self._open[other].release()
            del self._held[other]
        spec = session.inputs[0]
        self._held[graph] = self._planned_bytes(graph, x.shape)
        there = placement.to_device(x.astype(spec.dtype, copy=False), self.device)
        outputs = session.run({spec.name: there})
        return outputs[session.outputs[0].name].astype(np.float32, copy=False)

    def output_channels(self, graph: Path, shape: Sequence[int]) -> int:
        """By trying, for a graph that does not state them."""
        return self.run(graph, np.zeros(shape, np.float32)).shape[1]

    def bytes_for(self, graphs: Sequence[Path], shape: Sequence[int], outputs: int) -> int:
        """The most host memory that running `graphs` in turn takes, with what idle ones keep."""
        result = 4 * outputs * math.prod(shape[2:])
        if self.device != "cpu":
            return result
        sizes = [self._planned_bytes(graph, shape) for graph in graphs]
        idle = [size for graph, size in self._held.items() if graph not in graphs]
        kept = sum(size for size in (*idle, *sorted(sizes)[:-1]) if size <= _SMALL)
        return max(*sizes, result) + kept

    def _planned_bytes(self, graph: Path, shape: Sequence[int]) -> int:
        key, session = (graph, tuple(shape)), self[graph]
        if key not in self._planned:
            planned = session.planned_bytes({session.inputs[0].name: shape})
            # A graph left wholly to ONNX Runtime has no convolutions to speak of.
            self._planned[key] = planned or 32 * math.prod(shape)
            trim_heap()
        return self._planned[key]
