"""The CPU as a `Device`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import runtime
from ...core.arrays import Pending, host_array
from ...core.device import Buffer, Call, Capabilities, Runner, Slot
from ...core.program import SEGMENT, Array, Program, Step
from ...core.system import cpu_threads
from . import launch, native

if TYPE_CHECKING:
    import onnx_ir as ir

    from ...graph.editor import Editor

# A segment with fewer operations is done before a second thread would be awake.
_WORTH_THREADS = 300_000


@functools.cache
def _share_one_arena() -> None:
    """Register one arena in ONNX Runtime, so that segments don't each keep memory of their own.

    Only sessions that ask for it use it.
    """
    ort = runtime.onnxruntime()
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    try:
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, 1, -1, -1))
    except Exception:  # The application has registered one, which serves as well.
        return


class _Segment:
    def __init__(self, session: Any, step: Step, slots: Mapping[str, Slot]) -> None:
        self._session, self._binding = session, session.io_binding()
        self._moving = []
        sides = (self._binding.bind_input, step.inputs), (self._binding.bind_output, step.outputs)
        for bind, names in sides:
            for name in names:
                slot = slots[name]
                point = functools.partial(bind, name, "cpu", 0, slot.dtype, list(slot.shape))
                if slot.array is None:
                    self._moving.append((point, slot.buffer))
                else:
                    point(slot.buffer.address)

    def __call__(self) -> None:
        with runtime.failures():
            for point, buffer in self._moving:
                point(buffer.address)
            self._session.run_with_iobinding(self._binding)


class Cpu:
    name = "cpu"
    capabilities = Capabilities(
        own_operators=True,
        linear_resize=True,
        conv_upsamples=True,
        conv_activates=True,
        grouped_transposed=True,
        fast_runtime_layout=True,
    )
    shares_memory = True

    def __init__(self, threads: int | None = None, precision: str = "fp32") -> None:
        self._threads, self._sixteen_bits = threads, precision == "fp16"
        self._kernels = kernels = native.kernels()
        self.variant = native.instruction_set()
        if self._sixteen_bits:
            self.variant += f" fp16 {kernels.INTEGER_SPEED}"

    def lower(self, editor: Editor) -> Iterable[Step | ir.Node]:
        from .conv.layer import Machine, Products
        from .lowering import lower

        kernels = self._kernels
        machine = Machine(
            kernels.LANES,
            kernels.REGISTERS,
            sixteen_bits=self._sixteen_bits,
            pairs=Products.FUSED_PAIRS if kernels.HAS_VNNI else Products.PAIRS,
            integer_speed=kernels.INTEGER_SPEED,
        )
        return lower(editor, machine)

    def empty(self, nbytes: int) -> Array:
        if nbytes >= sys.maxsize // 2:
            raise MemoryError
        memory = np.empty(nbytes + 64, np.uint8)
        return memory[-memory.__array_interface__["data"][0] % 64 :][:nbytes]

    def exclusive(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def has_room(self, nbytes: int) -> bool:
        return True

    def trim(self) -> None:
        pass

    def in_float32(self) -> Cpu:
        return Cpu(self._threads)

    def constant(self, array: Array) -> Array:
        return np.require(array, requirements=["C", "A"])

    def buffer(self, array: Array | None) -> Buffer:
        return self._kernels.Buffer(0 if array is None else array.__array_interface__["data"][0])

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        return launch.Kernel(self._kernels, self._threads or 0, step, slots)

    def kernel_bytes(self, step: Step, program: Program) -> int:
        names = step.attributes["weights"] if step.op == SEGMENT else step.inputs
        stored = sum(program.constants[name].nbytes for name in names if name in program.constants)
        return step.attributes.get("packed_bytes", stored)

    def segments(
        self, steps: Sequence[Step], program: Program, slots: Mapping[str, Slot]
    ) -> list[Call]:
        (step,) = steps
        model = program.constants[step.attributes["model"]].tobytes()
        weights = {name: program.constants[name] for name in step.attributes["weights"]}
        threads = self._threads if step.attributes["work"] >= _WORTH_THREADS else 1
        with runtime.failures():
            return [_Segment(self._session(model, weights, threads, shared=True), step, slots)]

    def runner(self, model: Path | bytes, weights: Mapping[str, Array]) -> Runner:
        with runtime.failures():
            session = self._session(model, weights, self._threads, shared=False)
        names = [output.name for output in session.get_outputs()]

        def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
            with runtime.failures():
                results = session.run(names, dict(inputs))
            return dict(zip(names, results, strict=True))

        return run

    def _session(
        self, model: Path | bytes, weights: Mapping[str, Array], threads: int | None, shared: bool
    ) -> Any:
        weights = {name: self.constant(array) for name, array in weights.items()}
        options, alive = runtime.session_options(threads or cpu_threads(), weights)
        if shared:
            _share_one_arena()
            options.add_session_config_entry("session.use_env_allocators", "1")
        session = runtime.onnxruntime().InferenceSession(
            model if isinstance(model, bytes) else os.fspath(model),
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=0,
        )
        session.weights = alive
        return session

    def sequence(self, calls: Sequence[Call]) -> Call:
        merged: list[Call] = []
        for ours, run in itertools.groupby(calls, lambda call: isinstance(call, launch.Kernel)):
            group: list[Any] = list(run)
            if ours:
                group = [self._kernels.Sequence([k.native for k in group], self._threads or 0)]
            merged += group

        def call_all() -> None:
            for call in merged:
                call()

        return call_all

    def accept(self, value: Any) -> Array:
        return host_array(value)

    def copy_in(self, slot: Slot, value: Array) -> None:
        slot.array[...] = value

    def copy_out(
        self, arrays: Mapping[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> Pending[dict[str, Any]]:
        for name in arrays.keys() & out.keys():
            out[name][...] = arrays[name]
        return Pending({name: out[name] if name in out else a.copy() for name, a in arrays.items()})

    def hand_back(
        self, results: dict[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> dict[str, Any]:
        return results

    def wait(self) -> None:
        pass
