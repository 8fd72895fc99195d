"""What a part works with: the GPU or its stand-in, clocks, and the report."""

import contextlib
import dataclasses
import functools
import statistics
import time

import numpy as np
import torch

from voxwarp.ops import backends
from voxwarp.ops.backends.cuda import driver, endings, sessions
from voxwarp.ops.backends.cuda import gpu as gpu_module
from voxwarp.ops.core.runtime import onnxruntime
from voxwarp.ops.session import ManagedSession

from .torch_segments import TorchSegments


class Bench:
    def __init__(self, part, report, rehearsal):
        self.say = functools.partial(report.add, part)
        self.rehearsal = rehearsal
        self.device = "cpu" if rehearsal else "cuda"  # For torch.
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True

    @functools.cached_property
    def gpu(self):
        if self.rehearsal:
            from tests.ops.backends.cuda.host.cupy import HostCupy
            from tests.ops.backends.cuda.host.executor import Executor

            cupy = HostCupy(Executor())
            gpu_module.import_cupy = lambda: cupy
            driver.cards = lambda: [driver.Card(0, "the host executor", (8, 0), 13000)]
            endings._WORTH_FUSING = 0
        gpu = gpu_module.open_gpu(0)
        if not self.rehearsal:
            torch.cuda.set_stream(torch.cuda.ExternalStream(gpu.stream.ptr))
        return gpu

    @functools.cached_property
    def lacks_provider(self):
        """Why ONNX Runtime can't run the segments, or nothing if it can. Then torch runs them."""
        gpu, cause = self.gpu, "this ONNX Runtime has no CUDA provider"
        if not self.rehearsal and sessions.PROVIDER in onnxruntime().get_available_providers():
            try:
                backends.open_device("cuda")
                return ""
            except Exception as error:
                cause = str(error)
        backends.BACKENDS["cuda"] = dataclasses.replace(
            backends.BACKENDS["cuda"], open=lambda _, settings: TorchSegments(gpu, settings)
        )
        return cause

    @property
    def segments(self):
        return "torch" if self.lacks_provider else "onnxruntime"

    def session(self, model, **options):
        _ = self.lacks_provider  # That puts the stand-in in place.
        return ManagedSession(model, "cuda", **options)

    def upload(self, arrays):
        with self.gpu.active():
            return {name: self.gpu.upload(array) for name, array in arrays.items()}

    def seconds(self, call, repeats=10):
        """On the host's clock, of calls that follow each other without a wait: what a job gets."""
        times = []
        for _ in range(1 if self.rehearsal else 4):
            start = time.perf_counter()
            for _ in range(count := 1 if self.rehearsal else repeats):
                call()
            self.gpu.stream.synchronize()
            times.append((time.perf_counter() - start) / count)
        return min(times)

    def device_seconds(self, call, repeats=10):
        """On the device's clock. A long sleep in front keeps launch overhead out of it."""
        if self.rehearsal:
            return self.seconds(call)
        times = []
        for _ in range(6):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(20_000_000)
            start.record()
            for _ in range(repeats):
                call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 1000 / repeats)
        return statistics.median(times[2:])

    def verdict(self, right, fast=True):
        """A rehearsal's times mean nothing."""
        return "DIFFERS" if not right else "ok" if fast or self.rehearsal else "MISSED"

    @contextlib.contextmanager
    def attempt(self, what):
        """A failure within is reported, and the part goes on."""
        try:
            yield
        except Exception as error:
            self.say(what, "FAILED", cause=f"{type(error).__name__}: {str(error)[:600]}")


def difference(found, expected):
    """The largest, relative to the largest expected value, over dictionaries of arrays."""
    errors = [np.abs(found[n] - e).max() / (np.abs(e).max() or 1) for n, e in expected.items()]
    return float(np.max(errors))
