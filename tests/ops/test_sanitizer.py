"""The kernels' tests once more, built with AddressSanitizer for the best instruction set."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.ops.conftest import ISAS
from voxwarp.ops.cpu import native

RUN = """
import importlib.util, sys, pytest
name, path, *arguments = sys.argv[1:]
spec = importlib.util.spec_from_file_location(name, path)
sys.modules[name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[name])
sys.exit(pytest.main(arguments))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer library")
def test_kernels_stay_inside_their_memory(tmp_path):
    isa = native.instruction_set()
    module = f"_kernels_{isa}"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "CXX": "g++"}

    def run(*command, **more):
        done = subprocess.run(
            command, env=environment | more, cwd=ROOT, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]
        return done.stdout.strip()

    options = "-DVOXWARP_SANITIZE=ON", f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *options)
    run("cmake", "--build", tmp_path, "--target", module)
    libraries = [run("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    (built,) = tmp_path.glob(f"{module}.*.so")
    assert b"__asan_report" in built.read_bytes()
    run(
        *(sys.executable, "-c", RUN, f"voxwarp.ops.cpu.{module}", built),
        *(f"tests/ops/test_{name}.py" for name in ("kernels", "convolution", "raster", "volume")),
        *("-qxs", "-k", " and ".join(f"not {other}" for other in ISAS if other != isa)),
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0",
    )
