"""All convolution algorithms, whatever the cost model would choose, with all that they fuse."""

import numpy as np
import pytest

from tests.ops.cases import CHANNELS, pick, sizes
from tests.ops.graphs import Graph, assert_same, stock
from voxwarp.ops import Session
from voxwarp.ops.backends.cpu import steps
from voxwarp.ops.backends.cpu.conv import costs, rowwise, waves, winograd
from voxwarp.ops.backends.cpu.conv.direct import Direct
from voxwarp.ops.backends.cpu.conv.layer import Layer, Machine
from voxwarp.ops.backends.cpu.conv.parts import Part
from voxwarp.ops.execute import arena


@pytest.fixture(params=["direct", "winograd", "rowwise"])
def algorithm(request, monkeypatch):
    """Any of the candidates, in blocks small enough that there are several."""
    rng = np.random.default_rng(0)

    monkeypatch.setattr(rowwise, "_SLAB_PLANES", 3)
    monkeypatch.setattr(rowwise, "_LEAST_PLANES", 2)
    monkeypatch.setattr(rowwise, "_LINE_FLOATS", 1)

    def choose(layer, machine, mode):
        if request.param == "rowwise" and mode == "dense" and rowwise.takes(layer):
            return rowwise.Rowwise(layer, machine)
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
            x, channels = g.Elu(g.conv(x, channels, outputs, kernel, **window)), outputs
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


def test_narrow_dilated_layers_run_along_the_rows():
    geometry = (256,) * 3, (3, 3, 3), (1, 1, 1), (8, 8, 8), (8, 8, 8)
    for machine in (Machine(4, 16), Machine(8, 16), Machine(16, 32)):
        chosen = steps.choose(Layer(1, (5,), ((1, 1, 1),), 5, *geometry), machine, "dense")
        assert chosen.kernel == "rowwise"


def random_chain(seed):
    """3D layers of every kind, each of which is the last to read the one before."""
    g = Graph(seed)
    rng, channels = g.rng, 8
    x = g.conv(g.input(1, 2, int(rng.integers(20, 40)), 6, 8), 2, channels, (1, 1, 1))
    for kind in rng.permutation(6):
        outputs, k = pick(rng, [3, 8, 8, 17]), pick(rng, [1, 2, 3, 3, 5])
        pads = [before := int(rng.integers(k)), 1, 1, k - 1 - before, 1, 1]
        if kind == 0:
            x = g.conv(x, channels, outputs, (k, 3, 3), pads=pads, strides=[2, 1, 1])
        elif kind == 1:
            weight = g.normal(channels, outputs, k + 1, 1, 1)
            x = g.ConvTranspose(x, weight, strides=[2, 1, 1], pads=[before, 0, 0, 0, 0, 0])
        elif kind == 2:
            x = g.conv(g.upsample(x, 2, 1, 1), channels, outputs, (k, 3, 3), pads=pads)
        elif kind == 3:
            x, outputs = g.Add(g.conv(x, channels, channels, (k, 3, 3), pads=pads), x), channels
        elif kind == 4:
            both = g.Concat(x, g.conv(x, channels, 8, (3, 3, 3)), axis=1)
            x = g.conv(both, channels + 8, outputs, (k, 3, 3), pads=pads)
        else:
            x = g.conv(x, channels, outputs, (3, 1, 1), pads=[2, 0, 0] * 2, dilations=[2, 1, 1])
        x, channels = g.LeakyRelu(g.instance_norm(x, outputs)), outputs
    return g, x


def count_overwrites(program):
    offsets = arena.assign(program, ())[0]
    spans = {name: range(at, at + program.tensors[name].nbytes) for name, at in offsets.items()}
    return sum(
        spans[name].start in spans[step.outputs[0]]
        for step in program.steps
        if step.outputs[0] in spans
        for name in spans.keys() & set(step.inputs)
    )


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
        leads = waves.Waves(layer, 1, planes).leads([x], residual)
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
