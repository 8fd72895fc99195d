"""A GPU as a `Device`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Pending, host_array
from ...core.device import Buffer, Call, Capabilities, DeviceSettings, Runner, Slot
from ...core.program import SEGMENT, Program, Step, sharing
from . import launch, norms, sessions
from .gpu import Gpu, GpuArray, on_gpu
from .operators import KERNELS, WATCHING

if TYPE_CHECKING:
    import onnx_ir as ir

    from ...graph.editor import Editor

# cuDNN plans and ONNX Runtime's arena settle in these runs, before a graph is captured.
_RUNS_BEFORE_CAPTURE = 2
# A guess at what a session's cuBLAS and cuDNN handles take. benchmarks/gpu.py measures it.
_SESSION_BYTES = 64 << 20


@dataclass
class _Address:
    address: int


class _Kernel:
    def __init__(self, gpu: Gpu, launches: list[launch.Launch]) -> None:
        self._gpu, self.launches = gpu, launches
        self.description = ", ".join(dict.fromkeys(each.name for each in launches))

    def __call__(self) -> None:
        with self._gpu.active():
            launch.run(self.launches)


class _Sequence:
    def __init__(self, gpu: Gpu, calls: Sequence[Call], capture: bool) -> None:
        self._gpu = gpu
        self._calls = [part for call in calls for part in getattr(call, "launches", [call])]
        self._capture = capture and not any(getattr(call, "needs_host", False) for call in calls)
        self._runs = 0
        self._graph: Any = None

    def __call__(self) -> None:
        stream = self._gpu.stream
        with self._gpu.active():
            if self._graph is None and self._capture and self._runs == _RUNS_BEFORE_CAPTURE:
                self._capture = False
                stream.begin_capture()
                try:
                    self._queue()
                finally:
                    graph = stream.end_capture()
                self._graph = graph
            if self._graph is None:
                self._queue()
            else:
                self._graph.launch(stream)
            self._runs += 1

    def _queue(self) -> None:
        for call in self._calls:
            call()


def export(editor: Editor) -> dict[str, int]:
    from .expansions import to_runtime_operators

    to_runtime_operators(editor)
    return {"NhwcConv with transposed weights": sum(n.op_type == "NhwcConv" for n in editor.graph)}


class Cuda:
    capabilities = Capabilities(
        own_operators=True,
        float16=True,
        packed_attention=True,
        planning_always_pays=True,
        segments_a_session=8,  # Each of the others adds some 5 µs to a segment's run.
    )
    shares_memory = False  # Addresses are bound once, so inputs and outputs are copied.

    def __init__(self, gpu: Gpu, settings: DeviceSettings) -> None:
        self.name, self.variant = f"cuda:{gpu.index}", f"cuda {settings.precision}"
        self._gpu, self._settings = gpu, settings
        with gpu.active():  # Once this flag is raised, it stays so: the session leaves float16.
            self._overflow = gpu.zeros((1,), np.int32) if settings.precision == "fp16" else None

    def lower(self, editor: Editor) -> Iterable[Step | ir.Node]:
        from .lowering import lower

        return lower(editor, self._settings.precision)

    def empty(self, nbytes: int) -> GpuArray:
        """Plans of one size, such as an ensemble's, share an arena: nothing stays in it."""
        with self._gpu.active():
            if (arena := self._gpu.arenas.get(nbytes)) is None:
                self.trim()
                arena = self._gpu.arenas[nbytes] = self._gpu.empty((nbytes,), np.uint8)
            return arena

    def exclusive(self) -> AbstractContextManager[None]:
        return self._gpu.active()

    def has_room(self, nbytes: int) -> bool:
        return nbytes <= self._gpu.free_bytes()

    def trim(self) -> None:
        with self._gpu.active():
            self._gpu.release_unused()
            sessions.shrink_arena(self._gpu)

    def in_float32(self) -> Cuda:
        return type(self)(self._gpu, replace(self._settings, precision="fp32"))

    def constant(self, array: NDArray[Any]) -> GpuArray:
        with self._gpu.active():
            return self._gpu.upload(array)

    def buffer(self, array: GpuArray | None) -> Buffer:
        return _Address(0 if array is None else array.data.ptr)

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        inputs = [slots[name].array if name else None for name in step.inputs]
        attributes = step.attributes | ({"overflow": self._overflow} if step.op in WATCHING else {})
        with self._gpu.active():
            output = slots[step.outputs[0]].array
            return _Kernel(self._gpu, KERNELS[step.op](self._gpu, attributes, inputs, output))

    def kernel_bytes(self, step: Step, program: Program) -> int:
        names = step.attributes["weights"] if step.op == SEGMENT else step.inputs
        stored = sum(program.constants[name].nbytes for name in names if name in program.constants)
        return stored + _SESSION_BYTES * (step.op == SEGMENT and sharing(program, step)[0] is step)

    def segments(
        self, steps: Sequence[Step], program: Program, slots: Mapping[str, Slot]
    ) -> list[Call]:
        def create(model: str, steps: Sequence[Step]) -> Any:
            weights = {
                n: program.constants[n] for step in steps for n in step.attributes["weights"]
            }
            tf32 = self._settings.tf32 and not steps[0].attributes["exact"]
            text = program.constants[steps[0].attributes[model]].tobytes()
            # A captured graph keeps the addresses of its scratch memory, so nobody may share it.
            return sessions.create(gpu, text, weights, planned=True, own_arena=captured, tf32=tf32)

        def arrays(names: Sequence[str], prefix: str = "") -> dict[str, GpuArray]:
            return {prefix + name: slots[name].array for name in names}

        gpu, captured = self._gpu, self._settings.cuda_graph
        with gpu.active():
            if len(steps) > 1 and sessions.can_share(session := create("shared", steps)):
                inputs = arrays([name for step in steps for name in step.inputs], "in/")
                return [
                    sessions.Segment(gpu, session, inputs, arrays(s.outputs, "out/"), captured, k)
                    for k, s in enumerate(steps)
                ]
            return [
                sessions.Segment(
                    gpu, create("model", [s]), arrays(s.inputs), arrays(s.outputs), captured
                )
                for s in steps
            ]

    def runner(self, model: Path | bytes, weights: Mapping[str, NDArray[Any]]) -> Runner:
        with self._gpu.active():
            tf32 = self._settings.tf32
            session = sessions.create(self._gpu, model, weights, planned=False, tf32=tf32)

        def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
            with self._gpu.active():
                return sessions.run_unplanned(self._gpu, session, inputs)

        return run

    def sequence(self, calls: Sequence[Call]) -> Call:
        return _Sequence(self._gpu, calls, self._settings.cuda_graph)

    def accept(self, value: Any) -> Any:
        if not on_gpu(value):
            return host_array(value)
        with self._gpu.active():
            return self._gpu.borrow(value, "an array")

    def copy_in(self, slot: Slot, value: Any) -> None:
        with self._gpu.active():
            self._gpu.copy(slot.array, value)

    def copy_out(
        self, arrays: Mapping[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> Pending[dict[str, Any]]:
        gpu, stay = self._gpu, any(map(on_gpu, inputs.values()))
        results, fetched, not_finite = dict(arrays), [], self._overflow
        with gpu.active():
            for name, array in arrays.items():
                there = on_gpu(array)
                if there and not_finite is not None and array.dtype in launch.FLOAT_NAMES:
                    norms.find_not_finite(gpu, array, not_finite)()
                if name in out:
                    results[name] = out[name]
                elif there or stay:
                    results[name] = (gpu.empty if stay else np.empty)(array.shape, array.dtype)
                if on_gpu(results[name]):
                    gpu.copy(results[name], array)
                elif there:
                    fetched.append(name)
                elif name in out:
                    out[name][...] = array
            if not fetched and not_finite is None:
                return Pending(results)

            def store(*copies: NDArray[Any]) -> None:
                for name, copy in zip(fetched, copies, strict=True):
                    results[name][...] = copy

            queued = gpu.download([arrays[name] for name in fetched], store, not_finite)
        return Pending(dict(results), queued.wait, queued.is_ready)

    def hand_back(
        self, results: dict[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> dict[str, Any]:
        like = next(filter(on_gpu, inputs.values()), None)
        with self._gpu.active():
            for name, array in results.items():
                if on_gpu(array):  # Lending also orders the caller's stream after ours.
                    results[name] = out.get(name, self._gpu.lend(array, out.get(name, like)))
        return results

    def wait(self) -> None:
        self._gpu.stream.synchronize()
