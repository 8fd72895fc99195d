"""Each rule on its pattern and on near misses. `check` holds the results to stock ONNX Runtime."""

import itertools
import math

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.ops.graphs import Graph, assert_same, stock
from voxwarp.ops import Session

CONV, NORM = "voxwarp.Conv", "voxwarp.Norm"


def kinds(g, *outputs, ours=True):
    """The operators after the passes, but for the transposes at either end."""
    g.check(*outputs, ours=ours)
    return {kind: n for kind, n in g.optimized(*outputs)[0].items() if kind != "Transpose"}


def reasons(g, *outputs, target="cpu"):
    return " ".join(reason for _, reason in g.optimized(*outputs, target=target)[2].refused)


def test_shape_arithmetic_folds_through_our_operators():
    g = Graph()
    x = g.upsample(g.conv(g.input(1, 3, 5, 6, declared=["n", 3, "h", "w"]), 3, 4), 2, 2)
    size = g.Concat(g.Slice(g.Shape(x), [0], [2]), g.Mul(g.Shape(x, start=2), 2), axis=0)
    assert kinds(g, g.Resize(x, None, None, size)) == {CONV: 1, "voxwarp.ResizeNearest": 2}


def test_a_branch_on_shapes_is_inlined():
    g = Graph()
    x = g.conv(g.input(1, 3, 5, 6, declared=["n", 3, "h", "w"]), 3, 4)
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op, [x], [side])],
            side,
            [],
            [helper.make_tensor_value_info(side, TensorProto.FLOAT, None)],
        )
        for side, op in (("then", "Relu"), ("else", "Neg"))
    }
    y = g.If(g.Equal(g.Gather(g.Shape(x), 0), 1), **branches)
    assert kinds(g, g.conv(y, 4, 2)) == {CONV: 2}


def test_random_numbers_are_not_folded():
    g = Graph()
    y = g.Add(g.conv(g.input(1, 3, 5, 6), 3, 4), g.RandomNormal(shape=[1, 4, 5, 6]))
    session = Session(g.model(y))
    assert not np.array_equal(session.run(g.feeds)[y], session.run(g.feeds)[y])


def test_norms_and_scaling_fold_into_weights():
    g = Graph()
    x = g.batch_norm(g.conv(g.Pad(g.input(2, 3, 5, 6), [0, 0, 1, 0, 0, 0, 2, 1]), 3, 4), 4)
    x = g.ConvTranspose(g.Sub(2.0, g.Div(x, g.normal(4, 1, 1))), g.normal(4, 5, 2, 2))
    assert kinds(g, g.batch_norm(x, 5)) == {CONV: 1, "voxwarp.ConvTranspose": 1}


def test_a_convolution_with_two_readers_keeps_its_weights():
    g = Graph()
    x = g.conv(g.input(1, 4, 4, 4), 4, 4)
    outputs = g.batch_norm(x, 4), g.Relu(x)
    assert kinds(g, *outputs) == {CONV: 1, "Mul": 1, "Add": 1, "Relu": 1}
    assert "used elsewhere" in reasons(g, *outputs)


def test_a_constant_along_the_width_is_no_bias():
    g = Graph()
    assert kinds(g, g.Mul(g.conv(g.input(1, 4, 4, 4), 4, 4), g.normal(4))) == {CONV: 1, "Mul": 1}


def test_padding_that_is_not_zero_stays():
    g = Graph()
    y = g.conv(g.Pad(g.input(1, 3, 5, 6), [0, 0, 1, 1] * 2, mode="reflect"), 3, 4)
    assert kinds(g, y) == {"Pad": 1, CONV: 1}


def gelu(g, x, order, half=0.5):
    factors = [x, half, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)]
    a, b, c = (factors[i] for i in order)
    return g.Mul(g.Mul(a, b), c)


@pytest.mark.parametrize(
    "activation",
    [
        lambda g, x: g.Mul(g.Sigmoid(x), x),
        lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
        lambda g, x: g.PRelu(x, g.normal(4, 1, 1)),
        lambda g, x: g.Clip(x, None, 0.5),
        lambda g, x: g.Gelu(x),
        *(lambda g, x, o=o: gelu(g, x, o) for o in itertools.permutations(range(3))),
    ],
)
def test_residual_and_activation_fuse(activation):
    g = Graph()
    x = g.input(1, 4, 5, 6)
    assert kinds(g, activation(g, g.Add(x, g.conv(x, 4, 4)))) == {CONV: 1}


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda g, x: g.Mul(x, g.HardSigmoid(x)),
        lambda g, x: g.Add(x, g.Sigmoid(x)),
        lambda g, x: g.Gelu(x, approximate="tanh"),
        lambda g, x: gelu(g, x, (0, 2, 1), half=0.6),
        lambda g, x: g.PRelu(x, g.normal(6)),
        lambda g, x: g.Add(x, x),
        lambda g, x: g.Add(x, g.input(1, 4, 1, 6)),
        lambda g, x: g.Add(g.Relu(x), g.input(1, 4, 5, 6)),
    ],
)
def test_near_misses_do_not_fuse(near_miss):
    g = Graph()
    assert len(kinds(g, near_miss(g, g.conv(g.input(1, 4, 5, 6), 4, 4)))) > 1


def group_norm(g, x, groups, channels, shape):
    grouped = g.InstanceNormalization(g.Reshape(x, shape), np.ones(groups), np.zeros(groups))
    y = g.Reshape(grouped, g.Shape(x))
    return g.Add(g.Mul(y, g.normal(channels, 1, 1)), g.normal(channels, 1, 1))


@pytest.mark.parametrize("form", [[0, 3, -1], [2, 3, 60], "node"])
def test_group_norm_with_silu(form):
    g = Graph(opset=21)
    x = g.input(2, 6, 5, 6)
    if form == "node":
        y = g.GroupNormalization(x, g.normal(6), g.normal(6), num_groups=3)
    else:
        y = group_norm(g, x, 3, 6, form)
    assert kinds(g, g.Mul(y, g.Sigmoid(y))) == {NORM: 1}


def test_groups_across_the_batch_are_no_group_norm():
    g = Graph()
    assert NORM not in kinds(g, group_norm(g, g.input(2, 6, 5, 6), 3, 6, [1, 3, -1]), ours=False)


def test_spade_is_one_kernel():
    g = Graph()
    normed = g.instance_norm(g.upsample(g.conv(g.input(1, 3, 4, 4), 3, 8), 2, 2), 8)
    style = g.input(1, 5, 8, 8)
    gain, offset = g.conv(style, 5, 8), g.conv(style, 5, 8)
    plan = g.check(g.LeakyRelu(g.Add(g.Mul(normed, g.Add(gain, 1.0)), offset)))
    assert plan == {"Transpose": 3, "Conv": 1, "Normalizer": 1, "Spade": 1}


def test_spade_with_given_maps_is_one_pass():
    g = Graph()
    x, gain, offset = (g.input(1, 5, 8, 8) for _ in range(3))
    y = g.Add(offset, g.Mul(g.Add(1.0, gain), g.instance_norm(x, 5)))
    assert kinds(g, y) == {NORM: 1}


def unet(g, factors, norm):
    rank = len(factors)

    def block(x, inputs, outputs):
        return g.LeakyRelu(norm(g.conv(x, inputs, outputs, [3] * rank), outputs))

    skip = block(g.input(1, 2, *(3 * f for f in factors)), 2, 8)
    x = block(g.MaxPool(skip, kernel_shape=factors, strides=factors), 8, 16)
    x = block(g.Concat(g.upsample(x, *factors), skip, axis=1), 24, 8)
    return g.Softmax(g.conv(x, 8, 3, [1] * rank), axis=1)


@pytest.mark.parametrize("factors", [(2, 2), (4, 4), (2, 2, 2), (1, 2, 2), (4, 4, 4), (3, 1, 2)])
def test_a_unet_stores_nothing_upsampled_joined_or_normalised(factors):
    g = Graph()
    plan = g.check(unet(g, factors, g.instance_norm))
    assert plan == {"Transpose": 1, "Conv": 4, "Normalizer": 3, "Pool": 1}


@pytest.mark.parametrize("factors", [(2, 2), (4, 4), (2, 2, 2), (1, 2, 2), (3, 1, 2)])
def test_upsampling_becomes_a_transposed_convolution(factors):
    g = Graph(opset=11)
    y = unet(g, factors, g.batch_norm)
    found, model, _ = g.optimized(y, target="portable")
    assert found["ConvTranspose"] == 1 and not found["Resize"] + found["Concat"]
    assert_same(stock(model, g.feeds), stock(g.model(y), g.feeds))


def test_only_plain_repetition_is_folded():
    g = Graph()
    x = g.input(1, 3, 4, 4)
    outputs = [
        g.conv(g.upsample(x, 2, 2, nearest_mode="ceil"), 3, 4),
        g.conv(g.upsample(x, 1.5, 2), 3, 4),
        g.conv(g.Resize(x, None, [1.0, 1, 2, 2], mode="linear"), 3, 4),
        g.conv(g.upsample(x, 2, 2), 3, 4, strides=[2, 1]),
    ]
    g.check(*outputs)
    assert g.optimized(*outputs, target="portable")[0] == {"Resize": 4, "Conv": 4}
    assert "stride" in reasons(g, *outputs, target="portable")


def test_a_1x1_convolution_runs_before_the_upsampling():
    g = Graph(opset=12)
    y = g.conv(g.upsample(g.input(1, 9, 4, 4), 2, 3), 9, 2, (1, 1))
    g.check(y)
    steps = Session(g.model(y)).explain(g.feeds).steps
    assert [step.shape for step in steps if step.op == "Conv"] == [(1, 4, 4, 2)]


@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 3, 4, 5, 6)])
def test_an_affine_grid_is_never_stored(size):
    g, rank = Graph(), len(size) - 2
    grid = g.AffineGrid(g.input(2, rank, rank + 1), list(size), align_corners=1)
    assert g.check(g.GridSample(g.input(2, 3, *[5] * rank), grid)) == {"AffineGridSample": 1}


def test_what_our_kernels_lack_is_left_to_the_runtime():
    g = Graph()
    x = g.input(1, 4, 6, 6)
    outputs = [
        g.GridSample(x, g.input(1, 3, 3, 2), mode="cubic"),
        g.Resize(x, None, [1.0, 2, 1, 1]),
        g.Conv(x, g.input(2, 4, 3, 3)),
        g.ConvTranspose(x, g.normal(4, 1, 2, 2), output_shape=[7, 7]),
        g.AveragePool(g.conv(x, 4, 4), kernel_shape=[3, 3], pads=[1] * 4),
    ]
    left = ["GridSample", "Resize", "Conv", "ConvTranspose", "AveragePool", CONV]
    assert kinds(g, *outputs) == dict.fromkeys(left, 1)


@pytest.mark.parametrize(("kernel", "ours"), [((1, 1), False), ((3, 3), True)])
def test_a_network_of_depthwise_and_1x1_convolutions_stays_with_the_runtime(kernel, ours):
    g = Graph()
    x = g.input(1, 32, 24, 24)
    for _ in range(4):
        x = g.Relu(g.conv(g.conv(x, 32, 32, group=32), 32, 32, kernel))
    assert g.check(x, ours=ours) == ({"Transpose": 2, "Conv": 8} if ours else {"OnnxRuntime": 1})


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_that_round_up(op):
    for size, kernel, stride, pad in itertools.product((5, 6), (2, 3), (2, 3), (0, 1)):
        g = Graph()
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        g.check(g.op(op, g.conv(g.input(1, 3, size, 7), 3, 4), ceil_mode=1, **window))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_too_small_to_change_the_size(mode):
    g = Graph()
    g.check(g.Resize(g.conv(g.input(1, 3, 10, 10), 3, 4), None, [1, 1, 1.05, 1.05], mode=mode))
