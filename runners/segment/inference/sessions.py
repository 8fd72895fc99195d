"""A model's ONNX sessions. They run in turn, so on the CPU only one keeps large buffers.

On a GPU all keep theirs, since a plan is costly to set up there. If the card is full, the sessions
themselves take turns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...._common.system import trim_heap
from ....ops.arrays import placement
from ....ops.session import ManagedSession
from ..geometry.fields import Floats

_SMALL = 1 << 27  # bytes that an idle session may keep


class Sessions:
    def __init__(self, device: str, precision: str) -> None:
        self._wanted, self._precision = device, precision
        self._exact: set[Path] = set()
        self.precisions: set[str] = set()  # those of the runs since it was last cleared
        self._open: dict[Path, ManagedSession] = {}
        self._held: dict[Path, tuple[int, ...]] = {}  # the shape that each has buffers for
        self._planned: dict[tuple[Path, tuple[int, ...]], int] = {}

    @functools.cached_property
    def device(self) -> str:
        return placement.resolve(self._wanted)

    @functools.cached_property
    def shares_memory(self) -> bool:
        """Whether the device computes in the host's memory, and not in its own."""
        return not placement.has_own_memory(self.device)

    def keep_float32(self, graph: Path) -> None:
        """Have a graph that has not run yet compute in float32, whatever the others do."""
        if graph not in self._exact:
            self._exact.add(graph)
            self._open.pop(graph, None)  # It may have been opened to read its shapes.

    def open(self, graph: Path) -> ManagedSession:
        if graph not in self._open:
            precision = "fp32" if graph in self._exact else self._precision
            self._open[graph] = ManagedSession(
                graph, self.device, reuses_outputs=True, precision=precision
            )
        return self._open[graph]

    def run(self, graph: Path, x: Floats) -> Floats:
        """Run a graph and return its first output, which stays on the device until the next run."""
        return self.start(graph, x)()

    def start(self, graph: Path, x: Floats) -> Callable[[], Floats]:
        """Start a run, and return a function that waits for its output."""
        session = self.open(graph)
        for other, shape in list(self._held.items()):
            crowds = self.shares_memory and self._planned[other, shape] > _SMALL
            if shape != x.shape if other == graph else crowds:
                self._open[other].release()
                del self._held[other]
        self._planned_bytes(graph, x.shape)
        self._held[graph], spec = x.shape, session.inputs[0]
        inputs = {spec.name: placement.to_device(x.astype(spec.dtype, copy=False), self.device)}
        pending = session.start(inputs)

        def output() -> Floats:
            outputs = pending.value if pending.wait() else session.run(inputs)
            self.precisions.add(session.precision)
            return outputs[session.outputs[0].name].astype(np.float32, copy=False)

        return output

    def release(self) -> None:
        while self._held:
            self._open[self._held.popitem()[0]].release()
        trim_heap()

    @property
    def held_bytes(self) -> int:
        """The bytes of host memory that the sessions keep until the next run."""
        return sum(self._planned[key] for key in self._held.items()) if self.shares_memory else 0

    def output_channels(self, graph: Path, shape: Sequence[int]) -> int:
        """Return the number of output channels. If the graph does not state it, run it once."""
        if (stated := self.open(graph).outputs[0].shape) and isinstance(stated[1], int):
            return stated[1]
        return self.run(graph, np.zeros(shape, np.float32)).shape[1]

    def bytes_for(self, graphs: Sequence[Path], shape: Sequence[int], outputs: int) -> int:
        """Return the most host memory that running `graphs` in turn takes, with idle sessions'."""
        result = 4 * outputs * math.prod(shape[2:])
        if not self.shares_memory:
            return result
        sizes = [self._planned_bytes(graph, shape) for graph in graphs]
        idle = [self._planned[key] for key in self._held.items() if key[0] not in graphs]
        kept = sum(size for size in (*idle, *sorted(sizes)[:-1]) if size <= _SMALL)
        return max(*sizes, result) + kept

    def _planned_bytes(self, graph: Path, shape: Sequence[int]) -> int:
        key, session = (graph, tuple(shape)), self.open(graph)
        if key not in self._planned:
            planned = session.planned_bytes({session.inputs[0].name: shape})
            self._planned[key] = planned or 32 * math.prod(shape)  # a guess, if shapes are unknown
            trim_heap()
        return self._planned[key]
