"""Every variant, through CuPy's own compiler driver and the NVRTC that the [cuda] extra brings."""

import ctypes
import io
import re
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from voxwarp.ops.cuda import sources

FILES = sorted({file for file, _ in sources.VARIANTS.values()})


@pytest.fixture(scope="module")
def compiler():
    for file in metadata.files("nvidia-cuda-nvrtc"):
        if file.name.startswith("libnvrtc.so"):
            ctypes.CDLL(file.locate())
    from cupy.cuda import compiler

    return compiler


def test_the_table_lists_every_kernel():
    declared = {
        (name, path.name)
        for path in sources.FOLDER.glob("*.cu")
        for name in re.findall(r"KERNEL (\w+)\(", path.read_text())
    }
    assert declared == {(name, file) for name, (file, _) in sources.VARIANTS.items()}


@pytest.mark.parametrize("file", FILES)
def test_compiles_without_spills(compiler, file):
    names = [
        sources.expression(kernel, variant)
        for kernel, (home, variants) in sources.VARIANTS.items()
        for variant in variants
        if home == file
    ]

    def compile_for(architecture):
        log = io.StringIO()
        options = (*sources.OPTIONS, "-ftz=true", "--ptxas-options=-v")  # CuPy adds -ftz
        code, lowered = compiler.compile_using_nvrtc(
            sources.source(file), options, architecture, file, names, log, True
        )
        return code, lowered, log.getvalue()

    with ThreadPoolExecutor(2) as pool:
        for code, lowered, log in pool.map(compile_for, ["75", "80", "90", "120"]):
            assert code.startswith(b"\x7fELF") and len(set(lowered.values())) == len(names)
            assert "warning" not in log
            usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
            assert usage == [("0", "0")] * len(names), log
