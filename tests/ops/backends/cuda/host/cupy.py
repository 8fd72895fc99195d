"""Stands in for the little of CuPy that voxwarp uses, with host memory as the device's.

As with the real one, its arrays are not NumPy's, and fresh memory holds rubbish. It logs every
launch, copy, allocation and wait in `events`, with the stream.
"""

import contextlib
import ctypes
import itertools
import threading
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np

from voxwarp.ops.backends.cuda import sources

_LOCK = threading.Lock()
_SIGNATURES = {
    sources.expression(kernel, variant): (kernel, variant)
    for kernel, (_, variants) in sources.VARIANTS.items()
    for variant in variants
}


class OutOfMemoryError(MemoryError):
    pass


class _Pinned(bytearray):
    pass


def _is_pinned(array):
    return isinstance(getattr(array.base, "obj", array.base), _Pinned)


class Event:
    """The stand-in GPU is as slow as can be: work is done only once the host has waited for it."""

    def __init__(self, cupy, stream):
        self._cupy, self._time, self.stream = cupy, next(cupy.clock), stream

    @property
    def done(self):
        return self._time <= self._cupy.done_until

    def synchronize(self):
        if not self.done:
            self._cupy.wait_for(self._time)


class MemoryPointer:
    def __init__(self, owner, ptr):
        self.owner, self.ptr = owner, ptr

    def __add__(self, offset):
        return MemoryPointer(self.owner, self.ptr + offset)


class ndarray:
    def __init__(self, shape, dtype, memptr):
        memory = memptr.owner.values
        while isinstance(memory.base, np.ndarray):
            memory = memory.base
        values = np.ndarray(shape, dtype, memory, memptr.ptr - memory.ctypes.data)
        self._hold(memptr.owner._cupy, values)

    def _hold(self, cupy, values):
        self._cupy, self.values, self.device = cupy, values, SimpleNamespace(id=0)
        return self

    @property
    def data(self):
        return MemoryPointer(self, self.values.ctypes.data)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self.values, name)
        if name in ("reshape", "transpose", "view"):
            return lambda *args: wrap(self._cupy, getattr(self.values, name)(*args))
        raise AttributeError(name)

    def __getitem__(self, index):
        return wrap(self._cupy, self.values[index])

    def __len__(self):
        return len(self.values)

    def __array_function__(self, function, types, args, kwargs):
        if function not in (np.flip, np.ndim):
            return NotImplemented
        result = function(self.values, *args[1:], **kwargs)
        return wrap(self._cupy, result) if function is np.flip else result

    def astype(self, dtype, copy):
        return wrap(self._cupy, self.values.astype(dtype, copy=copy))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, self.device.id

    def set(self, values):
        assert isinstance(values, np.ndarray) and self.flags.c_contiguous
        assert (values.dtype, values.shape) == (self.dtype, self.shape)
        self._cupy.log("upload")
        if not _is_pinned(values):
            self._cupy.wait_for(next(self._cupy.clock))
        self.values[...] = values

    def get(self, out=None, blocking=True):
        """Without `blocking`, `out` holds rubbish until the host has waited for a later event."""
        self._cupy.log("download")
        self._cupy.downloads.append(self.nbytes)
        values = self.values.copy()
        if blocking:
            self._cupy.wait_for(next(self._cupy.clock))
            return values
        assert out.shape == values.shape and _is_pinned(out)
        self._cupy.arriving.append((next(self._cupy.clock), out, values))
        return out

    def fill(self, value):
        self._cupy.log("fill")
        self.values.fill(value)


def wrap(cupy, values):
    return object.__new__(ndarray)._hold(cupy, values)


class HostCupy:
    """One card. Without an `executor`, launches are only logged."""

    ndarray = ndarray

    def __init__(self, executor=None, rubbish=True):
        self.executor, self.total, self.used = executor, 1 << 34, 0
        self._rubbish = rubbish
        self.events, self.downloads = [], []
        self.clock, self.done_until, self.arriving = itertools.count(1), 0, deque()
        self.waits = []  # For each of the host's: whether more work was queued behind it.
        self._last_work = 0
        self.local = threading.local()
        self.recording = None
        self._handles = itertools.count(0x5000, 0x100)
        self._default_stream = Stream(self, 0)
        self.cuda = SimpleNamespace(
            Device=lambda index: _Device(self),
            Stream=lambda non_blocking=False: Stream(self, next(self._handles)),
            get_current_stream=lambda: getattr(self.local, "stream", self._default_stream),
            alloc_pinned_memory=lambda size: _Pinned(b"\xff" * size),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                memcpyDefault=4,
                memcpyAsync=self._memcpy,
            ),
        )

    def log(self, what, stream=None):
        self.events.append((what, (stream or self.cuda.get_current_stream()).ptr))

    def wait_for(self, time):
        with _LOCK:
            self.waits.append(self._last_work > time)
            self.done_until = max(self.done_until, time)
            while self.arriving and self.arriving[0][0] <= time:
                _, out, values = self.arriving.popleft()
                out[...] = values

    def queue(self, step):
        self._last_work = next(self.clock)
        step() if self.recording is None else self.recording.append(step)

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self.used + size > self.total:
            raise OutOfMemoryError(size)
        self.log("allocate")
        raw = np.zeros(size + 256, np.uint8)
        if self._rubbish:
            raw.fill(0xFF)
        self._count(size)
        weakref.finalize(raw, self._count, -size)
        return wrap(self, raw[-raw.ctypes.data % 256 :][:size].view(dtype).reshape(shape))

    def _count(self, size):
        self.used += size

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def copyto(self, dst, src):
        self.log("copy")
        np.copyto(dst.values, src.values)

    def _memcpy(self, dst, src, size, kind, stream):
        self.events.append(("copy", stream))
        ctypes.memmove(dst, src, size)

    def from_dlpack(self, array):
        return wrap(self, np.from_dlpack(array))

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None, free_bytes=lambda: 0)

    def RawModule(self, *, code, options, name_expressions):
        (name,) = name_expressions
        return SimpleNamespace(get_function={name: _Kernel(self, name)}.__getitem__)


class _Device(contextlib.nullcontext):
    def __init__(self, cupy):
        super().__init__()
        self.mem_info = cupy.total - cupy.used, cupy.total


class Stream:
    def __init__(self, cupy, ptr):
        self._cupy, self.ptr, self._outer = cupy, ptr, []

    def __enter__(self):
        self._outer.append(self._cupy.cuda.get_current_stream())
        self._cupy.local.stream = self
        return self

    def __exit__(self, *_):
        self._cupy.local.stream = self._outer.pop()

    def record(self):
        return Event(self._cupy, self.ptr)

    def wait_event(self, event):
        self._cupy.log(f"wait for {event.stream}", self)

    def synchronize(self):
        self._cupy.log("synchronize", self)
        self._cupy.wait_for(next(self._cupy.clock))

    def begin_capture(self):
        self._cupy.recording = []

    def end_capture(self):
        steps, self._cupy.recording = self._cupy.recording, None

        def launch(stream):
            self._cupy.log("graph", stream)
            for step in steps:
                step()

        return SimpleNamespace(launch=launch)


class _Kernel:
    def __init__(self, cupy, name):
        self._cupy, self._name = cupy, name

    def __call__(self, grid, block, args, *, stream):
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and len(grid) == len(block) == 1
        self._cupy.log(self._name, stream)
        assert all(isinstance(a, ndarray) or a.size == 1 for a in args)
        values = [a.values if isinstance(a, ndarray) else a.tobytes() for a in args]
        written = [p.written for p in sources.parameters(*_SIGNATURES[self._name])]

        def step():
            if self._cupy.executor:
                self._cupy.executor.launch(self._name, grid[0], block[0], values, written)

        self._cupy.queue(step)
