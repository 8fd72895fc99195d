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
    """These say what the passes may do for a device. The defaults keep to standard operators."""

    own_operators: bool = False  # It runs the operators of our domain.
    float16: bool = False
    linear_resize: bool = False
    packed_attention: bool = False  # Keys and values may come as one tensor.
    conv_upsamples: bool = False  # A convolution can read upsampled and concatenated inputs.
    conv_activates: bool = False  # A convolution can add a residual and activate.
    grouped_transposed: bool = False  # A transposed convolution of ours may have groups.
    fast_runtime_layout: bool = False  # On some networks ONNX Runtime's own layout wins.
    planning_always_pays: bool = False  # Even for a model that none of our kernels takes part in.
    segments_a_session: int = 1  # How many segments should share a session of ONNX Runtime's.


@dataclass(frozen=True)
class DeviceSettings:
    """These are a `Session`'s settings. A device ignores those that don't concern it."""

    threads: int | None = None
    precision: str = "fp32"
    cuda_graph: bool = False
    tf32: bool = True  # Whether float32 products may round their factors to ten bits.


class Buffer(Protocol):
    address: int


@dataclass
class Slot:
    """A slot is where a tensor lies during a run. Views share their `buffer`."""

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
        """Yield an `Editor`'s graph in order: `Step`s for `kernel`, and nodes for ONNX Runtime."""

    def empty(self, nbytes: int) -> Any:
        """Allocate aligned bytes. Plans may get the same memory if they run under `exclusive`."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Return a context that each run of a plan holds, to keep others out of shared memory."""

    def has_room(self, nbytes: int) -> bool: ...

    def trim(self) -> None:
        """Give memory that is no longer used back to the system."""

    def constant(self, array: Array) -> Any:
        """Return a contiguous array with the same values on this device."""

    def buffer(self, array: Any | None) -> Buffer: ...

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        """Return a call that runs `step`.

        Looking a constant up in `slots` puts it on the device.
        """

    def kernel_bytes(self, step: Step, program: Program) -> int:
        """Return the memory that `kernel` will take beside the step's inputs and outputs."""

    def segments(
        self, steps: Sequence[Step], program: Program, slots: Mapping[str, Slot]
    ) -> list[Call]:
        """Return a call for each bound `SEGMENT`. The calls share one session of ONNX Runtime."""

    def runner(self, model: Path | bytes, weights: Mapping[str, Array]) -> Runner:
        """Open a model in ONNX Runtime, which takes any input shapes and allocates the outputs."""

    def sequence(self, calls: Sequence[Call]) -> Call:
        """Combine `calls` into one call that makes them in order."""

    def accept(self, value: Any) -> Any:
        """Return a caller's array in a form that `copy_in` takes, with a `shape` and `dtype`."""

    def copy_in(self, slot: Slot, value: Any) -> None: ...

    def copy_out(
        self, arrays: Mapping[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> Pending[dict[str, Any]]:
        """Copy results for the caller: into `out`, or to the device that `inputs` came from.

        They are checked to be finite only in mixed precision.
        """

    def in_float32(self) -> Device:
        """Return the same device without mixed precision."""

    def hand_back(
        self, results: dict[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Convert the results to the kind of array that the caller gave, such as torch's."""

    def wait(self) -> None:
        """Block until all calls made so far have finished."""


@dataclass(frozen=True)
class Backend:
    """A back end is a kind of device, as the registry in `backends` holds it."""

    name: str
    capabilities: Capabilities
    dlpack_types: tuple[int, ...]  # Of arrays in its memory. There are none for the host's.
    # Takes a device's number, or None for the first that works; only then may it return None.
    open: Callable[[int | None, DeviceSettings], Device | None]
    array_kernels: Callable[[int], ArrayKernels]
    describe: Callable[[], dict[str, Any]]  # For `voxwarp doctor`.
    # Fits an `Editor`'s graph to be stored for this back end, and counts the changes by name.
    export: Callable[[Any], Mapping[str, int]] = lambda editor: {}
