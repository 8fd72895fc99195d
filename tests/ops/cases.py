"""One table of seeded cases for our operators, for every back end. Needs only NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np

from voxwarp.ops.operators import OPERATORS
from voxwarp.ops.operators.activation import FUNCTIONS
from voxwarp.ops.operators.grid_sample import MODES, PADDING_MODES
from voxwarp.ops.operators.resize_nearest import COORDINATE_MODES, NEAREST_MODES

# Around the widths of vectors and of register tiles.
CHANNELS = [1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 33, 48, 65, 100]


@dataclass
class Case:
    op: str
    attributes: dict
    inputs: list
    constants: tuple = ()  # Which of the inputs are weights.
    tolerance: float = 2e-5  # Relative to the largest value.

    def __post_init__(self):
        self.attributes = {**OPERATORS[self.op].defaults, **self.attributes}

    def expected(self):
        exact = self.op == "ResizeNearest"
        inputs = [a if a is None or exact else a.astype(float) for a in self.inputs]
        return OPERATORS[self.op].reference(self.attributes, *inputs)

    def __str__(self):
        return f"{self.op} {[a if a is None else a.shape for a in self.inputs]} {self.attributes}"


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def pick(rng, options):
    return options[rng.integers(len(options))]


def sizes(rng, rank, low=1, high=9):
    return [int(pick(rng, [low, *range(low, high + 1)])) for _ in range(rank)]


def activation(rng, channels):
    name = pick(rng, list(FUNCTIONS))
    slopes = normal(rng, channels).tolist() if name == "PRelu" else ()
    return {"activation": name, "alpha": -0.25, "beta": 1.5, "slopes": slopes}


def _sampling_modes():
    for rank, mode, padding, corners in itertools.product((2, 3), MODES, PADDING_MODES, (0, 1)):
        yield rank, {"mode": mode, "padding_mode": padding, "align_corners": corners}


def grid_sample(rng):
    for (rank, modes), far in itertools.product(_sampling_modes(), (False, True)):
        batch = int(rng.integers(1, 3))
        x = normal(rng, batch, pick(rng, [1, 3, 5]), *sizes(rng, rank))
        shape = (batch, *sizes(rng, rank, high=13), rank)
        grid = rng.uniform(-1.3, 1.3, shape).astype(np.float32)
        if far:
            grid *= 5
            odd = [np.nan, np.inf, -np.inf]
            odd += [] if modes["padding_mode"] == "reflection" else [1e30, -1e30, 3e9, -3e38]
            grid = np.where(rng.random(shape) < 0.1, rng.choice(odd, shape), grid).astype("f")
        yield Case("GridSample", modes, [x, grid], tolerance=5e-5)


def affine_grid_sample(rng):
    for (rank, modes), corners in itertools.product(_sampling_modes(), (0, 1)):
        x = normal(rng, 2, 2, *sizes(rng, rank))
        theta = normal(rng, 2, rank, rank + 1) / 4 + np.eye(rank, rank + 1, dtype="f")
        size = [*sizes(rng, rank - 1, low=1 + corners), pick(rng, [2, 7, 19, 40])]
        attributes = modes | {"size": size, "grid_align_corners": corners}
        yield Case("AffineGridSample", attributes, [x, theta], tolerance=5e-5)


def resize_nearest(rng):
    for rank, coordinates, rounding in itertools.product((2, 3), COORDINATE_MODES, NEAREST_MODES):
        shape = (int(rng.integers(1, 3)), 3, *sizes(rng, rank - 1, low=2), pick(rng, [2, 5, 21]))
        x = rng.uniform(0, 100, shape).astype(pick(rng, ["f", "f", "u1", "i4"]))
        scales = [pick(rng, [0.5, 0.7, 1.0, 1.3, 1.5, 2.0, 2.0, 3.0, 4.0]) for _ in range(rank)]
        target = pick(rng, [{"scales": scales}, {"size": sizes(rng, rank, high=20)}])
        modes = {"coordinate_mode": coordinates, "nearest_mode": rounding}
        yield Case("ResizeNearest", target | modes, [x], tolerance=0)
        last = np.moveaxis(x, 1, -1).copy()
        yield Case("ResizeNearest", target | modes | {"channels_last": 1}, [last], tolerance=0)


def resize_linear(rng):
    for rank, coordinates, _ in itertools.product((2, 3), COORDINATE_MODES, range(2)):
        x = normal(rng, 2, *sizes(rng, rank, low=2), pick(rng, CHANNELS))
        scales = [pick(rng, [0.5, 1.0, 1.3, 2.0, 2.0, 4.0]) for _ in range(rank)]
        target = pick(rng, [{"scales": scales}, {"size": sizes(rng, rank, high=20)}])
        yield Case("ResizeLinear", target | {"coordinate_mode": coordinates}, [x])


def _window(rng, rank):
    kernel = [pick(rng, [1, 2, 3, 3, 5]) for _ in range(rank)]
    strides, dilations = ([pick(rng, [1, 1, 2, 3]) for _ in range(rank)] for _ in range(2))
    pads = [int(rng.integers(k)) for k in kernel * 2]
    return kernel, {"strides": strides, "dilations": dilations, "pads": pads}


def _size_for(rng, kernel, window):
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, window["dilations"], strict=True)]
    return (np.array(spans) + sizes(rng, len(kernel), low=0, high=22 // len(kernel))).tolist()


def _with_epilogue(rng, op, window, x, weight):
    weight /= np.sqrt(weight[0].size)
    shape = OPERATORS[op].shape({"group": 1} | window, x.shape, weight.shape)
    extras = [pick(rng, [None, normal(rng, *s)]) for s in (shape[-1:], shape)]
    return Case(op, window | activation(rng, shape[-1]), [x, weight, *extras], (1, 2), 1e-4)


def conv(rng):
    for rank in (2, 3) * 20:
        kernel, window = _window(rng, rank)
        group = pick(rng, [1, 1, 1, 2, 5, 19])
        inputs, outputs = (pick(rng, CHANNELS if group < 3 else [1, 1, 2, 4]) for _ in range(2))
        x = normal(rng, int(rng.integers(1, 3)), *_size_for(rng, kernel, window), inputs * group)
        weight = normal(rng, outputs * group, *kernel, inputs)
        yield _with_epilogue(rng, "Conv", window | {"group": group}, x, weight)


def conv_transpose(rng):
    for rank in (2, 3) * 15:
        kernel, window = _window(rng, rank)
        window["output_padding"] = [int(rng.integers(stride)) for stride in window["strides"]]
        inputs, outputs = pick(rng, CHANNELS), pick(rng, CHANNELS)
        x = normal(rng, int(rng.integers(1, 3)), *sizes(rng, rank, low=5, high=7), inputs)
        weight = normal(rng, inputs, *kernel, outputs)
        window["group"] = pick(rng, [n for n in (1, 1, 2, inputs) if inputs % n == 0])
        weight = weight[..., : -(-outputs // window["group"])].copy()
        yield _with_epilogue(rng, "ConvTranspose", window, x, weight)


def pool(rng):
    for rank, mode, _ in itertools.product((2, 3), ("max", "average"), range(5)):
        kernel, window = _window(rng, rank)
        window["pads"] = [k // 2 for k in kernel * 2]
        x = normal(rng, 2, *_size_for(rng, kernel, window), pick(rng, CHANNELS))
        yield Case("Pool", window | {"mode": mode, "kernel_shape": kernel}, [x])


def norm(rng):
    for rank, members, maps in itertools.product((2, 3), (1, 1, 3, 8), (0, 0, 1, 2)):
        groups = pick(rng, CHANNELS[:10])
        shape = (2, *sizes(rng, rank, low=2), groups * members)
        inputs = [normal(rng, *shape) + pick(rng, [0, 100]), *normal(rng, 2, shape[-1])]
        attributes = {"groups": groups, "channels_last": 1, "gain_bias": 1.0}
        attributes |= activation(rng, shape[-1])
        yield Case("Norm", attributes, [*inputs, *normal(rng, maps, *shape)], (1, 2), 2e-4)


def bias_split_gelu(rng):
    for half in [*CHANNELS, 1280]:
        yield Case("BiasSplitGelu", {}, [normal(rng, 2, 5, 2 * half) * 3, normal(rng, 2 * half)])


TABLE = {
    "AffineGridSample": affine_grid_sample,
    "BiasSplitGelu": bias_split_gelu,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GridSample": grid_sample,
    "Norm": norm,
    "Pool": pool,
    "ResizeLinear": resize_linear,
    "ResizeNearest": resize_nearest,
}


def cases(op, seed=0):
    return TABLE[op](np.random.default_rng(seed))
