"""The kernels' tests again, for the best instruction set, with AddressSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.ops.conftest import ISAS
from voxwarp.ops.backends.cpu import native

KERNEL_TESTS = ("attention", "convolution", "kernels", "sixteen_bits")
RUN = """
import importlib.util, sys, pytest
name, path, *arguments = sys.argv[1:]
spec = importlib.util.spec_from_file_location(name, path)
sys.modules[name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[name])
sys.exit(pytest.main(arguments))
"""


def run(*command, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | environment
    done = subprocess.run(command, env=environment, cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]
    return done.stdout.strip()


def build(folder, compiler, option):
    module, python = f"_kernels_{native.instruction_set()}", f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", option, python, CXX=compiler)
    run("cmake", "--build", folder, "--target", module)
    (built,) = folder.glob(f"{module}.*.so")
    return built


def check_kernels(built, **environment):
    isa = native.instruction_set()
    run(
        *(sys.executable, "-c", RUN, f"voxwarp.ops.backends.cpu._kernels_{isa}", built),
        *(f"tests/ops/backends/cpu/test_{name}.py" for name in KERNEL_TESTS),
        "tests/ops/arrays",
        *("-qxs", "-k", " and ".join(f"not {other}" for other in ISAS if other != isa)),
        **environment,
    )


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("preloads GCC's sanitizer library")
    return build(tmp_path_factory.mktemp("sanitized"), "g++", "-DVOXWARP_SANITIZE=ON")


def test_the_sanitizer_is_built_in(sanitized):
    assert b"__asan_report" in sanitized.read_bytes()


def test_kernels_stay_inside_their_memory(sanitized):
    libraries = [run("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    options = "detect_leaks=0:malloc_context_size=0"
    check_kernels(sanitized, LD_PRELOAD=" ".join(libraries), ASAN_OPTIONS=options)
