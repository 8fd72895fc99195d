"""Checks the CUDA kernels on a real GPU, then times each against torch and a plain copy.

    python benchmarks/gpu.py [--json FILE]

It needs only NumPy, CuPy, onnx and a CUDA build of torch; voxwarp need not be installed.
The exit code is 1 if a check fails or a target is missed.
"""

import argparse
import importlib.util
import json
import statistics
import sys
import types
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
if __name__ == "__main__":
    sys.path[0] = str(ROOT)
    if importlib.util.find_spec("voxwarp") is None:
        sys.modules["voxwarp"] = types.ModuleType("voxwarp")
        sys.modules["voxwarp"].__path__ = [str(ROOT)]

from benchmarks.gpu_workloads import Workloads, difference  # noqa: E402
from tests.ops.backends.cuda.checks import CHECKS  # noqa: E402
from voxwarp._common.errors import DeviceError  # noqa: E402
from voxwarp.ops.backends.cuda import driver  # noqa: E402
from voxwarp.ops.backends.cuda.gpu import open_gpu  # noqa: E402


def seconds(call, repeats=10):
    """A median on the device's clock. A long sleep in front keeps launch overhead out of it."""
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(20_000_000)
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / repeats)
    return statistics.median(times[2:])


def measure(work):
    error = difference(work)
    source, target = torch.empty((2, work.moved // 32 * 16), dtype=torch.uint8, device="cuda")
    ours, theirs, copy = map(seconds, (work.ours, work.theirs, lambda: target.copy_(source)))
    met = copy / ours >= work.of_copy and theirs / ours >= work.of_torch
    # In float16 torch rounds after each step, and an affine grid too.
    verdict = (
        "DIFFERS"
        if not error < (0.1 if "float16" in work.name else 1e-3)
        else "ok"
        if met
        else "MISSED"
    )
    return {
        "name": work.name, "ms": 1000 * ours, "of_torch": theirs / ours, "of_copy": copy / ours,
        "difference": error, "verdict": verdict,
    }  # fmt: skip


def run_checks(gpu):
    """The names of those that fail."""
    failed = []
    for name, check in CHECKS.items():
        try:
            check(gpu)
        except AssertionError as error:
            failed.append(name)
            print(f"FAILED {name}: {error}")
    print(f"{len(CHECKS) - len(failed)} of {len(CHECKS)} checks pass")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    arguments = parser.parse_args()
    try:
        card = driver.cards()[0]
        gpu = open_gpu(0)
    except DeviceError as error:
        sys.exit(f"error: {error}")
    rows = []
    with gpu.active():
        failed = run_checks(gpu)
        if not torch.cuda.is_available():
            sys.exit("error: the timings need a CUDA build of torch")
        print(f"{card.name}, torch {torch.__version__}")
        print(f"{'':66}{'ms':>8}{'x torch':>9}{'of copy':>9}{'differs':>9}")
        with torch.cuda.stream(torch.cuda.ExternalStream(gpu.stream.ptr)):
            for work in Workloads(gpu):
                rows.append(row := measure(work))
                layout = (
                    "{name:66}{ms:8.3f}{of_torch:9.1f}{of_copy:9.0%}{difference:9.0e} {verdict}"
                )
                print(layout.format(**row))
    if arguments.json:
        arguments.json.write_text(json.dumps({"gpu": card.name, "failed": failed, "rows": rows}))
    return int(bool(failed) or any(row["verdict"] != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
