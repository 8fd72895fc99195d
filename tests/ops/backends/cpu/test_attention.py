"""Attention with constant biases and masks, which the CPU's lowering finds for its own kernel."""

import numpy as np
import pytest

from tests.ops.graphs import Graph, check_session
from voxwarp.ops import Session
from voxwarp.ops.passes import folding


def windows(g, images=2, count=3, heads=2, tokens=27, size=6, hidden=-100.0, second_reader=False):
    """Swin's attention in `count` windows, as torch exports it, behind a layer of ours."""
    batch, width = images * count, heads * size
    x = g.Elu(g.conv(g.input(batch, 2, 3 * width, tokens), 2, 1, (1, 1)))
    x = g.Reshape(g.Transpose(x, perm=[0, 1, 3, 2]), np.array([batch, tokens, 3, heads, size]))
    x = g.Transpose(x, perm=[2, 0, 3, 1, 4])
    query, key, value = (g.Gather(x, np.int64(index), axis=0) for index in (0, 1, -1))
    scores = g.MatMul(g.Mul(query, np.float32(size**-0.5)), g.Transpose(key, perm=[0, 1, 3, 2]))
    scores = g.Add(scores, g.normal(1, heads, tokens, tokens))
    regions = g.rng.integers(3, size=(2, tokens))[np.arange(count) % 2].astype(np.float32)
    apart = g.Sub(regions.reshape(1, count, 1, 1, tokens), regions.reshape(1, count, 1, tokens, 1))
    mask = g.Where(g.Equal(apart, np.float32(0)), np.float32(0), np.float32(hidden))
    scores = g.Add(g.Reshape(scores, np.array([images, count, heads, tokens, tokens])), mask)
    weights = g.Softmax(g.Reshape(scores, np.array([-1, heads, tokens, tokens])), axis=-1)
    y = g.Transpose(g.MatMul(weights, value), perm=[0, 2, 1, 3])
    return (y, weights) if second_reader else (y,)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tokens": 16, "size": 16, "hidden": -np.inf},
        {"tokens": 101, "size": 33, "images": 1, "hidden": np.finfo(np.float32).min},
    ],
)
def test_windows_with_a_bias_and_a_mask_that_is_too_large_to_fold(isa, options, monkeypatch):
    monkeypatch.setattr(folding, "_GROWTH", 0)
    g = Graph()
    assert g.check(*windows(g, **options), tolerance=1e-5)["Attention"] == 1


def test_weights_that_are_also_an_output_stay_with_onnx_runtime():
    g = Graph()
    assert g.check(*windows(g, second_reader=True))["Attention"] == 0


@pytest.mark.parametrize("bias_is_constant", [True, False])
def test_shared_keys_other_lengths_and_a_scale_after_the_bias(isa, bias_is_constant):
    g = Graph()
    query = g.Relu(g.conv(g.input(2, 2, 40, 8), 2, 3, (1, 1)))
    key, value = g.input(2, 1, 8, 19), g.input(1, 3, 19, 5)
    bias = g.normal(2, 1, 1, 19) if bias_is_constant else g.input(2, 1, 1, 19)
    scores = g.Div(g.Add(bias, g.MatMul(query, key)), np.float32(0.3))
    y = g.MatMul(g.Softmax(scores, axis=3), value)
    assert g.check(y, tolerance=1e-5)["Attention"] == bias_is_constant


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
@pytest.mark.parametrize("width", [12, 32])
def test_a_shifted_swin_block_runs_wholly_on_our_kernels(isa, width, precision, tolerance):
    g, ints = Graph(), np.array

    def linear(x, inputs, outputs):
        weight = g.normal(inputs, outputs, deviation=inputs**-0.5)
        return g.Add(g.normal(outputs), g.MatMul(x, weight))

    def norm(x, channels):
        return g.LayerNormalization(x, g.normal(channels, mean=1), g.normal(channels))

    def cut(x, start, end, axis, step=1):
        return g.Slice(x, ints([start]), ints([end]), ints([axis]), ints([step]))

    def roll(x, shift):
        return g.Concat(cut(x, -shift, 1 << 62, 2), cut(x, 0, -shift, 2), axis=2)

    def regroup(x, split, joined):
        x = g.Transpose(g.Reshape(x, ints([2, *split, width])), perm=[0, 1, 3, 2, 4, 5])
        return g.Reshape(x, ints([*joined, width]))

    x = g.Transpose(g.conv(g.input(2, 3, 10, 14), 3, width), perm=[0, 2, 3, 1])
    padded = g.Pad(norm(x, width), ints([0, 0, 0, 0, 0, 2, 1, 0]))
    tokens = regroup(roll(padded, -2), (3, 4, 3, 5), (18, 20))
    heads = g.Reshape(linear(tokens, width, 3 * width), ints([18, 20, 3, 2, -1]))
    heads = g.Transpose(heads, perm=[2, 0, 3, 1, 4])
    query, key, value = (g.Gather(heads, np.int64(index), axis=0) for index in range(3))
    scores = g.MatMul(g.Mul(query, np.float32(0.1)), g.Transpose(key, perm=[0, 1, 3, 2]))
    mixed = g.MatMul(g.Softmax(g.Add(scores, g.normal(2, 20, 20)), axis=-1), value)
    mixed = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), ints([18, 20, width]))
    back = roll(regroup(linear(mixed, width, width), (3, 3, 4, 5), (2, 12, 15)), 2)
    x = g.Add(x, cut(cut(back, 0, 10, 1), 0, 14, 2))
    x = g.Add(x, linear(g.Gelu(linear(norm(x, width), width, 40)), 40, width))
    merged = g.Concat(*(cut(x, first, 99, 1, step=2) for first in (0, 1)), axis=-1)
    model = g.model(g.Transpose(linear(norm(merged, 2 * width), 2 * width, 9), perm=[0, 3, 1, 2]))
    plan = check_session(Session(model, precision=precision), model, g.feeds, tolerance)
    assert (plan["Attention"], plan["GatherRows"], plan["LayerNorm"]) == (1, 3, 3)
    assert plan["OnnxRuntime"] == 0
