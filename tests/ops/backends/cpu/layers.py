"""Seeded convolutions with all that the kernels fuse. Each is a graph and its result's name."""

import numpy as np

from tests.ops.cases import CHANNELS, pick, sizes
from tests.ops.graphs import Graph
from voxwarp.ops.execute import arena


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


def _two_layers(seed, draw_window):
    """Two layers of three taps, with a norm between them and sometimes a residual at the end."""
    g = Graph(seed)
    rng, rank, batch = g.rng, 3 - (seed % 4 == 0), 1 + (seed % 3 == 0)
    size = np.array(sizes(rng, rank, low=13, high=31))
    x = g.conv(g.input(batch, 2, *size.tolist()), 2, channels := pick(rng, [5, 16, 24]), [1] * rank)
    for outputs in rng.choice([3, 8, 16, 24, 33], 2).tolist():
        strides, dilations = draw_window(rng, rank)
        pads = rng.integers(dilations, 2 * dilations + 1, (2, rank)) - (strides > 1)
        window = {"strides": strides.tolist(), "dilations": dilations.tolist()}
        x = g.instance_norm(x, channels)
        x = g.Gelu(x, approximate="tanh") if seed % 2 else g.LeakyRelu(x)
        x = g.conv(x, channels, outputs, [3] * rank, pads=pads.ravel().tolist(), **window)
        size, channels = (size + pads.sum(0) - 2 * dilations - 1) // strides + 1, outputs
    return g, g.Add(x, g.input(batch, channels, *size.tolist())) if seed % 3 == 1 else x


def random_dilated(seed):
    def draw(rng, rank):
        return np.ones(rank, int), rng.permutation(
            [pick(rng, [2, 3, 17]), *rng.integers(1, 4, rank - 1)]
        )

    return _two_layers(seed, draw)


def random_strided(seed):
    def draw(rng, rank):
        return rng.permutation([2, 2, rng.integers(1, 3)][-rank:]), np.ones(rank, int)

    return _two_layers(seed, draw)


def count_overwrites(program):
    offsets = arena.assign(program, ())[0]
    spans = {name: range(at, at + program.tensors[name].nbytes) for name, at in offsets.items()}
    return sum(
        spans[name].start in spans[step.outputs[0]]
        for step in program.steps
        if step.outputs[0] in spans
        for name in spans.keys() & set(step.inputs)
    )
