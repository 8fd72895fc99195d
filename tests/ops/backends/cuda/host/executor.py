"""Builds the kernels for the host, under sanitizers, and runs launches in that program."""

import hashlib
import os
import platform
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from voxwarp._common.files import atomic_path
from voxwarp.ops.backends.cuda import sources

HERE = Path(__file__).parent
BUILD = HERE.parents[4] / "build" / "cuda-host"
COMPILER = [
    os.environ.get("CXX", "g++"), "-std=c++17", "-O1", "-g1", f"-I{HERE}",
    "-fsanitize=address,alignment,bounds,signed-integer-overflow,float-cast-overflow,null",
    "-fno-sanitize-recover=all", "--param=asan-stack=0",  # fibers have stacks of their own
    *(["-mf16c"] if platform.machine() == "x86_64" else []),
]  # fmt: skip


class KernelFault(AssertionError):
    pass


def built(command, text=""):
    """The output of a compiler run, kept from one test run to the next."""
    key = repr((command, text, (HERE / "shim.h").read_text()))
    path = BUILD / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not path.exists():
        with atomic_path(path) as draft:
            subprocess.run([*command, "-o", draft], input=text, text=True, check=True)
    return str(path)


def _unit(file, text):
    names = sources.expressions(file)
    calls = " && ".join(f'add_kernel("{name}", {name})' for name in names)
    return f'#include "shim.h"\nnamespace {{\n{text}\nconst bool added = {calls};\n}}'


class Executor:
    def __init__(self, texts=None):
        """`texts` maps file names to sources, to be built instead of the real ones."""
        texts = texts or {file: sources.source(file) for file, _ in sources.VARIANTS.values()}
        units = [(HERE / "executor.cpp").read_text(), *(_unit(*item) for item in texts.items())]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = pool.map(lambda unit: built([*COMPILER, "-c", "-xc++", "-"], unit), units)
        self._program = built([*COMPILER, "-static-libasan", *objects])
        self._process = None

    def launch(self, name, blocks, threads, arguments, written):
        """Arguments are bytes, passed by value, or NumPy arrays, passed by pointer."""
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = subprocess.Popen(
                [self._program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=16:redzone=256"},
            )
        spans = {}  # an array that is given twice stays one array
        for value, is_written in zip(arguments, written, strict=True):
            if isinstance(value, np.ndarray):
                span = spans.setdefault(_span(value), [value.reshape(-1).view(np.uint8), False])
                span[1] |= is_written
        _check_overlap(spans)
        send = self._process.stdin.write
        send(_bytes(name.encode()) + _numbers(blocks, threads, len(spans)))
        for (address, size), (data, is_written) in spans.items():
            send(_numbers(address % 16, is_written, size))
            send(data)
        send(_numbers(len(arguments)))
        for value in arguments:
            is_array = isinstance(value, np.ndarray)
            send(_numbers(0, list(spans).index(_span(value))) if is_array else _bytes(value))
        self._process.stdin.flush()
        for data, is_written in spans.values():
            if is_written:
                self._process.stdout.readinto(data)
        if self._process.stdout.read(1) != b".":
            self._log.seek(0)
            report = self._log.read(2000).decode()
            self.close()
            raise KernelFault(f"{name}: {report}")

    def close(self):
        if self._process is not None:
            self._process.communicate()
            self._log.close()
            self._process = None


def _check_overlap(spans):
    """The executor's copies would hide a race between arrays that share memory."""
    for (a, a_size), (_, is_written) in spans.items():
        for b, b_size in spans:
            if is_written and (a, a_size) != (b, b_size) and a < b + b_size and b < a + a_size:
                raise KernelFault("an output overlaps another array")


def _span(array):
    return array.ctypes.data, array.nbytes


def _numbers(*values):
    return struct.pack(f"{len(values)}Q", *values)


def _bytes(data):
    return _numbers(len(data)) + data
