"""All passes and kernels together, against stock ONNX Runtime on the plain graph."""

import numpy as np
import pytest

from tests.ops.cases import pick
from tests.ops.graphs import Graph, assert_same, check_session, stock
from voxwarp.ops import Session


class RandomGraph(Graph):
    """Each operator takes a recent value, so that many have several readers."""

    def __init__(self, seed):
        super().__init__(seed, opset=(11, 13, 17, 18, 20, 21)[seed % 6])
        self.rank = 2 + seed // 6 % 2
        shape = (
            int(self.rng.integers(1, 3)),
            self.width(),
            *self.rng.integers(4, 8, self.rank).tolist(),
        )
        declared = ["batch", shape[1], *"zyx"[: self.rank]]
        self.values = [(self.input(*shape, declared=declared), shape[1], np.array(shape[2:]))]
        moves = [getattr(self, name) for name in dir(type(self)) if name.startswith("then_")]
        moves += [self.then_conv] * 3
        while len(self.values) < 16:
            x = self.values[-min(len(self.values), pick(self.rng, [1, 1, 1, 1, 2, 4]))]
            if (made := pick(self.rng, moves)(*x)) is not None:
                self.values.append(made)
        self.results = list(dict.fromkeys(pick(self.rng, self.values[n:])[0] for n in (-1, -4, 1)))

    def width(self):
        return pick(self.rng, [1, 3, 4, 6, 16, 18])

    def alike(self, size, channels=None):
        found = [v for v in self.values if (v[2] == size).all() and channels in (None, v[1])]
        return pick(self.rng, found)

    def then_conv(self, x, channels, size):
        outputs, kernel = self.width(), pick(self.rng, [1, 3, 3])
        stride = pick(self.rng, [1, 1, 2]) if min(size) > 5 else 1
        padding = pick(self.rng, [{}, {}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}])
        y = self.conv(
            x, channels, outputs, [kernel] * self.rank, strides=[stride] * self.rank, **padding
        )
        return y, outputs, -(-size // stride)

    def then_depthwise(self, x, channels, size):
        return self.conv(x, channels, channels, [3] * self.rank, group=channels), channels, size

    def then_transposed(self, x, channels, size):
        if max(size) > 8:
            return None
        outputs = self.width()
        weight = self.normal(channels, outputs, *[2] * self.rank, deviation=channels**-0.5)
        return self.ConvTranspose(x, weight, strides=[2] * self.rank), outputs, size * 2

    def then_upsample(self, x, channels, size):
        factors = self.rng.choice([1, 2, 2, 1.5], self.rank)
        if max(size) > 8:
            return None
        return self.upsample(x, *factors), channels, (size * factors).astype(int)

    def then_interpolate(self, x, channels, size):
        if max(size) > 8:
            return None
        scales = [1.0, 1.0, *[2.0] * self.rank]
        return self.Resize(x, np.zeros(0), scales, mode="linear"), channels, size * 2

    def then_pool(self, x, channels, size):
        if min(size) < 6:
            return None
        up, window = int(self.rng.integers(2)), [2] * self.rank
        op = pick(self.rng, ["MaxPool", "AveragePool"])
        return (
            self.op(op, x, kernel_shape=window, strides=window, ceil_mode=up),
            channels,
            (size + up) // 2,
        )

    def then_norm(self, x, channels, size):
        return pick(self.rng, [self.instance_norm, self.batch_norm])(x, channels), channels, size

    def then_activation(self, x, channels, size):
        slopes = self.normal(channels, *[1] * self.rank)
        choices = [self.Relu, self.LeakyRelu, self.Elu, self.Tanh, self.Softsign]
        choices += [lambda x: self.Mul(x, self.Sigmoid(x)), lambda x: self.PRelu(x, slopes)]
        return pick(self.rng, [*choices, lambda x: self.Clip(x, -2.0, 3.0)])(x), channels, size

    def then_arithmetic(self, x, channels, size):
        shape = pick(self.rng, [(), (channels, *[1] * self.rank), (size[-1],), (1, 1, *size)])
        pair = pick(self.rng, [1, -1])
        op = pick(self.rng, ["Add", "Sub", "Mul"] + ["Div"] * (pair == 1))
        return self.op(op, *[x, self.rng.uniform(0.5, 2, shape)][::pair]), channels, size

    def then_join(self, x, channels, size):
        op = pick(self.rng, ["Add", "Add", "Mul", "Sub"])
        return self.op(op, x, self.alike(size, channels)[0]), channels, size

    def then_concat(self, x, channels, size):
        other, more, _ = self.alike(size)
        return (
            self.Concat(x, other, axis=pick(self.rng, [1, -1 - self.rank])),
            channels + more,
            size,
        )

    def then_gate(self, x, channels, size):
        gate = self.conv(self.GlobalAveragePool(x), channels, channels, [1] * self.rank)
        return self.Mul(x, self.Sigmoid(gate)), channels, size

    def then_pad(self, x, channels, size):
        more, fill = int(self.rng.integers(2)), pick(self.rng, [0.0, 0.0, 1.0])
        amounts = [0, 0, *[1] * self.rank, 0, more, *[0] * self.rank]
        return self.Pad(x, amounts, fill), channels + more, size + 1

    def then_slice(self, x, channels, size):
        return None if channels < 2 else (self.Slice(x, [1], [99], [1]), channels - 1, size)

    def then_softmax(self, x, channels, size):
        return None if channels < 3 else (self.Softmax(x, axis=1), channels, size)


@pytest.mark.parametrize("first", range(0, 96, 12))
def test_random_graphs(first):
    for seed in range(first, first + 12):
        g = RandomGraph(seed)
        model = g.model(*g.results)
        expected = stock(model, g.feeds)
        try:
            check_session(Session(model), model, g.feeds, 5e-4)
            # Optimised before the shapes are known, as `voxwarp optimize` does.
            saved = g.optimized(*g.results, static=False)[1]
            check_session(Session(saved), model, g.feeds, 5e-4)
            portable = g.optimized(*g.results, target="portable", static=False)[1]
            assert_same(stock(portable, g.feeds), expected, 5e-4)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
