import subprocess
import sys

import torch

from benchmarks.gpu_parts.workloads import Workloads, difference
from tests.conftest import ROOT


def test_both_sides_of_each_workload_compute_the_same(host_gpu, monkeypatch):
    sample = torch.nn.functional.grid_sample  # on a CPU it computes float16 coordinates
    monkeypatch.setattr(
        "torch.nn.functional.grid_sample",
        lambda x, grid, **options: sample(x.float(), grid.float(), **options).to(x.dtype),
    )
    torch.manual_seed(0)
    with host_gpu.active():
        errors = {work.name: difference(work) for work in Workloads(host_gpu, "cpu", shrink=32)}
    assert len(errors) == 41
    assert [
        n for n, error in errors.items() if not error < (2e-3 if "float16" in n else 1e-4)
    ] == []


def test_a_part_that_fails_or_dies_is_reported_and_the_next_one_runs(tmp_path):
    code = f"""
import os, runpy, sys, types
parts = types.SimpleNamespace(checks=lambda b: 1 / 0, kernels=lambda b: os._exit(3))
sys.modules["benchmarks.gpu_parts.kernels"] = parts
sys.modules["benchmarks.gpu_parts.machine"] = types.SimpleNamespace(cores=lambda b: b.say("ran"))
sys.argv = ["gpu.py", "checks", "kernels", "cores", "--rehearse", "--out", {str(tmp_path)!r}]
runpy.run_path({str(ROOT / "benchmarks/gpu.py")!r}, run_name="__main__")
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 1
    report = (tmp_path / "report.txt").read_text()
    assert "ZeroDivisionError" in report and "status 3" in report and "2 of 3 lines" in report
