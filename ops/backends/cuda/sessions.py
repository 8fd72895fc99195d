"""ONNX Runtime's CUDA sessions, on our stream and never silently on the CPU."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import DeviceError
from ...core import runtime
from ...core.system import cpu_threads
from .gpu import INSTALL_HINT, Gpu, GpuArray

PROVIDER = "CUDAExecutionProvider"
SHRINK = "memory.enable_memory_arena_shrinkage"
_OUT_OF_MEMORY = re.compile(
    "out of memory|failed to allocate|alloc(ation)?[ _]failed|available memory", re.IGNORECASE
)
# Some operators upload small tables, whose pinned memory only a synchronising run gives back.
_RUNS_BETWEEN_DRAINS = 1000
# y = Neg(Conv(x, x)), serialised, because importing onnx takes longer than the trial.
_TRIAL_MODEL = bytes.fromhex(
    "08093a5f0a110a01780a01781201632204436f6e763a000a0d0a016312017922034e65673a001201675a1b0a01"
    "7812160a14080112100a0208010a0208010a0208010a020801621b0a017912160a14080112100a0208010a0208"
    "010a0208010a02080142040a001014"
)
_log = logging.getLogger("voxwarp")


@contextlib.contextmanager
def failures(gpu: Gpu) -> Iterator[None]:
    try:
        with runtime.failures():
            yield
    except runtime.RuntimeFailure as failure:
        if _OUT_OF_MEMORY.search(str(failure.__cause__)):
            raise gpu.out_of_memory() from failure
        raise


@functools.cache
def _prepare_runtime(index: int) -> str:
    """Loads the pip-installed CUDA libraries and shares one arena. Returns what went wrong."""
    ort = runtime.onnxruntime()
    if PROVIDER not in ort.get_available_providers():
        raise DeviceError(
            "this ONNX Runtime is the CPU build; uninstall onnxruntime and onnxruntime-gpu, "
            f"then {INSTALL_HINT}"
        )
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cuda", arena, index, ort.OrtMemType.DEFAULT)
    # It fails if the application has registered one, which serves as well, or if the provider
    # does not load, which the first session finds out.
    with contextlib.suppress(Exception):
        same_as_requested = ort.OrtArenaCfg(0, 1, -1, -1)
        ort.create_and_register_allocator_v2(PROVIDER, memory, {}, same_as_requested)
    return " ".join(re.findall(r"Failed to load \S+ (.*)", printed.getvalue())[:1])


def create(
    gpu: Gpu,
    model: Path | bytes,
    weights: Mapping[str, NDArray[Any]],
    *,
    planned: bool,
    own_arena: bool = False,
    tf32: bool = True,
) -> Any:
    """`planned` is for a segment of a plan, whose layout and shapes are settled."""
    complaint = _prepare_runtime(gpu.index)
    weights = {name: np.require(array, requirements=["C", "A"]) for name, array in weights.items()}
    options, alive = runtime.session_options(1 if planned else cpu_threads(), weights)
    options.enable_mem_pattern = False  # or the second run would allocate again
    options.add_session_config_entry("session.use_env_allocators", str(int(not own_arena)))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Weights then get memory of their own, which goes back with the session.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    provider = {
        "user_compute_stream": str(gpu.stream.ptr),
        "arena_extend_strategy": "kSameAsRequested",
        # Cancels the Transposes that we put around pooling and transposed convolution.
        "prefer_nhwc": int(planned),
        "use_tf32": int(tf32),
    }
    if gpu.index:  # Naming a device makes each session warn of a plugin that it does not need.
        provider["device_id"] = gpu.index
        runtime.onnxruntime().set_default_logger_severity(3)
    with failures(gpu):
        session = runtime.onnxruntime().InferenceSession(
            model if isinstance(model, bytes) else os.fspath(model),
            options,
            providers=[(PROVIDER, provider)],
            enable_fallback=0,
        )
    if PROVIDER not in session.get_providers():
        cause = f" ({complaint})" if complaint else ""
        raise DeviceError(f"ONNX Runtime's CUDA libraries don't load{cause}; {INSTALL_HINT}")
    session.weights = alive
    return session


def host_operators(session: Any) -> list[str]:
    """The operators that ONNX Runtime has placed on the CPU."""
    parts = session.get_provider_graph_assignment_info()
    return sorted({n.op_type for p in parts if p.ep_name != PROVIDER for n in p.get_nodes()})


def can_share(session: Any) -> bool:
    """Whether merged segments run wholly on the GPU. Otherwise each needs a session of its own."""
    return not host_operators(session) and not _reads_on_host(session)


def _reads_on_host(session: Any) -> bool:
    places = zip(session.get_inputs(), session.get_input_memory_infos(), strict=True)
    return any(where.name != "Cuda" and not v.name.startswith("run/") for v, where in places)


@functools.cache
def trial(gpu: Gpu) -> Segment:
    """A convolution of one number."""
    x, y = gpu.zeros((1, 1, 1, 1)), gpu.zeros((1, 1, 1, 1))
    return Segment(gpu, create(gpu, _TRIAL_MODEL, {}, planned=False), {"x": x}, {"y": y})


def shrink_arena(gpu: Gpu) -> None:
    """The arena that all sessions share gives memory back only at the end of a run that asks."""
    options = _run_options.__wrapped__(True)
    options.add_run_config_entry(SHRINK, f"gpu:{gpu.index}")
    trial(gpu).run(options)


def _bind(bind: Any, gpu: Gpu, arrays: Mapping[str, GpuArray]) -> None:
    for name, array in arrays.items():
        bind(name, "cuda", gpu.index, array.dtype, array.shape, array.data.ptr)


@functools.cache
def _run_options(synchronise: bool) -> Any:
    options = runtime.onnxruntime().RunOptions()
    options.log_severity_level = 4  # A failure is raised; it need not be printed too.
    options.add_run_config_entry(
        "disable_synchronize_execution_providers", str(int(not synchronise))
    )
    return options


class Segment:
    """A session with its buffers bound once. A call only queues kernels on our stream."""

    def __init__(
        self,
        gpu: Gpu,
        session: Any,
        inputs: Mapping[str, GpuArray],
        outputs: Mapping[str, GpuArray],
        captured: bool = False,
        branch: int | None = None,
    ) -> None:
        """`captured` says that a CUDA graph will go on using what a run has uploaded from.
        `branch` is the one to run of a model of merged segments."""
        self._drains, self._runs = not captured, 0
        self._gpu, self._session, self._binding = gpu, session, session.io_binding()
        self._inputs, self._outputs = inputs, outputs  # ONNX Runtime holds only their addresses.
        on_host = host_operators(session)
        if on_host:
            _log.warning("ONNX Runtime runs %s on the CPU, which is slow", ", ".join(on_host))
        # An input that is read on the host is copied there when it is bound, not when it is used.
        self.needs_host = bool(on_host) or _reads_on_host(session)
        with failures(gpu):
            _bind(self._binding.bind_input, gpu, inputs)
            _bind(self._binding.bind_output, gpu, outputs)
            if branch is not None:
                self._choose(branch)

    def _choose(self, branch: int) -> None:
        self._switches = np.array(False), np.array(True)
        for value in self._session.get_inputs():
            kind, _, rest = value.name.partition("/")
            if kind == "run":
                self._binding.bind_cpu_input(value.name, self._switches[int(rest) == branch])
            elif kind == "nothing":  # At the address of an empty result, so that nothing is copied.
                place = "cuda", self._gpu.index, np.dtype(rest), [0], 0
                self._binding.bind_input(value.name, *place)

    def __call__(self) -> None:
        self._runs += 1
        drain = self._drains and self._runs % _RUNS_BETWEEN_DRAINS == 0
        self.run(_run_options(self.needs_host or drain))

    def run(self, options: Any) -> None:
        with failures(self._gpu):
            if self.needs_host:
                self._gpu.stream.synchronize()
                _bind(self._binding.bind_input, self._gpu, self._inputs)
            self._session.run_with_iobinding(self._binding, options)


def run_unplanned(gpu: Gpu, session: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """For outputs of unknown shape. They are CuPy arrays if any input is one."""
    names = [output.name for output in session.get_outputs()]
    on_gpu = {n: gpu.contiguous(a) for n, a in inputs.items() if isinstance(a, gpu.cupy.ndarray)}
    with failures(gpu):
        if not on_gpu:
            return dict(zip(names, session.run(names, dict(inputs)), strict=True))
        gpu.stream.synchronize()
        binding = session.io_binding()
        _bind(binding.bind_input, gpu, on_gpu)
        for name in inputs.keys() - on_gpu.keys():
            binding.bind_cpu_input(name, np.require(inputs[name], requirements="C"))
        for name in names:
            binding.bind_output(name, "cuda", gpu.index)
        session.run_with_iobinding(binding)
        values = binding.get_outputs()
    results = {}
    for name, value in zip(names, values, strict=True):
        kind = value.data_type().removeprefix("tensor(").removesuffix(")")
        results[name] = array = gpu.empty(value.shape(), "float32" if kind == "float" else kind)
        gpu.copy_from_address(array, value.data_ptr())
    gpu.stream.synchronize()  # before ONNX Runtime takes its memory back
    return results
