"""All convolution algorithms, whatever the cost model would choose, with all that they fuse."""

import numpy as np
import pytest

from tests.ops.backends.cpu.layers import (
    count_overwrites,
    random_chain,
    random_dilated,
    random_layer,
    random_strided,
)
from tests.ops.cases import CHANNELS, pick, sizes
from tests.ops.graphs import Graph, assert_same, check_session, stock
from voxwarp.ops import Session
from voxwarp.ops.backends.cpu import steps
from voxwarp.ops.backends.cpu.conv import costs, waves
from voxwarp.ops.backends.cpu.conv.layer import Layer, Machine
from voxwarp.ops.backends.cpu.conv.parts import Part


def test_fused_layers(isa, algorithm):
    for seed in range(24):
        g, y = random_layer(seed)
        plan = g.check(y)
        assert plan["Conv"] + plan["Spade"] == 1, seed


@pytest.mark.parametrize("algorithm", ["rowwise"], indirect=True)
def test_dilated_layers(isa, algorithm, monkeypatch):
    monkeypatch.setattr(waves, "_WORTH_BYTES", 0)
    monkeypatch.setattr(waves, "_LEAST_BLOCKS", 1)
    for seed in range(16):
        g = Graph(seed)
        rng, rank = g.rng, 3 - (seed % 4 == 0)
        size = [*sizes(rng, rank - 1, low=5, high=30), pick(rng, [3, 16, 41, 75])]
        x = g.input(1 + (seed % 3 == 0), channels := pick(rng, [1, 5, 9]), *size)
        for outputs in rng.choice([1, 3, 5, 8, 10, 21], 3).tolist():
            kernel = [pick(rng, [1, 3, 3, 5]), 3, pick(rng, [1, 2, 3, 3])][-rank:]
            dilations = rng.choice([1, 2, 3, 8], rank)
            reach = (np.array(kernel) - 1) * dilations
            before = rng.integers(reach + 1)
            window = {"dilations": dilations.tolist(), "pads": [*before, *(reach - before)]}
            x = g.conv(x, channels, outputs, kernel, **window)
            x, channels = g.Relu(x) if seed % 2 else g.Elu(x), outputs
        assert g.check(x)["Conv"] == 3, seed


@pytest.mark.parametrize("algorithm", ["winograd"], indirect=True)
def test_long_kernels_at_a_stride(isa, algorithm):
    for seed in range(16):
        g = Graph(seed)
        rng, rank = g.rng, 2 + seed % 2
        kernel = rng.permutation([pick(rng, [7, 8, 9]), *rng.integers(1, 9, rank - 1)])
        strides = np.where(kernel > 6, rng.integers(2, 4, rank), rng.integers(1, 3, rank))
        shape = [1 + (seed % 3 == 0), *(kernel + rng.integers(0, 24, rank)).tolist()]
        widths = rng.choice([1, 1, 2, 3, 8], rng.integers(1, 3)).tolist()
        parts = [g.input(shape[0], n, *shape[1:]) for n in widths]
        parts[0] = g.Relu(g.instance_norm(parts[0], widths[0]))
        window = {"strides": strides.tolist(), "pads": rng.integers([*kernel, *kernel]).tolist()}
        outputs = pick(rng, [3, 8, 16, 24])
        y = g.conv(g.Concat(*parts, axis=1), sum(widths), outputs, kernel.tolist(), **window)
        session = Session(model := g.model(y))
        assert_same(session.run(g.feeds), stock(model, g.feeds))
        assert "Winograd" in str(session.explain(g.feeds)), seed


@pytest.mark.parametrize("algorithm", ["winograd"], indirect=True)
def test_what_is_done_while_loading_and_storing(isa, algorithm):
    """Norms and activations inside the first transform, and moments inside the last pass."""
    for seed in range(16):
        g = Graph(seed)
        rng, rank = g.rng, 2 + seed // 8
        inputs, outputs = pick(rng, [16, 32, 48]), pick(rng, [1, 8, 12, 40, 48, 144])
        x = g.instance_norm(g.input(2, inputs, *sizes(rng, rank, low=9, high=20)), inputs)
        slope = [None, 0.0, 0.2, 1.5, -0.5][seed % 5]
        x = x if slope is None else g.LeakyRelu(x, alpha=slope) if slope else g.Relu(x)
        kernel = [pick(rng, [3, 3, 4, 5]) for _ in range(rank)]
        y = g.conv(x, inputs, outputs, kernel, pads=[1] * 2 * rank)
        assert g.check(g.instance_norm(y, outputs))["Conv"] == 1, seed


@pytest.mark.parametrize("algorithm", ["winograd"], indirect=True)
@pytest.mark.parametrize("make", [random_dilated, random_strided])
def test_winograd_on_lattices_and_at_stride_two(isa, algorithm, make, monkeypatch):
    monkeypatch.setattr(waves, "_WORTH_BYTES", 0)
    monkeypatch.setattr(waves, "_LEAST_BLOCKS", 1)
    for g, y in map(make, range(12)):
        session = Session(model := g.model(y))
        assert_same(session.run(g.feeds), stock(model, g.feeds))
        # Dilated layers with fewer outputs than a vector has lanes are left to other kernels.
        _, *layers = (step for step in session.explain(g.feeds).steps if step.op == "Conv")
        wide = [step for step in layers if step.shape[-1] >= 16 or make is random_strided]
        assert len(layers) == 2 and all("Winograd" in step.detail for step in wide)


def test_grouped_transposed_layers_and_padded_sums(isa):
    """MedNeXt's way up: two transposed convolutions, each padded, and a skip."""
    for seed in range(10):
        g = Graph(seed)
        rng, rank = g.rng, 2 + seed % 2
        group, each, outputs = [(24, 1, 1), (5, 1, 1), (3, 4, 2), (2, 3, 20), (7, 1, 2)][seed // 2]
        size, stride = sizes(rng, rank, low=2, high=7), [2, 2, 1][seed % 3]
        x, window = g.input(2, group * each, *size), {"strides": [stride] * rank}
        weight = g.normal(group * each, outputs, *[3] * rank)
        bias = g.normal(group * outputs)
        wide = g.ConvTranspose(x, weight, bias, group=group, pads=[1] * 2 * rank, **window)
        short = g.ConvTranspose(x, g.normal(group * each, group * outputs, *[1] * rank), **window)
        before, after = rng.integers(3, size=(2, rank))
        pads = np.array([0, 0, *before, 0, 0, *after])
        skip = g.input(
            2, group * outputs, *((np.array(size) - 1) * stride + 1 + before + after).tolist()
        )
        y = g.Add(skip, g.Add(g.Pad(wide, pads), g.Pad(short, pads)))
        y = g.conv(g.Pad(g.Relu(y), pads), group * outputs, 4, [1] * rank)
        session = Session(model := g.model(y))
        assert check_session(session, model, g.feeds)["ConvTranspose"] == 2, seed
        assert "Pad" not in str(session.explain(g.feeds))


def test_the_last_layer_writes_its_channels_first(isa):
    for seed in range(12):
        g = Graph(seed)
        rng, rank = g.rng, 2 + seed % 2
        size, classes = (
            [*sizes(rng, rank - 1, low=2, high=6), pick(rng, [3, 50, 300])],
            pick(rng, CHANNELS[1:]),
        )
        widths = rng.choice(CHANNELS[:11], 2).tolist()
        parts = [g.Relu(g.instance_norm(g.input(1 + (seed < 4), n, *size), n)) for n in widths]
        y = g.conv(g.Concat(*parts, axis=1), sum(widths), classes, [1] * rank)
        y = [y, g.Softmax(y, axis=1), g.Sigmoid(y)][seed % 3]
        session = Session(model := g.model(y))
        check_session(session, model, g.feeds)
        assert "to channels first" in session.explain(g.feeds).steps[-1].detail, seed


def test_narrow_dilated_layers_run_along_the_rows():
    geometry = (256,) * 3, (3, 3, 3), (1, 1, 1), (8, 8, 8), (8, 8, 8)
    for machine in (Machine(4, 16), Machine(8, 16), Machine(16, 32)):
        chosen = steps.choose(Layer(1, (5,), ((1, 1, 1),), 5, *geometry), machine, "dense")
        assert chosen.kernel == "rowwise"


def test_results_may_overwrite_their_inputs(isa, algorithm, monkeypatch):
    monkeypatch.setattr(waves, "_WORTH_BYTES", 0)
    monkeypatch.setattr(waves, "_LEAST_BLOCKS", 1)
    overwrites = 0
    for g, y in map(random_chain, range(12)):
        session = Session(model := g.model(y))
        assert_same(session.run(g.feeds), stock(model, g.feeds))
        overwrites += sum(map(count_overwrites, session._programs.values()))
    assert overwrites > 12


def test_no_wave_writes_where_it_or_a_later_one_reads():
    rng = np.random.default_rng(0)
    for _ in range(200):
        kernel, stride, dilation, factor, planes, outputs = rng.integers(1, 5, 6).tolist()
        pad, transposed = int(rng.integers(kernel)), bool(rng.integers(2))
        axes = [(n, 1, 1) for n in (30, kernel, stride, dilation)]
        layer = Layer(1, (3,), ((factor, 1, 1),), outputs, *axes, (pad, 0, 0), 1, transposed)
        x, residual = Part("x", (1, 200, 1, 1, 3), (factor, 1, 1)), Part("r", (1, 30, 1, 1, 2))
        leads = waves.Waves(layer, 1, planes).leads([x], residual, "y", ())
        for z, tap in np.ndindex(30, kernel):
            written = 4 * outputs * min((z // planes + 1) * planes, 30)
            reach = tap * dilation - pad
            read = (z - reach) / stride if transposed else z * stride + reach
            if read >= 0 and read % 1 == 0:
                assert written <= leads["x"] + 4 * 3 * (read // factor)
            assert written <= leads["r"] + 4 * 2 * z


def test_results_do_not_depend_on_the_thread_count():
    g = Graph()
    x = g.conv(g.input(1, 20, 9, 14, 18), 20, 200, (3, 3, 3))
    x = g.conv(g.Relu(g.instance_norm(x, 200)), 200, 140, (3, 3, 3), strides=[2, 1, 1])
    model = g.model(g.instance_norm(x, 140))
    one, *others = (Session(model, threads=threads).run(g.feeds) for threads in (1, 2, 5, 32))
    assert g.check(model.graph.output[0].name)["Conv"] == 2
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


def test_deep_layers_of_a_large_network_take_smaller_weights():
    ones = (1, 1, 1)
    layer = Layer(1, (256,), (ones,), 256, (16, 16, 16), (3, 3, 3), ones, ones, ones)
    small, large = (
        steps.choose(layer, Machine(8, 16, costs.memory_price(largest)), "dense").packed_bytes
        for largest in (10**7, 4 * 32 * 128**3)
    )
    assert large < small / 2
