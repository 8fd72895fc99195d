"""A GPU as a `Device`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import host_array
from ...core.device import Buffer, Call, Capabilities, DeviceSettings, Overflow, Runner, Slot
from ...core.program import SEGMENT, Program, Step
from . import launch, norms, sessions
from .gpu import Gpu, GpuArray, on_gpu
from .operators import KERNELS

if TYPE_CHECKING:
    import onnx_ir as ir

    from ...graph.editor import Editor

# cuDNN plans and ONNX Runtime's arena settle in these runs, before a graph is captured.
_RUNS_BEFORE_CAPTURE = 2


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
    from .lowering import to_runtime_operators

    to_runtime_operators(editor)
    return {"NhwcConv with transposed weights": sum(n.op_type == "NhwcConv" for n in editor.graph)}


class Cuda:
    capabilities = Capabilities(
        own_operators=True, float16=True, packed_attention=True, planning_always_pays=True
    )
    shares_memory = False  # Addresses are bound once, so inputs and outputs are copied.

    def __init__(self, gpu: Gpu, settings: DeviceSettings) -> None:
        self.name, self.variant = f"cuda:{gpu.index}", f"cuda {settings.precision}"
        self._gpu, self._settings = gpu, settings

    def lower(self, editor: Editor) -> Iterable[Step | ir.Node]:
        from .lowering import lower

        return lower(editor, self._settings.precision)

    def empty(self, nbytes: int) -> GpuArray:
        with self._gpu.active():
            self._gpu.release_unused()
            return self._gpu.empty((nbytes,), np.uint8)

    def constant(self, array: NDArray[Any]) -> GpuArray:
        with self._gpu.active():
            return self._gpu.upload(array)

    def buffer(self, array: GpuArray | None) -> Buffer:
        return _Address(0 if array is None else array.data.ptr)

    def kernel(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        inputs = [slots[name].array if name else None for name in step.inputs]
        with self._gpu.active():
            output = slots[step.outputs[0]].array
            return _Kernel(self._gpu, KERNELS[step.op](self._gpu, step.attributes, inputs, output))

    def kernel_bytes(self, step: Step, program: Program) -> int:
        names = step.attributes["weights"] if step.op == SEGMENT else step.inputs
        return sum(program.constants[name].nbytes for name in names if name in program.constants)

    def segment(self, step: Step, program: Program, slots: Mapping[str, Slot]) -> Call:
        model = program.constants[step.attributes["model"]].tobytes()
        weights = {name: program.constants[name] for name in step.attributes["weights"]}
        inputs, outputs = ({n: slots[n].array for n in ns} for ns in (step.inputs, step.outputs))
        with self._gpu.active():
            # A captured graph keeps the addresses of its scratch memory, so nobody may share it.
            session = sessions.create(
                self._gpu, model, weights, planned=True, own_arena=self._settings.cuda_graph
            )
            return sessions.Segment(self._gpu, session, inputs, outputs, self._settings.cuda_graph)

    def runner(self, model: Path | bytes, weights: Mapping[str, NDArray[Any]]) -> Runner:
        with self._gpu.active():
            session = sessions.create(self._gpu, model, weights, planned=False)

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

    def copy_out(self, array: Any, inputs: Mapping[str, Any], out: Any | None) -> Any:
        gpu = self._gpu
        with gpu.active():
            if isinstance(array, gpu.cupy.ndarray):
                if self._settings.precision != "fp32" and array.dtype in launch.FLOAT_NAMES:
                    self._check_finite(array)
                if not any(map(on_gpu, inputs.values() if out is None else [out])):
                    array = array.get()
                    if out is None:
                        return array
            if isinstance(out, np.ndarray):
                out[...] = array
                return out
            result = gpu.empty(array.shape, array.dtype) if out is None else out
            gpu.copy(result, array)
            return result

    def _check_finite(self, array: GpuArray) -> None:
        found = self._gpu.zeros((1,), np.int32)
        norms.find_not_finite(self._gpu, array, found)()
        if found.get()[0]:
            raise Overflow(Cuda(self._gpu, replace(self._settings, precision="fp32")))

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
