"""Both convolution algorithms, whatever the cost model would choose, with all that they fuse."""

import numpy as np
import pytest

from tests.ops.cases import CHANNELS, pick, sizes
from tests.ops.graphs import Graph, assert_same
from voxwarp.ops import Session
from voxwarp.ops.cpu import steps, winograd
from voxwarp.ops.cpu.direct import Direct
from voxwarp.ops.cpu.layer import Layer, Machine


@pytest.fixture(params=["direct", "winograd"])
def algorithm(request, monkeypatch):
    """Any of the candidates, in blocks small enough that there are several."""
    rng = np.random.default_rng(0)

    def choose(layer, machine, mode):
        found = winograd.candidates(layer, machine) if request.param == "winograd" else []
        plan = pick(rng, found) if found else Direct(layer, machine, mode)
        plan.block = tuple(sizes(rng, 3, high=5))
        return plan

    monkeypatch.setattr(steps, "choose", choose)


def random_layer(seed):
    """A concatenation of upsampled, normalised parts, convolved, with a residual or SPADE."""
    g = Graph(seed)
    rng, rank = g.rng, 2 + seed % 2
    batch, outputs = int(rng.integers(1, 3)), pick(rng, [*CHANNELS, 130])
    kernel = [pick(rng, [3, 3, 3, 3, 1, 2, 5, 7]) for _ in range(rank)]
    factors = np.array([pick(rng, [1, 2, 2, 3, 4]) for _ in range(rank)])
    low = np.array(sizes(rng, rank, low=2, high=14 // rank))
    size, parts, inputs = (low * factors).tolist(), [], 0
    for _ in range(rng.integers(1, 4)):
        channels, upsampled = pick(rng, CHANNELS[:11]), rng.random() < 0.5
        x = g.input(batch, channels, *(low.tolist() if upsampled else size))
        x = g.LeakyRelu(g.instance_norm(x, channels)) if rng.random() < 0.5 else x
        parts.append(g.upsample(x, *factors) if upsampled else x)
        inputs += channels
    x = g.Concat(*parts, axis=1)
    before = [int(rng.integers(k)) for k in kernel]
    pads = before + [k - 1 - n for k, n in zip(kernel, before, strict=True)]
    y, other = g.conv(x, inputs, outputs, kernel, pads=pads), g.input(batch, outputs, *size)
    ending = seed // 2 % 4
    if ending == 0:
        y = g.Elu(g.Add(y, other))
    elif ending > 1:
        y = g.Mul(g.instance_norm(other, outputs), g.Add(y, 1.0))
        y = g.Add(y, g.conv(x, inputs, outputs, kernel, pads=pads)) if ending == 3 else y
    return g, g.instance_norm(y, outputs)


def test_fused_layers(isa, algorithm):
    for seed in range(24):
        g, y = random_layer(seed)
        plan = g.check(y)
        assert plan["Conv"] + plan["Spade"] == 1, seed


def test_results_do_not_depend_on_the_thread_count():
    g = Graph()
    x = g.conv(g.input(1, 20, 9, 14, 18), 20, 200, (3, 3, 3))
    x = g.conv(g.Relu(g.instance_norm(x, 200)), 200, 140, (3, 3, 3), strides=[2, 1, 1])
    model = g.model(g.instance_norm(x, 140))
    one, *others = (Session(model, threads=threads).run(g.feeds) for threads in (1, 2, 5, 32))
    for results in others:
        assert_same(results, one, tolerance=0)


def test_results_too_large_for_the_cache_are_streamed_whole(isa):
    g = Graph()
    x = g.conv(g.input(1, 2, 225, 223), 2, 128, (1, 1))
    y = g.conv(g.instance_norm(x, 128), 128, 126, (1, 1), group=2)
    assert g.check(x, y)["Conv"] == 2


@pytest.mark.parametrize("machine", [Machine(16, 32), Machine(8, 16), Machine(4, 32)])
def test_the_cost_model(machine):
    def chosen(inputs, outputs, size, kernel):
        ones, pads = (1, 1, 1), (kernel // 2,) * 3
        layer = Layer(1, (inputs,), (ones,), outputs, size, (kernel,) * 3, ones, ones, pads)
        return steps.choose(layer, machine, "dense").kernel

    assert chosen(32, 32, (96, 96, 96), 3) == "winograd"
    assert chosen(142, 22, (16, 64, 64), 7) == "winograd"
    assert chosen(320, 320, (2, 2, 2), 3) == "direct"
