"""The kernels run on the host, or with `--gpu` on a real device."""

import pytest

from tests.ops.cuda.host.cupy import HostCupy
from tests.ops.cuda.host.executor import Executor
from voxwarp.ops.cuda import gpu as gpu_module


@pytest.fixture(scope="session")
def executor():
    executor = Executor()
    yield executor
    executor.close()


@pytest.fixture
def host_gpu(executor, monkeypatch):
    cupy = HostCupy(executor)
    monkeypatch.setattr(gpu_module, "import_cupy", lambda: cupy)
    gpu_module.open_gpu.cache_clear()
    yield gpu_module.open_gpu(0)
    gpu_module.open_gpu.cache_clear()


@pytest.fixture
def gpu(request):
    real = request.config.getoption("--gpu")
    gpu = gpu_module.open_gpu(0) if real else request.getfixturevalue("host_gpu")
    with gpu.active():
        yield gpu
