"""The kernels and plans run on the host, or with `--gpu` on a real device."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.ops.backends.cuda.host.cupy import HostCupy
from tests.ops.backends.cuda.host.executor import Executor
from tests.ops.backends.cuda.host.runtime import HostSession
from tests.ops.backends.cuda.standins import libraries
from voxwarp.ops.backends.cuda import driver, endings, opening, sessions
from voxwarp.ops.backends.cuda import gpu as gpu_module


@pytest.fixture(scope="session")
def executor():
    executor = Executor()
    yield executor
    executor.close()


@pytest.fixture
def host_gpu(executor, monkeypatch):
    """Makes "cuda" the host: our kernels in the executor, ONNX Runtime's on its CPU provider."""
    cupy = HostCupy(executor)
    monkeypatch.setattr(gpu_module, "import_cupy", lambda: cupy)
    monkeypatch.setattr(driver, "cards", lambda: [driver.Card(0, "Host", (8, 0), 13000)])
    monkeypatch.setattr(sessions, "_prepare_runtime", lambda index: "")
    monkeypatch.setattr("onnxruntime.InferenceSession", HostSession)
    # So that the small networks of the tests get the steps that large ones do.
    monkeypatch.setattr(endings, "_WORTH_FUSING", 0)
    caches = (sessions.trial, gpu_module.open_gpu, opening._working_gpu, opening._automatic)
    for cache in caches:
        cache.cache_clear()
    yield gpu_module.open_gpu(0)
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def gpu(request):
    real = request.config.getoption("--gpu")
    return gpu_module.open_gpu(0) if real else request.getfixturevalue("host_gpu")


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standins")
    libraries.build(folder)
    return folder


@pytest.fixture(scope="session")
def on_standins(standins):
    """Runs a function of standins/scenarios.py in a process that has the stand-in libraries."""

    def run(scenario, *arguments, folder=standins, **environment):
        command = [sys.executable, "-m", "tests.ops.backends.cuda.standins.scenarios", scenario]
        result = subprocess.run(
            [*command, *map(str, arguments)],
            cwd=ROOT,
            env={**os.environ, "LD_LIBRARY_PATH": str(folder), **environment},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return json.loads(result.stdout.splitlines()[-1])

    return run
