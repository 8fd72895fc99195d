import pytest

from tests.ops.backends.cuda.checks import CHECKS
from voxwarp.ops.backends.cuda import launch, sources


@pytest.mark.parametrize("name", CHECKS)
def test_kernel(gpu, name):
    with gpu.active():
        CHECKS[name](gpu)


def test_every_variant_is_checked_and_loops_when_the_grid_is_capped(host_gpu, monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 1)
    with host_gpu.active():
        for check in CHECKS.values():
            check(host_gpu)
    variants = {sources.expression(k, v) for k, (_, vs) in sources.VARIANTS.items() for v in vs}
    assert variants - {name for name, _ in host_gpu.cupy.events} == set()
