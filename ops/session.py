"""Runs any ONNX model: our kernels where they are faster, ONNX Runtime for the rest."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from .._common.errors import DeviceError, DeviceMemoryError, ModelError, VoxwarpError
from .backends import HOST, home_of, open_device
from .compile.source import ModelSource, Shapes
from .core.arrays import Pending
from .core.device import Device, DeviceSettings, Runner
from .core.program import Program, Step, TensorSpec
from .core.runtime import RuntimeFailure
from .execute import checks
from .execute.explanation import Explanation, StepTime, describe
from .execute.plan import Plan, planned_bytes

if TYPE_CHECKING:
    import onnx

# Plans for other shapes than the current one are kept up to these limits.
_SPARE_PLANS = 7
_SPARE_BYTES = 1 << 29
_ARENA_GROWTH = 2  # ONNX Runtime's arena doubles when it is full

_log = logging.getLogger("voxwarp")
_OPEN: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()


class Session:
    """A session holds a model that is ready to run. Threads may share it; their runs take turns.

    `model` is a path or an `onnx.ModelProto`. What is compiled from a path is cached on disk.
    `device` is "cpu", "cuda", "cuda:N" or "auto". With `optimize=False` ONNX Runtime runs the
    graph as it is. `threads` defaults to the cores that the process may use.

    With `precision="fp16"`, the CPU uses 16-bit products and tensors where they are faster, scaled
    so that they can't overflow. CUDA computes in mixed precision; if a result is then not finite,
    the session warns and goes over to float32. `cuda_graph` replays each run as one CUDA graph.

    The first run with a set of input shapes plans and binds all buffers; later ones only compute.
    """

    _reuses_outputs, _tf32 = False, True

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        device: str = "cpu",
        *,
        optimize: bool = True,
        threads: int | None = None,
        precision: str = "fp32",
        cuda_graph: bool = False,
    ) -> None:
        self._device = open_device(
            device, DeviceSettings(threads, precision, cuda_graph, self._tf32)
        )
        self._source = model if isinstance(model, ModelSource) else ModelSource(model)
        self._optimize = optimize
        self._lock = threading.Lock()
        self._programs: dict[Shapes, Program | None] = {}
        self._plans: dict[Shapes, tuple[Plan, int]] = {}
        self._plain: Runner | None = None
        _OPEN[id(self)] = self
        signature = self._source.signature
        shapes = checks.fixed_shapes(self.inputs)
        # On a GPU, binding the buffers once or halving the precision pays for any model.
        pays = self._device.capabilities.planning_always_pays
        pays &= shapes is not None or precision != "fp32"
        pays &= all(spec.dtype != object for spec in (*self.inputs, *self.outputs))
        self._compiles = signature.optimized or (
            optimize and (signature.has_fast_operators or pays)
        )
        with self._failures():
            if not self._compiles or (shapes is not None and self._program(shapes) is None):
                self._plain_runner()

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def precision(self) -> str:
        """This is "fp16" if a plan of the session uses 16-bit numbers, and otherwise "fp32"."""
        programs = filter(None, list(self._programs.values()))
        return "fp16" if any(program.has_sixteen_bits for program in programs) else "fp32"

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._source.signature.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._source.signature.outputs

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return all outputs by name, for the caller to keep. Those in `out` are written there.

        They are on the GPU, as CuPy arrays or torch tensors, if an input is.
        """
        return self._run(inputs, out or {}, None)

    def explain(self, inputs: Mapping[str, Any]) -> Explanation:
        """Return the plan for these inputs, with each step's time in a warm run. It prints well."""
        self.run(inputs)
        times: list[StepTime] = []
        self._run(inputs, {}, times)
        return Explanation(tuple(times))

    def release(self) -> None:
        """Free the buffers and prepared weights. The next run sets them up again."""
        with self._lock:
            self._plans.clear()
            self._plain = None
            self._device.trim()

    def _run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any], times: list[StepTime] | None
    ) -> dict[str, Any]:
        pending = self._start(inputs, out, times)
        return pending.value if pending.wait() else self._run(inputs, out, times)

    def _start(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any], times: list[StepTime] | None
    ) -> Pending[dict[str, Any]]:
        arrays = checks.inputs(self._source, inputs, self._device)
        targets = {
            n: a if home_of(a)[0] is HOST else self._device.accept(a) for n, a in out.items()
        }
        with self._lock, self._failures():
            device, pending = self._device, None
            with contextlib.suppress(DeviceMemoryError):
                pending = self._compute(arrays, targets, times)
            if pending is None:
                self._make_room()
                pending = self._compute(arrays, targets, times)
        results, wait = device.hand_back(pending.value, inputs, out), pending.wait
        return Pending(results, lambda: wait() or self._leave_float16(device), pending.is_ready)

    def _leave_float16(self, device: Device) -> Literal[False]:
        with self._lock:
            if self._device is device:  # Not if another run has found it out first.
                name = self._source.name
                _log.warning("%s gave NaN or infinite values in float16; going on in float32", name)
                self._device = device.in_float32()
                self._programs.clear()
                self._plans.clear()
        return False

    def _make_room(self) -> None:
        """Free the plans of all idle sessions on the device, which then take turns with it."""
        self._plans.clear()
        for other in filter(None, (reference() for reference in _OPEN.valuerefs())):
            if other.device == self.device and other._lock.acquire(blocking=False):
                other._plans.clear()
                other._plain = None
                other._lock.release()
        self._device.trim()

    def _compute(
        self, arrays: Mapping[str, Any], out: Mapping[str, Any], times: list[StepTime] | None
    ) -> Pending[dict[str, Any]]:
        if self._compiles and len(arrays) == len(self.inputs):
            shapes = tuple(tuple(arrays[spec.name].shape) for spec in self.inputs)
            if (program := self._program(shapes)) is not None:
                checks.outputs(self._source, out, program.tensors, arrays)
                steps: list[tuple[Step, str, float]] | None = None if times is None else []
                try:
                    plan = self._plan(shapes, program)
                    with self._device.exclusive():
                        results = plan.run(arrays, out, steps)
                except RuntimeFailure as failure:
                    if self._source.signature.optimized:
                        raise
                    # If this works, ONNX's shape rules and ONNX Runtime disagree on the model.
                    results = self._run_plain(arrays, out, times)
                    self._give_up(shapes, failure)
                    return results
                if times is not None:
                    times += [describe(program, *step) for step in steps or ()]
                return results
        return self._run_plain(arrays, out, times)

    def _give_up(self, shapes: Shapes, cause: Exception) -> None:
        """Leave a model that we fail on to ONNX Runtime, which runs it or says what is wrong."""
        name = self._source.name
        if self._source.signature.optimized:
            raise ModelError(f"{name}: can't be run: {cause}") from cause
        self._plain_runner()
        warnings.warn(f"{name} runs unoptimised: {cause!r}", RuntimeWarning, stacklevel=2)
        self._programs[shapes] = None
        self._plans.pop(shapes, None)

    def _run_plain(
        self, arrays: Mapping[str, Any], out: Mapping[str, Any], times: list[StepTime] | None
    ) -> Pending[dict[str, Any]]:
        runner, start = self._plain_runner(), time.perf_counter()
        results = runner(arrays)
        if times is not None:
            times.append(
                StepTime("OnnxRuntime", "the whole model", (), time.perf_counter() - start)
            )
        checks.outputs(self._source, out, results, arrays)
        copies = self._device.copy_out({name: results[name] for name in out}, arrays, out)
        return replace(copies, value=results | copies.value)

    def _plain_runner(self) -> Runner:
        if self._plain is None:
            self._plain = self._source.runner(self._device)
        return self._plain

    def _program(self, shapes: Shapes) -> Program | None:
        if not self._compiles:
            return None
        if shapes not in self._programs:
            for unused in [key for key in self._programs if key not in self._plans][:-1]:
                del self._programs[unused]
            try:
                program = self._source.compile(shapes, self._device, self._optimize)
            except (VoxwarpError, MemoryError):
                raise
            except Exception as error:
                self._give_up(shapes, error)
            else:
                self._programs[shapes] = program
        return self._programs[shapes]

    def _plan(self, shapes: Shapes, program: Program) -> Plan:
        entry = self._plans.pop(shapes, None)
        if entry is None:
            while (
                len(self._plans) > _SPARE_PLANS
                or sum(size for _, size in self._plans.values()) > _SPARE_BYTES
            ):
                del self._plans[next(iter(self._plans))]
            how = program, self._device, self._reuses_outputs
            if not self._device.has_room(size := planned_bytes(*how)):
                self._make_room()
            entry = Plan(*how), size
        self._plans[shapes] = entry
        return entry[0]

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except RuntimeFailure as failure:
            raise ModelError(f"{self._source.name}: ONNX Runtime: {failure}") from failure
        except MemoryError as error:
            raise DeviceError(f"{self._source.name}: out of memory on {self.device}") from error


class ManagedSession(Session):
    """The runners use this session, since they budget their memory. It is not public.

    With `reuses_outputs`, outputs on the host lie in the plan and last only until the next run.
    Without `tf32`, a GPU keeps all digits in float32 products and convolutions.
    """

    def __init__(
        self,
        model: Any,
        device: str,
        *,
        reuses_outputs: bool = False,
        tf32: bool = True,
        **options: Any,
    ) -> None:
        self._reuses_outputs, self._tf32 = reuses_outputs, tf32
        super().__init__(model, device, **options)

    def start(self, inputs: Mapping[str, Any]) -> Pending[dict[str, Any]]:
        """Queue a run. If `wait` then returns False, float16 overflowed: `run` it again."""
        return self._start(inputs, {}, None)

    @property
    def external_files(self) -> tuple[str, ...]:
        """List the files that hold the model's weights, relative to its folder."""
        return self._source.signature.external_files

    def uses_our_kernels(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Compile for these shapes, and tell whether ONNX Runtime is left less than the whole."""
        with self._lock, self._failures():
            return self._program(tuple(tuple(shapes[s.name]) for s in self.inputs)) is not None

    def planned_bytes(self, shapes: Mapping[str, Sequence[int]]) -> int:
        """Estimate the memory of a run with these shapes, as far as the inner shapes are known."""
        key = tuple(tuple(shapes[spec.name]) for spec in self.inputs)
        with self._lock, self._failures():
            if (program := self._program(key)) is not None:
                own = planned_bytes(program, self._device, self._reuses_outputs)
                return own + _ARENA_GROWTH * program.runtime_bytes
            with contextlib.suppress(Exception):  # A run will say what is wrong with the model.
                plain = self._source.program(key, self._device, self._compiles)
                return _ARENA_GROWTH * plain.runtime_bytes
            return 0

    def prepare(self) -> None:
        """Plan and bind a model with fixed shapes now, as its first run would otherwise do."""
        if (shapes := checks.fixed_shapes(self.inputs)) is not None:
            with self._lock, self._failures():
                if (program := self._program(shapes)) is not None:
                    self._plan(shapes, program)
