"""What a device supplies to the planner: memory, kernels, and ONNX Runtime sessions on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..operators.schema import Array
from .program import Program, Step

if TYPE_CHECKING:
    import onnx_ir as ir

    from ..graph.editor import Editor

Call = Callable[[], None]
Runner = Callable[[Mapping[str, Any]], dict[str, Any]]


PRECISIONS = ("fp32", "fp16")


class Overflow(Exception):
    """A result in mixed precision is not finite. `device` is the same one, in float32."""

    def __init__(self, device: Device) -> None:
        self.device = device


class Buffer(Protocol):
    address: int


@dataclass
class Slot:
    """Where a tensor lies during a run. Views share their `buffer`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    buffer: Buffer
    array: Any  # The device's array; None where the buffer is pointed at a new one for each run.


class Device(Protocol):
    name: str  # "cpu" or "cuda:0".
    kind: str  # "cpu" or "cuda". Chooses the passes.
    variant: str  # All else that compiling depends on. Programs are cached by it.
    shares_memory: bool  # Whether it can work directly on the caller's arrays.

    def lower(self, editor: Editor) -> Iterable[Step | ir.Node]:
        """The optimised graph in order, as steps for `kernel` and nodes for ONNX Runtime."""

    def empty(self, nbytes: int) -> Any:
        """An aligned array of bytes."""

    def constant(self, array: Array) -> Any:
        """The array on this device, contiguous."""

    def buffer(self, array: Any | None) -> Buffer: ...

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        """A call that runs `step`. `slots` puts a constant on the device when it is looked up."""

    def kernel_bytes(self, step: Step, program: Program) -> int:
        """The memory that `kernel` will take beside the step's inputs and outputs."""

    def segment(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        """A call that runs a bound `SEGMENT` in ONNX Runtime."""

    def runner(self, model: Path | bytes, weights: Mapping[str, Array]) -> Runner:
        """A model in ONNX Runtime, which allocates its outputs. Any input shapes."""

    def sequence(self, calls: Sequence[Call]) -> Call:
        """One call that makes all of `calls`."""

    def accept(self, value: Any) -> Any:
        """A caller's array as one with NumPy's `shape` and `dtype` that `copy_in` can take."""

    def copy_in(self, slot: Slot, value: Any) -> None: ...

    def copy_out(self, array: Any, inputs: Mapping[str, Any], out: Any | None) -> Any:
        """A finished copy for the caller, in `out` or where the caller's `inputs` came from.

        May raise `Overflow`.
        """

    def wait(self) -> None:
        """Until all calls made so far have finished."""
