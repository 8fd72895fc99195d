"""Integer products and float16 storage, whatever this processor and these sizes would choose."""

import numpy as np
import pytest

from tests.ops.backends.cpu import layers
from tests.ops.cases import pick, sizes
from tests.ops.graphs import Graph, assert_same, stock
from voxwarp.ops import Session
from voxwarp.ops.backends.cpu import native, steps, storage
from voxwarp.ops.backends.cpu.conv import waves, winograd
from voxwarp.ops.backends.cpu.conv.layer import Layer, Machine

with_integers = pytest.mark.parametrize("algorithm", ["direct", "winograd"], indirect=True)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(storage, "_WORTH_BYTES", 0)
    monkeypatch.setattr(waves, "_WORTH_BYTES", 0)
    monkeypatch.setattr(waves, "_LEAST_BLOCKS", 1)


def distance(found, expected):
    """The relative L2 error."""
    found, expected = found.astype(float), expected.astype(float)
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-300)


def error(session, model, feeds):
    return distance(*session.run(feeds).values(), *stock(model, feeds).values())


def count_roundings(session):
    """How many layers multiply integers, and how many tensors are halves."""
    (program,) = session._programs.values()
    integers = sum("int16" in step.attributes.get("description", "") for step in program.steps)
    return np.array([integers, sum(t.dtype == np.float16 for t in program.tensors.values())])


@pytest.mark.parametrize(
    "make", [layers.random_layer, layers.random_chain, layers.random_dilated, layers.random_strided]
)
def test_layers_of_every_kind(isa, algorithm, make, request, monkeypatch):
    counts, has_vnni = 0, native.kernels().HAS_VNNI
    for seed in range(12 if make is layers.random_layer else 4):
        monkeypatch.setattr(native.kernels(), "HAS_VNNI", has_vnni and seed % 3 > 0)
        g, y = make(seed)
        session = Session(model := g.model(y), precision="fp16")
        assert error(session, model, g.feeds) < 3e-3, seed
        counts += count_roundings(session)
    assert counts[1] >= 4 and (counts[0] >= 3 or "rowwise" in request.node.name)


def test_float_products_with_the_longest_tiles(isa, monkeypatch):
    def choose(layer, machine, mode):
        floats = [plan for plan in winograd.candidates(layer, machine) if not plan.products]
        return (
            max(floats, key=lambda plan: plan.error_growth)
            if floats
            else usual(layer, machine, mode)
        )

    usual = steps.choose
    monkeypatch.setattr(steps, "choose", choose)
    for seed, tile in enumerate(["8x8x8", "1x8x8", "7x8x7", "8x8x8"]):
        g = Graph(seed)
        kernel = [11 - int(n) for n in tile.split("x") if n != "1"]
        inputs, size = pick(g.rng, [5, 16, 32]), sizes(g.rng, len(kernel), low=5, high=14)
        x = g.LeakyRelu(g.instance_norm(g.input(1, inputs, *size), inputs))
        x = g.upsample(x, 2, 2, 2) if seed == 3 else x
        model = g.model(g.conv(x, inputs, pick(g.rng, [3, 16, 24]), kernel))
        session = Session(model, precision="fp16")
        assert error(session, model, g.feeds) < 5e-4, seed
        assert f"tile {tile}" in str(session.explain(g.feeds)) and session.precision == "fp16"


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_of_halves_of_any_size(isa, form):
    """The inputs are exact as halves, so only the activation's own error is seen."""
    g = Graph()
    values = np.r_[
        np.linspace(-8, 8, 2049), np.geomspace(1e-3, 6e3, 1023) * (-1) ** np.arange(1023)
    ]
    values = values.astype(np.float16).astype(np.float32).reshape(1, 16, 4, 48)
    x = g.Conv(g.feed(values), np.ones((16, 1, 1, 1), "f"), group=16)
    y = g.Conv(
        g.Concat(g.Gelu(x, approximate=form), x, axis=1), np.ones((32, 1, 1, 1), "f"), group=32
    )
    session = Session(model := g.model(y), precision="fp16")
    (found,), (expected,) = session.run(g.feeds).values(), stock(model, g.feeds).values()
    assert count_roundings(session).tolist() == [0, 1]
    assert (np.abs(found - expected)[:, :16] <= 3e-5 * np.abs(values)).all()
    assert not found[:, :16][values < -5].any()


def chain(channels=24):
    """Three layers without a norm, so that the input's size carries through."""
    g = Graph()
    x = g.input(1, channels, 6, 12, 40)
    for k in (3, 1, 3):
        weight = g.normal(channels, channels, k, k, k, deviation=(channels * k**3) ** -0.5)
        x = g.LeakyRelu(g.Conv(x, weight, pads=[k // 2] * 6), alpha=0.1)
    model = g.model(x)
    return model, Session(model, precision="fp16"), g.feeds["x0"]


@with_integers
def test_activations_of_any_size(isa, algorithm):
    model, session, x = chain()
    for size in (1e-15, 1e-6, 1, 1e6, 1e25, 1e-3):
        assert error(session, model, {"x0": x * np.float32(size)}) < 2e-3, size
    assert count_roundings(session).tolist() == [3, 2]
    assert not any(y.any() for y in session.run({"x0": 0 * x}).values())


@with_integers
def test_an_outlier_spoils_nothing_far_from_it(isa, algorithm):
    model, session, x = chain()
    x[0, 3, 2, 5, 1] = 1e6
    (found,), (expected,) = session.run({"x0": x}).values(), stock(model, {"x0": x}).values()
    assert distance(found, expected) < 2e-3
    assert distance(found[..., -8:], expected[..., -8:]) < 5e-3


@with_integers
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_shows_and_stays_where_it_is(isa, algorithm, poison):
    model, session, x = chain()
    (expected,) = stock(model, {"x0": x}).values()
    x[0, 3, 2, 5, 0] = poison
    (found,) = session.run({"x0": x}).values()
    assert not np.isfinite(found[0, :, 2, 5, 0]).any()
    assert distance(found[..., -2:], expected[..., -2:]) < 2e-3


@with_integers
@pytest.mark.parametrize("channels", [8, 67, 600])
def test_the_largest_possible_sums_do_not_overflow(isa, algorithm, channels):
    """Inputs that are parallel to the weights reach the bound of Cauchy and Schwarz."""
    g = Graph()
    pattern = g.rng.choice(np.float32([-1, 1]), (1, channels, 1, 1))
    x = g.feed(pattern * np.ones((1, 1, 12, 12), np.float32))
    weight = pattern * np.float32([1, -1] * 8).reshape(16, 1, 1, 1) * np.ones((3, 3), np.float32)
    session = Session(model := g.model(g.Elu(g.Conv(x, weight))), precision="fp16")
    assert error(session, model, g.feeds) < 2e-3
    assert count_roundings(session)[0] == 1


@with_integers
@pytest.mark.parametrize("size", [1, 1e25])
def test_a_concatenation_of_many_odd_parts(isa, algorithm, size):
    """The squares of the larger values are past the range of float32."""
    g, widths = Graph(), [1, 7, 16, 17, 33, 40] * 3
    x = g.feed(g.normal(1, 3, 9, 30) * np.float32(size))
    parts = [g.Relu(g.conv(x, 3, n, (1, 1))) for n in widths]
    y = g.Conv(g.Concat(*parts, axis=1), g.normal(24, sum(widths), 3, 3))
    session = Session(model := g.model(y), precision="fp16")
    assert error(session, model, g.feeds) < 2e-3
    assert count_roundings(session)[0] == 1 and "1+7+16" in str(session.explain(g.feeds))


@with_integers
def test_channels_of_very_different_sizes(isa, algorithm):
    """As folded batch norms leave them: the small channels have the large weights."""
    g = Graph()
    scales = np.geomspace(1e-3, 1e3, 32, dtype=np.float32).reshape(1, 32, 1, 1)
    weight = g.normal(32, 32, 3, 3) / scales * scales.reshape(32, 1, 1, 1)
    weight[:, 5] = weight[7] = 0
    y = g.Conv(g.feed(g.normal(1, 32, 20, 20) * scales), weight)
    session = Session(model := g.model(y), precision="fp16")
    (found,), (expected,) = session.run(g.feeds).values(), stock(model, g.feeds).values()
    assert distance(found / scales, expected / scales) < 2e-3
    assert count_roundings(session)[0] == 1


@pytest.mark.parametrize("size", [0, 1e-6, 1e6])
def test_a_bias_before_a_norm_does_not_swamp_the_sums(size):
    g = Graph()
    x = g.feed(g.normal(1, 2, 12, 12, 12) * np.float32(size))
    for inputs in (2, 16):
        x = g.LeakyRelu(g.instance_norm(g.conv(x, inputs, 16, (3, 3, 3)), 16))
    model = g.model(x)
    assert error(Session(model, precision="fp16"), model, g.feeds) < 2e-3


@pytest.mark.parametrize(("channels", "residual"), [(32, False), (7, False), (32, True)])
def test_a_blank_window_is_normalised_to_the_norms_bias(isa, channels, residual):
    """A residual block's shortcut sees a window of air so."""
    g = Graph()
    x = g.conv(g.feed(np.full((1, 1, 9, 45), -2.7, np.float32)), 1, channels, (1, 1))
    x = g.Add(x, g.feed(np.full((1, channels, 9, 45), 0.3, np.float32))) if residual else x
    bias = g.normal(channels)
    y = g.InstanceNormalization(x, np.ones(channels), bias)
    (found,) = Session(g.model(y), precision="fp16").run(g.feeds).values()
    assert np.abs(found - bias[:, None, None]).max() < 2e-3


@with_integers
def test_results_do_not_depend_on_the_thread_count(algorithm, monkeypatch):
    plans, choose = {}, steps.choose
    monkeypatch.setattr(steps, "choose", lambda *given: plans.setdefault(given, choose(*given)))
    g = Graph()
    x = g.conv(g.input(1, 20, 9, 14, 18), 20, 200, (3, 3, 3))
    x = g.conv(g.Relu(g.instance_norm(x, 200)), 200, 140, (3, 3, 3), strides=[2, 1, 1])
    model = g.model(g.instance_norm(x, 140))
    one, *others = (Session(model, threads=n, precision="fp16").run(g.feeds) for n in (1, 2, 32))
    for results in others:
        assert_same(results, one, tolerance=0)


def test_halves_too_large_for_the_cache_are_streamed_whole(isa):
    g = Graph()
    x = g.conv(g.input(1, 2, 320, 321), 2, 128, (1, 1))
    model = g.model(g.conv(g.instance_norm(x, 128), 128, 2, (1, 1)))
    assert error(Session(model, precision="fp16"), model, g.feeds) < 1e-3


def test_integers_are_chosen_only_where_they_are_faster():
    def products(channels, side, **machine):
        ones = (1, 1, 1)
        layer = Layer(1, (channels,), (ones,), channels, (side,) * 3, (3, 3, 3), ones, ones, ones)
        return steps.choose(layer, Machine(8, 16, **machine), "dense").products

    assert products(64, 64, sixteen_bits=True, integer_speed=1.8)
    assert not products(64, 64, sixteen_bits=False, integer_speed=1.8)
    assert not products(32, 64, sixteen_bits=True, integer_speed=1)
    assert not products(4, 64, sixteen_bits=True, integer_speed=2)
