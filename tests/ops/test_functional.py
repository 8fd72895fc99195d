import itertools
import os
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.ops.cases import cases, normal
from tests.ops.graphs import Graph, assert_close, stock
from voxwarp.ops import VoxwarpError, grid_sample, resize_nearest

RNG = np.random.default_rng(0)
X, GRID = normal(RNG, 2, 3, 4, 5, 6), normal(RNG, 2, 3, 4, 7, 3)


def by_torch(x, grid, *modes):
    modes = modes or ("bilinear", "zeros", False)
    return F.grid_sample(torch.tensor(x.copy()), torch.tensor(grid.copy()), *modes).numpy()


def test_grid_sample_equals_torch_and_onnx_runtime(isa):
    for case in itertools.islice(cases("GridSample", seed=1), 0, None, 2):
        a = case.attributes
        modes = a["mode"].replace("linear", "bilinear"), a["padding_mode"], bool(a["align_corners"])
        found = grid_sample(*case.inputs, *modes)
        assert_close(found, by_torch(*case.inputs, *modes), 2e-5)
        if min(case.inputs[0].shape[2:]) > 1:  # ONNX Runtime divides by 0 to reflect in one cell.
            g = Graph()
            names = ("mode", "padding_mode", "align_corners")
            y = g.GridSample(*map(g.feed, case.inputs), **{name: a[name] for name in names})
            assert_close(found, stock(g.model(y), g.feeds)[y], 2e-5)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_coordinates_that_are_not_finite(isa, rank, mode):
    x = np.arange(1, 5, dtype="f").reshape(*[1] * (rank + 1), 4)
    grid = np.zeros((*[1] * rank, 5, rank), "f")
    grid[..., 0] = np.nan, np.inf, -np.inf, 3e38, -3e38
    assert grid_sample(x, grid, mode, "zeros").ravel().tolist() == [0] * 5
    assert grid_sample(x, grid, mode, "border").ravel().tolist() == [1, 4, 1, 4, 1]
    reflected = grid_sample(x, grid, mode, "reflection").ravel()
    assert reflected[:3].tolist() == [1] * 3 and ((reflected >= 1) & (reflected <= 4)).all()


def test_nan_in_the_image_reaches_only_the_points_that_read_it(isa):
    x = X.copy()
    x[..., 1, 1] = x[..., -2, -2] = np.nan
    assert_close(grid_sample(x, GRID), by_torch(x, GRID), 1e-5)


def test_nearest_rounds_ties_to_even(isa):
    x = np.arange(1, 9, dtype="f").reshape(1, 1, 1, 8)
    grid = np.stack([np.linspace(-1, 1, 9), np.zeros(9)], -1)[None, None].astype("f")
    assert (grid_sample(x, grid, "nearest") == by_torch(x, grid, "nearest", "zeros", False)).all()


def test_arrays_of_any_layout_and_float_type():
    x, grid = np.asfortranarray(X)[:, :, ::-1], np.broadcast_to(GRID[:1, :, ::2], (2, 3, 2, 7, 3))
    assert_close(grid_sample(x, grid), by_torch(x, grid), 1e-5)
    assert (resize_nearest(x, 2) == x.repeat(2, 2).repeat(2, 3).repeat(2, 4)).all()
    x, grid = x.astype(float), grid.astype(float)
    assert_close(grid_sample(x, grid), by_torch(x, grid), 1e-12)
    half = grid_sample(x.astype("f2"), grid)
    assert half.dtype == "f2"
    assert_close(half, by_torch(x, grid), 2e-3)
    assert_close(grid_sample(X.astype(">f4"), GRID), by_torch(X, GRID), 1e-5)


def test_torch_in_torch_out():
    found = grid_sample(torch.tensor(X, requires_grad=True), torch.tensor(GRID))
    assert_close(found.numpy(), by_torch(X, GRID), 1e-5)
    out = torch.zeros(2, 3, 8, 10, 12)
    assert resize_nearest(torch.tensor(X), 2, out=out) is out
    assert out.equal(F.interpolate(torch.tensor(X), scale_factor=2))


def test_empty_results():
    assert grid_sample(X[:0], GRID[:0]).shape == (0, 3, 3, 4, 7)
    assert resize_nearest(X[:, :0], 2).shape == (2, 0, 8, 10, 12)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "f8", "c16"])
def test_resize_equals_torch(isa, dtype):
    x = RNG.integers(0, 3, (2, 2, 5, 37))
    for ours, theirs in [
        ({"scales": (2, 2)}, {"scale_factor": 2}),
        ({"scales": (1.5, 0.5)}, {"scale_factor": (1.5, 0.5)}),
        ({"size": (7, 12)}, {"size": (7, 12)}),
    ]:
        found = resize_nearest(x.astype(dtype), **ours)
        assert found.dtype == dtype
        assert (
            found == F.interpolate(torch.tensor(x).float(), **theirs).numpy().astype(dtype)
        ).all()


def test_a_resize_too_large_for_the_cache(isa):
    x = normal(RNG, 1, 3, 65, 63, 67)
    assert (resize_nearest(x, 2) == x.repeat(2, 2).repeat(2, 3).repeat(2, 4)).all()


def test_offsets_past_32_bits(tmp_path):
    """In a sparse file, of which only the pages that are touched exist."""
    x = np.memmap(tmp_path / "x", "f", "w+", shape=(1, 1, 1700, 1700, 1700))
    x[0, 0, -1, -1, -2:] = 3, 5
    grid = np.array([1 - 1 / 1699, 1, 1], "f").reshape(1, 1, 1, 1, 3)
    assert grid_sample(x, grid, align_corners=True).item() == pytest.approx(4, abs=1e-3)
    assert resize_nearest(x, size=2, coordinate_mode="align_corners").ravel()[-1] == 5
    (tmp_path / "x").unlink()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((2, 3, 3, 4, 8), "f"), r"result is float32 \(2, 3, 3, 4, 7\)"),
        (np.zeros((2, 3, 3, 4, 7)), "is float64"),
        (np.zeros((2, 3, 3, 4, 14), "f")[..., ::2], "contiguous"),
        (read_only(np.zeros((2, 3, 3, 4, 7), "f")), "writable"),
        (GRID.reshape(2, 3, 3, 4, 7), "overlaps"),
        ([], "not an array"),
    ],
)
def test_a_wrong_out_is_refused(out, message):
    with pytest.raises(VoxwarpError, match=message):
        grid_sample(X, GRID, out=out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grid_sample(X, GRID[..., :2]), "grid"),
        (lambda: grid_sample(X, GRID[:1]), "grid"),
        (lambda: grid_sample(X[0, 0], GRID), "2D nor 3D"),
        (lambda: grid_sample(X[:, :, :0], GRID), "nothing to sample"),
        (lambda: grid_sample(X.astype(int), GRID), "int64"),
        (lambda: grid_sample(X, GRID, "cubic"), "cubic"),
        (lambda: grid_sample(X, GRID, padding_mode="wrap"), "zeros, border, reflection"),
        (lambda: resize_nearest(X), "either"),
        (lambda: resize_nearest(X, 2, size=4), "either"),
        (lambda: resize_nearest(X, (2, 2)), "doesn't fit"),
        (lambda: resize_nearest(X, 0), "doesn't fit"),
        (lambda: resize_nearest(X, np.nan), "doesn't fit"),
        (lambda: resize_nearest(X, np.inf), "resize_nearest"),
        (lambda: resize_nearest(X[:, :, :0], size=3), "nothing to"),
        (lambda: resize_nearest(X, size=2.5), "2.5"),
        (lambda: resize_nearest(X.astype(object), 2), "object"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(VoxwarpError, match=message):
        call()


def test_threads_and_forked_children_share_the_kernels():
    x = normal(RNG, 1, 8, 40, 40, 40)
    expected, wrong = resize_nearest(x, 2), []

    def work():
        wrong.extend(1 for _ in range(10) if not np.array_equal(resize_nearest(x, 2), expected))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    if (child := os.fork()) == 0:
        work()
        os._exit(len(wrong))
    assert not wrong and os.waitpid(child, 0)[1] == 0
