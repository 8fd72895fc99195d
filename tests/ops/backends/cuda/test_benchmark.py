import subprocess
import sys

import torch

from benchmarks.gpu_workloads import Workloads, difference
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


def test_it_starts_without_voxwarp_or_its_dependencies():
    absent = ["pytest", "onnxruntime", "onnx_ir", "scipy", "platformdirs", "typer"]
    code = f"""
import importlib.util, runpy, sys
sys.modules.update(dict.fromkeys({absent}))
find = importlib.util.find_spec
importlib.util.find_spec = lambda name, *rest: None if name == "voxwarp" else find(name, *rest)
sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in repr(f)]
sys.argv = ["gpu.py", "--help"]
runpy.run_path({str(ROOT / "benchmarks/gpu.py")!r}, run_name="__main__")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "usage: gpu.py" in result.stdout, result.stderr
