"""The launcher's checks, and the checks on the host executor itself."""

import random

import numpy as np
import pytest

from tests.ops.backends.cuda.host.cupy import HostCupy
from tests.ops.backends.cuda.host.executor import Executor, KernelFault
from voxwarp._common.errors import InputError
from voxwarp.ops.backends.cuda import launch, norms, sampling, sources
from voxwarp.ops.backends.cuda.gpu import Gpu


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.pop("found"), "takes x, found, count"),
        (lambda a: a.update(extra=1), "takes x, found, count"),
        (lambda a: a.update(x=a["found"]), "x must be float32, not int32"),
        (lambda a: a.update(x=a["x"][::2]), "x must be contiguous"),
        (lambda a: a.update(x=np.zeros(8, np.float32)), "x must be an array on cuda:0"),
        (lambda a: a.update(count=8.0), "count must be int64, not float"),
    ],
)
def test_wrong_arguments_never_reach_a_kernel(gpu, change, message):
    arguments = {"x": gpu.zeros((8,)), "found": gpu.zeros((1,), np.int32), "count": 8}
    change(arguments)
    with pytest.raises(TypeError, match=message):
        launch.Launch(gpu, "find_not_finite", ("float", 1), **arguments)


def test_a_size_that_does_not_fit_its_type_is_refused(gpu):
    with pytest.raises(InputError, match="too large"):
        sampling.grid_sample(
            gpu, gpu.empty((0, 1, 1, 2**31)), gpu.empty((0, 1, 1, 1)), theta=gpu.empty((0, 2, 3))
        )


def test_a_huge_count_stays_within_the_grid_limit():
    gpu = Gpu(HostCupy(), 0)  # its kernels assert the limits and do nothing
    arrays = {"x": gpu.empty((1,)), "found": gpu.empty((1,), np.int32)}
    launch.Launch(gpu, "find_not_finite", ("float", 1), **arrays, count=2**50)()
    assert gpu.cupy.events[-1][0] == "find_not_finite<float, 1>"


def host_gpu_with(file, old, new):
    assert sources.source(file).count(old) == 1
    return Gpu(HostCupy(Executor({file: sources.source(file).replace(old, new)})), 0)


def test_division_is_exact_up_to_63_bits():
    probe = """template <class T, int Width> KERNEL probe(i64 n, Divisor d, i64* out) {
        const i64 remainder = peel(n, d); out[0] = n, out[1] = remainder; }
        const bool probe_added = add_kernel("probe", probe<float, 1>);"""
    executor = Executor({"finite.cu": sources.source("finite.cu") + probe})
    divisor = next(p for p in sources.parameters("normalise", ("float", 1)) if p.name == "rows")
    rng, out = random.Random(0), np.zeros(2, np.int64)
    for _ in range(1000):
        d = max(1, rng.choice([rng.getrandbits(b := rng.randrange(62)), 2**b, 2**b + 1]))
        n = rng.choice([rng.getrandbits(rng.randrange(64)), 2**31 - 1, 2**31, 2**63 - 1, d - 1, d])
        arguments = [np.int64(n).tobytes(), launch._by_value(d, divisor.dtype, "d").tobytes(), out]
        executor.launch("probe", 1, 1, arguments, [False, False, True])
        assert tuple(out) == divmod(n, d)
    executor.close()


def test_a_planted_index_error_fails():
    gpu = host_gpu_with("finite.cu", "(x + i * Width)", "(x + (i + 1) * Width)")
    inside_an_arena = gpu.zeros((64,))[16:32]
    with pytest.raises(KernelFault, match="heap-buffer-overflow"):
        norms.find_not_finite(gpu, inside_an_arena, gpu.zeros((1,), np.int32))()


def test_a_misaligned_wide_access_fails(host_gpu):
    arrays = {"x": host_gpu.zeros((9,))[1:], "found": host_gpu.zeros((1,), np.int32)}
    with pytest.raises(KernelFault, match="misaligned"):
        launch.Launch(host_gpu, "find_not_finite", ("float", 4), **arrays, count=2)()


def test_a_planted_race_gives_wrong_values():
    gpu = host_gpu_with("moments.cu", "__syncthreads();\n    if (row + kept", "if (row + kept")
    x = np.random.default_rng(0).normal(size=(1, 2, 64, 64)).astype(np.float32).cumsum(2)
    y = gpu.empty(x.shape)
    launches = norms.norm(gpu, gpu.upload(x), y, gpu.zeros((2,)), gpu.zeros((2,)), groups=2)
    launch.run(launches[:1])
    gpu.cupy.executor.close()
    counts = launches[0]._arguments[1].get()[..., 0].sum(axis=1)
    assert (counts != 64 * 64).any()
