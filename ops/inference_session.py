"""A stand-in for ONNX Runtime's `InferenceSession` that uses our kernels where they are faster."""

from __future__ import annotations

import collections
import functools
import logging
import os
import threading
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._common.files import file_state
from .core.runtime import onnxruntime
from .session import ManagedSession
from .trial import difference

Feed = Mapping[str, Any]
_Shapes = tuple[tuple[str, tuple[int, ...], Any], ...]

_TOLERANCE = 1e-3  # of an output's range
_LEAST_GAIN = 1.05
_QUICK_S = 0.5  # Runs shorter than this are timed more than once.
_REPEATS, _WINDOW = 3, 6  # Dynamic shapes get a trial if they come so often in so many runs.
_CHANCES = 2  # Other work on the machine may spoil a timing.
_RUNNING_PER_TRIAL = 20  # Trials after the first may take a twentieth of the time.

_log = logging.getLogger("voxwarp")
_ort = onnxruntime()


class InferenceSession(_ort.InferenceSession):  # type: ignore[misc,name-defined]
    """This is ONNX Runtime's class, except that `run` uses a `Session` where that is faster.

    A set of input shapes goes over to the `Session` after a trial, in which it must give ONNX
    Runtime's results in less time. Everything else is ONNX Runtime's own, errors included.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **settings: Any,
    ) -> None:
        self._faster: _FasterRuns | None = None
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **settings)
        options = sess_options or _ort.SessionOptions()
        wants_the_runtime = (
            self.get_providers() != ["CPUExecutionProvider"]
            or options.enable_profiling
            or options.use_deterministic_compute
            or options.graph_optimization_level == _ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        )
        # Our kernels are for images and volumes. Models of text and sound need no closer look.
        has_images = any(len(each.shape) >= 4 for each in (*self.get_inputs(), *self.get_outputs()))
        if has_images and not wants_the_runtime:
            fixed = all(isinstance(n, int) for each in self.get_inputs() for n in each.shape)
            self._faster = _FasterRuns(path_or_bytes, options, fixed)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: Any = None
    ) -> list[Any]:
        faster = self._faster
        # Run options change a result only by ending the run, or through adapters for such weights.
        if run_options is not None and (
            run_options.terminate or self.get_overridable_initializers()
        ):
            faster = None
        # A `Session`'s runs take turns, so a thread that finds it busy goes on without it.
        if faster and faster.lock.acquire(blocking=False):
            try:
                names = [each.name for each in self.get_outputs()]
                if set(output_names or ()) <= set(names):
                    results = faster.run(input_feed, functools.partial(self._run_stock, names))
                    if results is not None:
                        return [results[name] for name in output_names or names]
            finally:
                faster.lock.release()
            if faster.is_ruled_out:
                self._faster = None
        return super().run(output_names, input_feed, run_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        super().set_providers(providers, provider_options)
        if self.get_providers() != ["CPUExecutionProvider"]:
            self._faster = None

    def _run_stock(self, names: list[str], feed: Feed, options: Any = None) -> dict[str, Any]:
        return dict(zip(names, super().run(names, feed, options), strict=True))


class _FasterRuns:
    """This decides which input shapes of one model a `Session` runs, and runs them."""

    def __init__(self, model: str | bytes | os.PathLike[str], options: Any, fixed: bool) -> None:
        self.lock, self.is_ruled_out = threading.Lock(), False
        self._model = model if isinstance(model, bytes) else Path(model).absolute()
        self._state = isinstance(self._model, Path) and file_state(self._model)
        self._threads, self._has_arena = options.intra_op_num_threads, options.enable_cpu_mem_arena
        self._fixed = fixed
        self._session: ManagedSession | None = None
        self._passed: set[_Shapes] = set()
        self._failures = collections.Counter[_Shapes]()
        self._recent = collections.deque[_Shapes](maxlen=_WINDOW)
        self._next_trial = 0.0

    def run(self, feed: Feed, run_stock: Callable[..., dict[str, Any]]) -> dict[str, Any] | None:
        """Return all outputs, or None if this run is ONNX Runtime's."""
        if not isinstance(feed, dict) or any(type(x) is not np.ndarray for x in feed.values()):
            return None
        shapes = tuple((name, array.shape, array.dtype) for name, array in sorted(feed.items()))
        self._recent.append(shapes)
        recurs = self._fixed or self._recent.count(shapes) >= _REPEATS
        undecided = shapes not in self._passed and self._failures[shapes] < _CHANCES
        if undecided and recurs and time.monotonic() >= self._next_trial:
            self._try(shapes, feed, run_stock)
        if self._session and shapes in self._passed:
            try:
                return self._session.run(feed)
            except Exception:  # If the fault is in the input, ONNX Runtime will say so its own way.
                _log.debug("a run is left to ONNX Runtime", exc_info=True)
        return None

    def _try(self, shapes: _Shapes, feed: Feed, run_stock: Callable[..., dict[str, Any]]) -> None:
        began, feed = time.monotonic(), {name: _telling(array) for name, array in feed.items()}
        freeing = _ort.RunOptions()  # If we take over, it has no more use for its buffers.
        if self._has_arena:
            freeing.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            expected = run_stock(feed, freeing)
        except Exception:  # The input is bad, or this build has no arena. The next run tries again.
            self._has_arena = False
            return
        stock_seconds = time.monotonic() - began
        try:
            self._check(feed, expected)
        except Exception:
            _log.debug("a model is left to ONNX Runtime", exc_info=True)
            self._failures[shapes] = _CHANCES
        else:
            if self._is_faster(feed, stock_seconds, run_stock):
                self._passed.add(shapes)
            else:
                self._failures[shapes] += 1
        if not self._passed:
            self._session = None
            self.is_ruled_out = self._fixed and self._failures[shapes] >= _CHANCES
        self._next_trial = (now := time.monotonic()) + _RUNNING_PER_TRIAL * (now - began)

    def _check(self, feed: Feed, expected: Feed) -> None:
        session = self._session = self._session or self._open()
        if not session.uses_our_kernels({name: array.shape for name, array in feed.items()}):
            raise ValueError("none of our kernels would take part")
        # Session options can replace weights and operators, and only the results show that.
        if not difference(session.run(feed), expected) <= _TOLERANCE:
            raise ValueError("the results differ")

    def _is_faster(
        self, feed: Feed, stock_seconds: float, run_stock: Callable[[Feed], Any]
    ) -> bool:
        session = self._session
        assert session is not None
        repeats = 3 if stock_seconds < _QUICK_S else 1
        seconds = min(timeit.repeat(lambda: session.run(feed), number=1, repeat=repeats))
        if repeats > 1:  # Last, since ONNX Runtime's threads spin on after a run.
            stock_seconds = min(timeit.repeat(lambda: run_stock(feed), number=1, repeat=repeats))
        return seconds * _LEAST_GAIN < stock_seconds

    def _open(self) -> ManagedSession:
        model: Any = self._model
        if isinstance(model, bytes):
            import onnx

            model = onnx.load_from_string(model)
        elif file_state(model) != self._state:
            raise ValueError("the model's file has changed since it was opened")
        return ManagedSession(model, "cpu", threads=self._threads or None)


def _telling(array: Any) -> Any:
    """Replace a blank image by noise. Applications warm up on zeros, which would hide a fault."""
    if array.dtype.kind == "f" and array.ndim >= 3 and array.size and np.ptp(array) == 0:
        return np.random.default_rng(0).random(array.shape).astype(array.dtype)
    return array
