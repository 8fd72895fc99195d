import numpy as np
import torch
from torch.nn import functional as F

from voxwarp.ops.backends.cuda import launch, norms

from .tools import DTYPES, LAYOUTS, TOLERANCE, for_each, guarded, place, wide

ACTIVATIONS = {
    "": lambda x: x,
    "Relu": F.relu,
    "LeakyRelu": lambda x: F.leaky_relu(x, 0.2),
    "PRelu": lambda x: F.prelu(x, wide(slopes_for(x))),
    "Clip": lambda x: x.clamp(0.2, 1.5),
    "Elu": lambda x: F.elu(x, 0.2),
    "Sigmoid": torch.sigmoid,
    "Silu": F.silu,
    "HardSwish": F.hardswish,
    "Gelu": F.gelu,
    "Tanh": torch.tanh,
}


def slopes_for(x):
    return np.linspace(-1, 1, x.shape[1])


def run_norm(gpu, x, groups, last, weight=None, bias=None, in_place=False, **options):
    weight = gpu.upload(np.ones(x.shape[1]) if weight is None else weight, np.float32)
    bias = gpu.upload(np.zeros(x.shape[1]) if bias is None else bias, np.float32)
    options |= {"alpha": 0.2, "beta": 1.5, "slopes": slopes_for(x)}
    source = place(gpu, x, last)
    y, result = guarded(gpu, x.shape, x.dtype, last)
    if in_place:
        gpu.copy(y, source)
        source = y
    launch.run(
        norms.norm(gpu, source, y, weight, bias, groups=groups, channels_last=last, **options)
    )
    return result()


@for_each(
    dtype=DTYPES,
    last=LAYOUTS,
    case=[
        ((2, 16, 4, 6, 8), 16),
        ((1, 15, 7, 9), 5),
        ((3, 12, 3, 4), 4),
        ((1, 10, 1, 3), 2),
        ((2, 1, 5, 1, 3), 1),
        ((1, 2, 130, 131), 2),  # several blocks a channel
        ((1, 24, 40, 40), 3),
        ((2, 301, 3, 2), 7),  # more packs in a pixel than threads in a block
        ((1, 2400, 2, 2), 2),
    ],
)
def norm_equals_torch(gpu, case, last, dtype):
    shape, groups = case
    rng = np.random.default_rng(shape)
    activation = list(ACTIVATIONS)[(sum(shape) + last + 2 * (dtype == "float16")) % 11]
    x = rng.normal(rng.normal(size=(*shape[:2], *[1] * (len(shape) - 2))), 2, shape).astype(dtype)
    weight, bias = rng.normal(size=(2, shape[1])).astype(np.float32)
    ours = run_norm(gpu, x, groups, last, weight, bias, activation=activation)
    expected = ACTIVATIONS[activation](F.group_norm(wide(x), groups, wide(weight), wide(bias)))
    np.testing.assert_allclose(ours, expected, **TOLERANCE[dtype])


@for_each(dtype=DTYPES, last=LAYOUTS, activation=ACTIVATIONS)
def spade_in_place_keeps_nan_visible(gpu, activation, last, dtype):
    x, gamma, beta = np.random.default_rng(0).normal(size=(3, 2, 8, 4, 6)).astype(dtype)
    x[1, 3, 2, 2] = np.inf
    ours = run_norm(
        gpu, x, 8, last, in_place=True, activation=activation, gain_bias=1,
        gain=place(gpu, gamma, last), offset=place(gpu, beta, last),
    )  # fmt: skip
    expected = ACTIVATIONS[activation](F.instance_norm(wide(x)) * (1 + wide(gamma)) + wide(beta))
    assert expected[1, 3].isnan().all()
    np.testing.assert_allclose(ours, expected, **TOLERANCE[dtype])


@for_each(dtype=DTYPES, last=LAYOUTS)
def statistics_survive_large_values(gpu, dtype, last):
    mean, spread = {"float32": (1000, 1), "float16": (30_000, 5000)}[dtype]
    x = np.random.default_rng(0).normal(mean, spread, (1, 4, 32, 32, 32)).astype(dtype)
    x[..., 0, 0, 0] = 0  # an outlier where a sum might take its pivot
    expected = F.instance_norm(wide(x))
    np.testing.assert_allclose(run_norm(gpu, x, 4, last), expected, rtol=1e-3, atol=1e-3)


@for_each(dtype=DTYPES, width=[1, 7, 12, 320])
def bias_split_gelu_at_any_width(gpu, width, dtype):
    rng = np.random.default_rng(width)
    x, bias = rng.normal(size=(2, 5, 2 * width)).astype(dtype), rng.normal(size=2 * width)
    bias = bias.astype(dtype)
    y, result = guarded(gpu, (2, 5, width), dtype)
    launch.run(norms.bias_split_gelu(gpu, gpu.upload(x), gpu.upload(bias), y))
    left, right = (wide(x) + wide(bias)).chunk(2, -1)
    np.testing.assert_allclose(result(), left * F.gelu(right), **TOLERANCE[dtype])


@for_each(dtype=DTYPES, size=[1, 1004, 1024], value=[65504, np.nan, -np.inf])
def a_last_value_that_is_not_finite_is_found(gpu, value, size, dtype):
    found = gpu.zeros((1,), np.int32)
    norms.find_not_finite(gpu, gpu.upload([*[0] * (size - 1), value], dtype), found)()
    assert found.get()[0] == (not np.isfinite(value))


@for_each(dtype=DTYPES, channels=[(16, 16), (12, 12), (5, 5), (24, 22), (16, 12), (13, 16), (4, 8)])
def convolutions_are_finished(gpu, dtype, channels):
    rng, (pitch, kept) = np.random.default_rng(0), channels
    shapes = [(2, 5, 7, pitch), kept, (2, 5, 7, kept), kept]
    x, bias, residual, slopes = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    y, result = guarded(gpu, residual.shape, dtype)
    if kept > pitch:
        launch.run(norms.finish_conv(gpu, gpu.upload(x), y))
        np.testing.assert_array_equal(result(), np.pad(x, [(0, 0)] * 3 + [(0, kept - pitch)]))
        return
    sums = wide(x[..., :kept]) + wide(bias) + wide(residual)
    for given, expected in [
        ({"activation": "Silu"}, F.silu(sums)),
        ({"activation": "PRelu", "slopes": slopes}, sums.where(sums > 0, sums * wide(slopes))),
    ]:
        arrays = map(gpu.upload, (bias, residual))
        launch.run(norms.finish_conv(gpu, gpu.upload(x), y, *arrays, **given))
        np.testing.assert_allclose(result(), expected, **TOLERANCE[dtype])
