"""Nearest Resize reads the cells that ONNX Runtime reads, on both devices' kernels."""

import itertools

import numpy as np
import pytest

from tests.ops.graphs import Graph
from voxwarp.ops import resize_nearest
from voxwarp.ops.core.runtime import onnxruntime

SIZES = range(1, 65)
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil"]
MODES = [
    {"coordinate_mode": coordinates, "nearest_mode": rounding}
    for coordinates, rounding in itertools.product(
        ("half_pixel", "asymmetric", "half_pixel_symmetric"), ROUNDINGS
    )
]


def cases(modes):
    """Images that number their cells, a size, and ONNX Runtime's result. Each has two pairs of
    sizes, so that all pairs up to 64 come up."""
    g = Graph(opset=19)
    x, sizes = g.input(1, 1, 1, 1, declared="nchw"), g.feed(np.zeros(4, np.int64))
    names = dict(
        zip(("coordinate_transformation_mode", "nearest_mode"), modes.values(), strict=True)
    )
    model = g.model(g.Resize(x, None, None, sizes, **names)).SerializeToString()
    stock = onnxruntime().InferenceSession(model, None, providers=["CPUExecutionProvider"])
    for n, m in itertools.combinations_with_replacement(SIZES, 2):
        image = np.arange(n * m, dtype=np.float32).reshape(1, 1, n, m)
        yield image, (m, n), stock.run(None, {x: image, sizes: np.array([1, 1, m, n])})[0]


def test_a_position_just_past_a_half_is_a_tie():
    x = np.arange(20.0).reshape(1, 1, 1, 20)
    modes = {"coordinate_mode": "half_pixel", "nearest_mode": "round_prefer_floor"}
    assert resize_nearest(x, size=(1, 26), **modes)[0, 0, 0, 19] == 14


@pytest.mark.parametrize("modes", MODES, ids=lambda modes: "-".join(modes.values()))
def test_on_the_cpu(modes):
    for image, size, expected in cases(modes):
        assert np.array_equal(resize_nearest(image, size=size, **modes), expected), size


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_on_the_gpu(gpu, rounding):
    """The kernels of both devices read the same tables, so one coordinate mode is enough."""
    modes = {"coordinate_mode": "half_pixel", "nearest_mode": rounding}
    for image, size, expected in cases(modes):
        found = resize_nearest(gpu.upload(image), size=size, **modes).get()
        assert np.array_equal(found, expected), size
