"""Each CUDA kernel: its checks, and its time against torch and a plain copy."""

import torch

from tests.ops.backends.cuda.checks import CHECKS

from .workloads import Workloads, difference


def checks(bench):
    names, passed = list(CHECKS)[:: 7 if bench.rehearsal else 1], 0  # The tests run them all.
    with bench.gpu.active():
        for name in names:
            with bench.attempt(name):
                CHECKS[name](bench.gpu)
                passed += 1
    bench.say(f"{passed} of {len(names)} kernel checks pass", bench.verdict(passed == len(names)))


def kernels(bench):
    with bench.gpu.active():
        for work in Workloads(bench.gpu, bench.device, shrink=32 if bench.rehearsal else 1):
            with bench.attempt(work.name):
                _measure(bench, work)


def _measure(bench, work):
    error = difference(work)
    source, target = torch.empty((2, work.moved // 32 * 16), dtype=torch.uint8, device=bench.device)
    calls = work.ours, work.theirs, lambda: target.copy_(source)
    ours, theirs, copy = map(bench.device_seconds, calls)
    # In float16 torch rounds after each step, and an affine grid too.
    right = error < (0.1 if "float16" in work.name else 1e-3)
    verdict = bench.verdict(right, copy / ours >= work.of_copy and theirs / ours >= work.of_torch)
    ratios = {"of_torch": theirs / ours, "of_copy": copy / ours}
    bench.say(work.name, verdict, ms=1000 * ours, **ratios, difference=error)
