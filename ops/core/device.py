"""What a back end supplies. No other layer knows a device by its name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .arrays import ArrayKernels, Pending
from .program import Array, Program, Step

Call = Callable[[], None]
Runner = Callable[[Mapping[str, Any]], dict[str, Any]]

PRECISIONS = ("fp32", "fp16")


@dataclass(frozen=True)
class Capabilities:
    """What the passes may do for a device. With the defaults they keep to standard operators."""

    own_operators: bool = False  # It runs the operators of our domain.
    float16: bool = False
    linear_resize: bool = False
    packed_attention: bool = False  # Keys and values may come as one tensor.
    conv_upsamples: bool = False  # A convolution can read upsampled and concatenated inputs.
    conv_activates: bool = False  # A convolution can add a residual and activate.
    fast_runtime_layout: bool = False  # On some networks ONNX Runtime's own layout wins.
    planning_always_pays: bool = False  # Even for a model that none of our kernels takes part in.
    segments_a_session: int = 1  # How many segments should share a session of ONNX Runtime's.


@dataclass(frozen=True)
class DeviceSettings:
    """As `Session` takes them. A device ignores those that don't concern it."""

    threads: int | None = None
    precision: str = "fp32"
    cuda_graph: bool = False
    tf32: bool = True  # Whether float32 products may round their factors to ten bits.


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
    capabilities: Capabilities
    variant: str  # All else that compiling depends on. Programs are cached by it.
    shares_memory: bool  # Whether it can work directly on the caller's arrays.

    def lower(self, editor: Any) -> Iterable[Any]:
        """An `Editor`'s graph in order, as `Step`s for `kernel` and nodes for ONNX Runtime."""

    def empty(self, nbytes: int) -> Any:
        """An aligned array of bytes. Plans may be given the same one if they run `exclusive`ly."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Around each run of a plan."""

    def has_room(self, nbytes: int) -> bool: ...

    def trim(self) -> None:
        """Gives memory that is no longer used back to the system."""

    def constant(self, array: Array) -> Any:
        """The array on this device, contiguous."""

    def buffer(self, array: Any | None) -> Buffer: ...

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        """A call that runs `step`. `slots` puts a constant on the device when it is looked up."""

    def kernel_bytes(self, step: Step, program: Program) -> int:
        """The memory that `kernel` will take beside the step's inputs and outputs."""

    def segments(
        self, steps: Sequence[Step], program: Program, slots: Mapping[str, Slot]
    ) -> list[Call]:
        """A call for each bound `SEGMENT`, which runs it in ONNX Runtime. They share a session."""

    def runner(self, model: Path | bytes, weights: Mapping[str, Array]) -> Runner:
        """A model in ONNX Runtime, which allocates its outputs. Any input shapes."""

    def sequence(self, calls: Sequence[Call]) -> Call:
        """One call that makes all of `calls`."""

    def accept(self, value: Any) -> Any:
        """A caller's array as one with NumPy's `shape` and `dtype` that `copy_in` can take."""

    def copy_in(self, slot: Slot, value: Any) -> None: ...

    def copy_out(
        self, arrays: Mapping[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> Pending[dict[str, Any]]:
        """Copies for the caller, in `out` or where the caller's `inputs` came from.

        They are checked to be finite only in mixed precision.
        """

    def in_float32(self) -> Device:
        """The same device without mixed precision."""

    def hand_back(
        self, results: dict[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The results as the kind of array that the caller gave, such as torch's."""

    def wait(self) -> None:
        """Until all calls made so far have finished."""


@dataclass(frozen=True)
class Backend:
    """A kind of device, as the registry in `backends` holds it."""

    name: str
    capabilities: Capabilities
    dlpack_types: tuple[int, ...]  # Of arrays in its memory. There are none for the host's.
    # Takes a device's number, or None for the first that works; only then may it return None.
    open: Callable[[int | None, DeviceSettings], Device | None]
    array_kernels: Callable[[int], ArrayKernels]
    describe: Callable[[], dict[str, Any]]  # For `voxwarp doctor`.
    # Fits an `Editor`'s graph to be stored for this back end, and counts the changes by name.
    export: Callable[[Any], Mapping[str, int]] = lambda editor: {}
