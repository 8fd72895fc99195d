"""The public functions on arrays that lie on the GPU."""

import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.conftest import ROOT
from tests.ops.backends.cuda.host.cupy import wrap
from tests.ops.backends.cuda.networks import noise
from tests.test_docs import examples, write_model
from voxwarp._common.errors import InputError
from voxwarp.ops import grid_sample, resize_nearest
from voxwarp.ops.arrays import placement

X, GRID = noise(2, 8, 3, 4, 5), noise(2, 2, 3, 4, 3)
SAMPLED = F.grid_sample(torch.from_numpy(X), torch.from_numpy(GRID), align_corners=False)
LAYOUTS = {
    "dense": lambda gpu, x: gpu.upload(x),
    "channels last": lambda gpu, x: gpu.upload(np.moveaxis(x, 1, -1)).transpose(0, 4, 1, 2, 3),
    "strided": lambda gpu, x: gpu.upload(x[..., ::-1].repeat(2, 1))[:, ::2, ..., ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_torchs_values(gpu, layout):
    x = LAYOUTS[layout](gpu, X)
    np.testing.assert_allclose(grid_sample(x, gpu.upload(GRID)).get(), SAMPLED, atol=1e-5)
    expected = F.interpolate(torch.from_numpy(X), scale_factor=(2, 1.5, 0.5))
    np.testing.assert_array_equal(resize_nearest(x, (2, 1.5, 0.5)).get(), expected)
    out = gpu.empty(SAMPLED.shape)
    assert grid_sample(x, gpu.upload(GRID), out=out) is out
    np.testing.assert_allclose(out.get(), SAMPLED, atol=1e-5)


@pytest.mark.parametrize("layout", ["dense", "channels last"])
def test_nothing_is_copied(host_gpu, layout):
    x, grid = LAYOUTS[layout](host_gpu, X), host_gpu.upload(GRID)
    host_gpu.cupy.events.clear()
    y = grid_sample(x, grid)
    assert [what[:7] for what, _ in host_gpu.cupy.events] == ["allocat", "sample_"]
    assert y.flags.c_contiguous == x.flags.c_contiguous


def test_torch_tensors_are_shared_and_come_back_as_tensors(gpu, request, monkeypatch):
    class OnGpu(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 0

    real = request.config.getoption("--gpu")
    if real and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    if not real:
        monkeypatch.setattr(torch, "from_dlpack", lambda array: torch.from_numpy(array.values))
        monkeypatch.setattr(gpu.cupy, "from_dlpack", lambda t: wrap(gpu.cupy, t.numpy()))
    x, grid, out = (
        tensor.cuda() if real else tensor.as_subclass(OnGpu)
        for tensor in (torch.tensor(X), torch.tensor(GRID), torch.zeros(SAMPLED.shape))
    )
    assert grid_sample(x.requires_grad_(), grid, out=out) is out
    for result in (out, grid_sample(x, grid)):
        np.testing.assert_allclose(result.cpu().numpy(), SAMPLED, atol=1e-5)


def test_work_is_ordered_with_the_callers_stream(host_gpu):
    x, cupy, ours = host_gpu.upload(X), host_gpu.cupy, host_gpu.stream.ptr
    with cupy.cuda.Stream() as theirs:
        cupy.events.clear()
        resize_nearest(x, 2)
    first, *between, last = cupy.events
    assert (first, last) == ((f"wait for {theirs.ptr}", ours), (f"wait for {ours}", theirs.ptr))
    assert {stream for _, stream in between} == {ours}


def test_wrong_arrays_are_refused(gpu):
    x, grid, memory = gpu.upload(X), gpu.upload(GRID), gpu.zeros((2, 1, 2, 2))
    for message, call in {
        "some are not": lambda: grid_sample(x, GRID),
        "can't take arrays of float64": lambda: grid_sample(gpu.upload(X, "f8"), grid),
        "a grid for an input": lambda: grid_sample(x, grid[..., :2]),
        "the result is float32": lambda: grid_sample(x, grid, out=gpu.empty(SAMPLED.shape, "f2")),
        "C-contiguous": lambda: resize_nearest(x, 1, out=gpu.empty(X.shape)[::-1]),
        "overlaps": lambda: resize_nearest(memory[::-1], 1, out=memory),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_frames_are_the_same_on_both_devices(gpu):
    pixels = np.arange(256 * 3, dtype=np.uint8).reshape(16, 16, 3)[:, ::-1]
    on_host, there = (placement.to_planes(pixels, device) for device in ("cpu", "cuda:0"))
    np.testing.assert_array_equal(placement.to_host(there), on_host)
    for planes in (on_host, there):
        back = placement.to_pixels(planes)
        assert back.wait()
        np.testing.assert_array_equal(back.value, pixels)
    for device in ("cpu", "cuda:0"):
        assert not placement.to_pixels(placement.to_device(on_host * np.nan, device)).wait()


def test_the_stand_in_promises_nothing_that_cupy_lacks(host_gpu):
    import cupy

    fake, own = host_gpu.cupy, {"executor", "total", "used", "events", "local", "recording"}
    own |= {"arriving", "waits", "clock", "done_until", "wait_for", "stream"}
    for ours, theirs in [
        (fake, cupy),
        (fake.cuda, cupy.cuda),
        (fake.cuda.memory, cupy.cuda.memory),
        (fake.cuda.runtime, cupy.cuda.runtime),
        (fake.cuda.Stream(), cupy.cuda.Stream.null),
        (fake.cuda.Stream().record(), cupy.cuda.Event),
        (fake.get_default_memory_pool(), cupy.cuda.MemoryPool),
        (fake.ndarray, cupy.ndarray),
    ]:
        names = {name for name in dir(ours) if name[0] != "_"} - own - {"log", "queue", "downloads"}
        assert names <= set(dir(theirs))


def test_the_manuals_example_runs(gpu, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", gpu.cupy)
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    exec(*examples(ROOT / "docs/cuda.md"), names := {})
    assert names["y"].get().shape == (1, 4, 64, 64, 64)
