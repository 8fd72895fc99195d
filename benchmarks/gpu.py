"""Proves and times the CUDA back end on a real GPU, from a plain checkout, within eight minutes.

    python benchmarks/gpu.py [PART ...] [--out FOLDER] [--json FILE]
    python benchmarks/gpu.py --rehearse

It needs NumPy, CuPy, a CUDA build of torch, onnx, onnx-ir, any build of ONNX Runtime and the build
tools, and no network. Each part runs in a process of its own, and each line of the report is
written when it is known. The exit code is 1 if a part fails or a target is missed.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_SECONDS = 465
# Each part's module, and the most seconds that it may take. What matters most comes first.
PARTS = {
    "machine": ("machine", 30),
    "checks": ("kernels", 120),
    "unet": ("networks", 90),
    "frame": ("networks", 120),
    "windows": ("networks", 90),
    "kernels": ("kernels", 70),
    "questions": ("questions", 60),
    "cores": ("machine", 60),
    "compiled_unet": ("networks", 120),
    "compiled_frame": ("networks", 200),
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", metavar="FOLDER")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    parser.add_argument(
        "--rehearse", action="store_true", help="without a GPU, small, with only those packages"
    )
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}")
    return arguments


def run_part(name, arguments, report):
    """In a process, and a group of processes, of its own."""
    os.setpgid(0, 0)
    try:
        from benchmarks.gpu_parts.bench import Bench

        module = importlib.import_module(f"benchmarks.gpu_parts.{PARTS[name][0]}")
        getattr(module, name)(Bench(name, report, arguments.rehearse))
    except Exception:
        report.add(name, "it failed", "FAILED", cause=traceback.format_exc(-6))


def main():
    began, arguments = time.monotonic(), parse()
    sys.path[0] = str(ROOT)
    if importlib.util.find_spec("voxwarp") is None:
        sys.modules["voxwarp"] = types.ModuleType("voxwarp")
        sys.modules["voxwarp"].__path__ = [str(ROOT)]
    os.environ["VOXWARP_CACHE"] = str(ROOT / "build/gpu/cache")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from benchmarks.gpu_parts import setting_up
    from benchmarks.gpu_parts.report import Report

    report = Report(arguments.out)
    if arguments.rehearse:
        setting_up.hide_other_packages()
    setting_up.start_build()
    for module in ("torch", "onnx", "onnx_ir"):  # Once for all parts. None of them starts CUDA.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    for name in arguments.parts or PARTS:
        left = min(PARTS[name][1], began + LIMIT_SECONDS - time.monotonic())
        process = multiprocessing.get_context("fork").Process(
            target=run_part, args=(name, arguments, report)
        )
        process.start()
        try:
            process.join(None if arguments.rehearse else max(left, 1))
        finally:
            late = process.is_alive()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if late or process.exitcode:
            cause = "it ran out of time" if late else f"it ended with status {process.exitcode}"
            report.add(name, cause, "FAILED")
    rows = report.rows()
    bad = [row for row in rows if row["verdict"].isupper()]
    report.add("all", f"{len(bad)} of {len(rows)} lines are bad", seconds=time.monotonic() - began)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows))
    return int(bool(bad))


if __name__ == "__main__":
    sys.exit(main())
