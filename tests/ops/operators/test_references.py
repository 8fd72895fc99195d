"""The NumPy references, which all kernels are held to, against torch and stock ONNX Runtime."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.ops.cases import TABLE, cases
from tests.ops.graphs import Graph, assert_close, stock
from voxwarp.ops.operators import OPERATORS

ACTIVATIONS = {
    "": lambda x, a: x,
    "Relu": lambda x, a: F.relu(x),
    "LeakyRelu": lambda x, a: F.leaky_relu(x, a["alpha"]),
    "PRelu": lambda x, a: F.prelu(x, torch.tensor(a["slopes"], dtype=x.dtype)),
    "Clip": lambda x, a: x.clamp(a["alpha"], a["beta"]),
    "Elu": lambda x, a: F.elu(x, a["alpha"]),
    "Sigmoid": lambda x, a: x.sigmoid(),
    "Silu": lambda x, a: F.silu(x),
    "HardSwish": lambda x, a: F.hardswish(x),
    "Gelu": lambda x, a: F.gelu(x),
    "Tanh": lambda x, a: x.tanh(),
}


def tensors(case, move=False):
    found = [a if a is None else torch.from_numpy(a).double() for a in case.inputs]
    return [t.movedim(-1, 1) if move and t is not None and t.ndim > 1 else t for t in found]


def torch_pads(pads):
    return np.reshape(pads, (2, -1)).T[::-1].ravel().tolist()


def check_last(case, y):
    y = ACTIVATIONS[case.attributes.get("activation", "")](y, case.attributes)
    assert_close(case.expected(), y.movedim(1, -1).numpy(), 1e-9)


def sampled(x, grid, a):
    mode = "bilinear" if a["mode"] == "linear" else "nearest"
    return F.grid_sample(x, grid, mode, a["padding_mode"], bool(a["align_corners"])).numpy()


def test_every_operator_has_cases():
    assert set(TABLE) == set(OPERATORS)


def test_grid_sample():
    for case in cases("GridSample"):
        x, grid = tensors(case)
        # torch's 4D and 5D kernels disagree on what is not finite; test_functional.py has our rule.
        finite = np.broadcast_to(grid.isfinite().all(-1)[:, None], case.expected().shape)
        assert_close(case.expected()[finite], sampled(x, grid, case.attributes)[finite], 1e-9)


def test_affine_grid_sample():
    for case in cases("AffineGridSample"):
        (x, theta), a = tensors(case), case.attributes
        grid = F.affine_grid(theta, [*x.shape[:2], *a["size"]], bool(a["grid_align_corners"]))
        assert_close(case.expected(), sampled(x, grid, a), 1e-9)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize(mode):
    for case in (case for seed in range(3) for case in cases(f"Resize{mode.title()}", seed)):
        a, x = {"channels_last": 1, "nearest_mode": "floor"} | case.attributes, case.inputs[0]
        g = Graph(opset=11 if a["coordinate_mode"] == "tf_half_pixel_for_nn" else 19)
        x = np.moveaxis(x, -1, 1) if a["channels_last"] else x
        target = (
            [np.zeros(0), [*x.shape[:2], *a["size"]]] if a["size"] else [[1.0, 1, *a["scales"]]]
        )
        y = g.Resize(
            g.feed(x),
            np.zeros(0),
            *target,
            coordinate_transformation_mode=a["coordinate_mode"],
            mode=mode,
            nearest_mode=a["nearest_mode"],
        )
        found = stock(g.model(y, dtype=x.dtype), g.feeds)[y]
        found = np.moveaxis(found, 1, -1) if a["channels_last"] else found
        assert_close(case.expected(), found, case.tolerance)


def test_conv():
    for case in cases("Conv"):
        (x, weight, bias, residual), a = tensors(case, move=True), case.attributes
        conv = F.conv2d if x.ndim == 4 else F.conv3d
        x = F.pad(x, torch_pads(a["pads"]))
        y = conv(x, weight, bias, a["strides"], 0, a["dilations"], a["group"])
        check_last(case, y if residual is None else y + residual)


def test_conv_transpose():
    for case in cases("ConvTranspose"):
        (x, weight, bias, residual), a = tensors(case, move=True), case.attributes
        conv = F.conv_transpose2d if x.ndim == 4 else F.conv_transpose3d
        y = conv(x, weight, bias, a["strides"], 0, a["output_padding"], a["group"], a["dilations"])
        y = F.pad(y, [-n for n in torch_pads(a["pads"])])
        check_last(case, y if residual is None else y + residual)


def test_pool():
    for case in cases("Pool"):
        (x,), a = tensors(case, move=True), case.attributes
        maximum = a["mode"] == "max"
        x = F.pad(x, torch_pads(a["pads"]), value=-np.inf if maximum else 0)
        if maximum:
            pool = F.max_pool2d if x.ndim == 4 else F.max_pool3d
            check_last(case, pool(x, a["kernel_shape"], a["strides"], 0, a["dilations"]))
        else:
            conv, channels = F.conv2d if x.ndim == 4 else F.conv3d, x.shape[1]
            box = x.new_ones(channels, 1, *a["kernel_shape"]) / np.prod(a["kernel_shape"])
            check_last(case, conv(x, box, None, a["strides"], 0, a["dilations"], channels))


def test_norm():
    for case in cases("Norm"):
        x, scale, bias, *maps = tensors(case, move=True)
        y = F.group_norm(x.contiguous(), case.attributes["groups"], scale, bias)
        y = y * (1 + maps[0]) + sum(maps[1:]) if maps else y
        check_last(case, y)


def test_bias_split_gelu():
    for case in cases("BiasSplitGelu"):
        left, right = sum(tensors(case)).chunk(2, -1)
        assert_close(case.expected(), (left * F.gelu(right)).numpy(), 1e-9)
