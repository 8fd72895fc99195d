"""Every variant, through CuPy's binding of the NVRTC that the [cuda] extra brings."""

import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest

from voxwarp.ops.backends.cuda import sources

FILES = sorted({file for file, _ in sources.VARIANTS.values()})


@pytest.fixture(scope="module")
def nvrtc():
    for file in metadata.files("nvidia-cuda-nvrtc"):
        if file.name.startswith("libnvrtc.so"):
            ctypes.CDLL(file.locate())
    from cupy.cuda import nvrtc

    return nvrtc


@pytest.mark.parametrize("file", FILES)
def test_compiles_without_spills(nvrtc, file):
    names = sources.expressions(file)

    def compile_for(architecture):
        program = nvrtc.createProgram(sources.source(file), file, (), ())
        for name in names:
            nvrtc.addNameExpression(program, name)
        options = [f"-arch=sm_{architecture}", "--ptxas-options=-v", "-ftz=true"]  # CuPy adds -ftz
        try:
            nvrtc.compileProgram(program, [*sources.OPTIONS, *options])
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        lowered = {nvrtc.getLoweredName(program, name) for name in names}
        return nvrtc.getCUBIN(program), lowered, nvrtc.getProgramLog(program)

    with ThreadPoolExecutor(2) as pool:
        for code, lowered, log in pool.map(compile_for, ["75", "80", "90", "120"]):
            assert code.startswith(b"\x7fELF") and len(lowered) == len(names)
            assert "warning" not in log
            usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
            assert usage == [("0", "0")] * len(names), log


def test_cupy_keeps_its_kernels_in_our_cache(tmp_path):
    program = """
from voxwarp.ops.backends.cuda.gpu import import_cupy
print(import_cupy().cuda.compiler._kernel_cache_backend._cache_dir)
"""
    environment = {k: v for k, v in os.environ.items() if k != "CUPY_CACHE_DIR"}
    environment["VOXWARP_CACHE"] = str(tmp_path)
    folder = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert Path(folder.strip()) == tmp_path / "cuda"
