"""One GPU, through CuPy: its stream, its memory and its compiled kernels."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...._common.cache import cache_dir
from ...._common.errors import DeviceError, DeviceMemoryError, InputError
from ...core.arrays import Pending
from . import sources

GpuArray = Any
"""A CuPy array."""

INSTALL_HINT = "install voxwarp with its [cuda] extra"
DLPACK_TYPES = (2, 13)  # Device memory and managed memory.
_PINNED_BYTES = 1 << 26  # A larger copy is waited for, since CuPy keeps the memory that it pinned.


def on_gpu(array: Any) -> bool:
    where = getattr(array, "__dlpack_device__", None)
    return callable(where) and where()[0] in DLPACK_TYPES


def import_cupy() -> Any:
    """The only import of CuPy, and so the place where the tests put their stand-in."""
    with contextlib.suppress(OSError):  # Beside a read-only cache, CuPy keeps its own folder.
        (kernels := cache_dir() / "cuda").mkdir(parents=True, exist_ok=True)
        if os.access(kernels, os.W_OK):
            os.environ.setdefault("CUPY_CACHE_DIR", str(kernels))
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            raise DeviceError(f"CuPy is not installed; {INSTALL_HINT}") from error
        cause = str(error.__cause__ or error).strip().splitlines()[-1]
        raise DeviceError(f"CuPy does not load ({cause}); {INSTALL_HINT}") from error
    return cupy


@functools.cache
def open_gpu(index: int) -> Gpu:
    """All work on a GPU shares one stream, which lives as long as the process."""
    return Gpu(import_cupy(), index)


class Gpu:
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy = cupy
        self.index = index
        self._lock = threading.RLock()
        self._functions: dict[str, Any] = {}
        self._in_flight: deque[tuple[Any, Any]] = deque()  # Events, and pinned memory until then.
        self.arenas: WeakValueDictionary[int, GpuArray] = WeakValueDictionary()  # By size.
        with cupy.cuda.Device(index):
            # A blocking stream: the driver itself orders it with the default stream, on which
            # CuPy and torch work unless told otherwise.
            self.stream = cupy.cuda.Stream(non_blocking=False)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Work in this block goes to our stream, in order with the caller's, without a wait."""
        with self._lock, self.cupy.cuda.Device(self.index):
            outer = self.cupy.cuda.get_current_stream()
            ordered = outer.ptr in (0, self.stream.ptr)
            if not ordered:
                self.stream.wait_event(outer.record())
            try:
                with self.stream:
                    yield
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                raise self.out_of_memory() from error
            finally:
                if not ordered:
                    outer.wait_event(self.stream.record())

    def out_of_memory(self) -> DeviceMemoryError:
        self.release_unused()
        free, total = self.memory()
        return DeviceMemoryError(
            f"cuda:{self.index} is out of memory ({free / 1e9:.1f} of {total / 1e9:.1f} GB free); "
            "close other programs that use it, give a smaller input, or use the CPU"
        )

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        return self.cupy.cuda.Device(self.index).mem_info

    def free_bytes(self) -> int:
        """With what CuPy holds in reserve."""
        with self.active():
            return self.memory()[0] + self.cupy.get_default_memory_pool().free_bytes()

    def release_unused(self) -> None:
        """Give CuPy's spare blocks back, because ONNX Runtime can't draw on them."""
        self.cupy.get_default_memory_pool().free_all_blocks()

    def function(self, kernel: str, variant: tuple[str | int, ...]) -> Any:
        """Compiled on first use. CuPy keeps the result on disk."""
        name = sources.expression(kernel, variant)
        if name not in self._functions:
            code = sources.source(sources.VARIANTS[kernel][0])
            try:
                module = self.cupy.RawModule(
                    code=code, options=sources.OPTIONS, name_expressions=[name]
                )
                self._functions[name] = module.get_function(name)
            except Exception as error:  # CuPy has no common base for a missing or failing NVRTC
                cause = (str(error).strip() or type(error).__name__).splitlines()[0]
                raise DeviceError(
                    f"NVRTC can't compile {name} ({cause}); {INSTALL_HINT}"
                ) from error
        return self._functions[name]

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> GpuArray:
        return self.cupy.empty(tuple(shape), dtype)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> GpuArray:
        return self.cupy.zeros(tuple(shape), dtype)

    def upload(self, values: NDArray[Any], dtype: DTypeLike | None = None) -> GpuArray:
        values = np.asarray(values, dtype)
        array = self.empty(values.shape, values.dtype)
        self.copy(array, values)
        return array

    def copy(self, target: GpuArray, source: GpuArray | NDArray[Any]) -> None:
        """From the host or the device. `source` may be changed as soon as this returns."""
        if not isinstance(source, np.ndarray):
            self.cupy.copyto(target, source)
        elif source.nbytes > _PINNED_BYTES:
            target.set(source)
            self.stream.synchronize()
        elif source.size:
            # From ordinary memory the driver would wait for all that is queued.
            (staged := self._pinned(target))[:] = source.reshape(-1)
            target.reshape(-1).set(staged)
            self._hold(staged)

    def download(
        self,
        arrays: Sequence[GpuArray],
        store: Callable[..., None],
        not_finite: GpuArray | None = None,
    ) -> Pending[None]:
        """Queues copies of dense arrays. `wait` hands them to `store`, unless the flag is set."""
        staged, count, flagged = [], len(arrays), not_finite is not None
        for array in [*arrays] if not_finite is None else [*arrays, not_finite]:
            if 0 < array.nbytes <= _PINNED_BYTES:
                array.reshape(-1).get(out=(memory := self._pinned(array)), blocking=False)
                staged.append(memory.reshape(array.shape))
            else:
                staged.append(array.get())
        event = self._hold(staged)

        @functools.cache
        def wait() -> bool:
            event.synchronize()
            if finite := not (flagged and staged[-1][0]):
                store(*staged[:count])
            return finite

        return Pending(None, wait, lambda: event.done)

    def _pinned(self, like: GpuArray) -> NDArray[Any]:
        return np.frombuffer(self.cupy.cuda.alloc_pinned_memory(like.nbytes), like.dtype, like.size)

    def _hold(self, memory: Any) -> Any:
        """Keeps `memory` until the work queued so far is done, and returns the event of that."""
        while self._in_flight and self._in_flight[0][0].done:
            self._in_flight.popleft()
        self._in_flight.append((event := self.stream.record(), memory))
        return event

    def copy_from_address(self, target: GpuArray, address: int) -> None:
        runtime = self.cupy.cuda.runtime
        kind = runtime.memcpyDefault
        runtime.memcpyAsync(target.data.ptr, address, target.nbytes, kind, self.stream.ptr)

    def contiguous(self, array: GpuArray, dtype: DTypeLike | None = None) -> GpuArray:
        """`array` itself if it is dense and of that type already."""
        if array.flags.c_contiguous and (dtype is None or array.dtype == dtype):
            return array
        dense = self.empty(array.shape, array.dtype if dtype is None else dtype)
        self.copy(dense, array)
        return dense

    def borrow(self, array: Any, name: str) -> GpuArray:
        """A CuPy view of anybody's array on this GPU, ready for use on our stream."""
        if array.__dlpack_device__()[1] != self.index:
            raise InputError(
                f"{name} is on cuda:{array.__dlpack_device__()[1]}, not on cuda:{self.index}"
            )
        if isinstance(array, self.cupy.ndarray):
            return array
        try:
            return self.cupy.from_dlpack(array.detach() if hasattr(array, "detach") else array)
        except (TypeError, ValueError, BufferError, NotImplementedError) as error:
            raise InputError(f"{name} can't be shared with CuPy: {error}") from error

    def lend(self, array: GpuArray, like: Any) -> Any:
        """`array` as a torch tensor if `like` is one. DLPack orders torch's stream after ours."""
        if any(kind.__module__ == "torch" for kind in type(like).__mro__):
            import torch

            return torch.from_dlpack(array)  # type: ignore[attr-defined]
        return array
