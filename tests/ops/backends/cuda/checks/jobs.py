"""The kernels that keep a whole job on the device."""

from types import SimpleNamespace

import numpy as np
from torch.nn import functional as F

from voxwarp.ops.arrays import volume
from voxwarp.ops.backends.cuda import frames

from .tools import for_each, guarded, wide


@for_each(size=[(4, 6), (3, 5), (16, 16)])
def frames_convert_both_ways(gpu, size):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (2, *size, 3), np.uint8)
    planes, result = guarded(gpu, (2, 3, *size), np.float32)
    frames.pixels_to_planes(gpu, gpu.upload(pixels), planes)()
    np.testing.assert_array_equal(result(), np.moveaxis(pixels, -1, 1) / np.float32(255))

    values, flag = rng.uniform(-0.2, 1.2, planes.shape).astype(np.float32), gpu.zeros((1,), "i4")
    target, result = guarded(gpu, pixels.shape, np.uint8)
    frames.planes_to_pixels(gpu, gpu.upload(values), target, flag)()
    expected = np.floor(np.clip(255 * values, 0, 255))
    np.testing.assert_array_equal(result(), np.moveaxis(expected, 1, -1))
    assert not flag.get()[0]
    values[-1, -1, -1, -1] = np.nan
    frames.planes_to_pixels(gpu, gpu.upload(values), target, flag)()
    assert flag.get()[0]


@for_each(projected=[False, True])
def mirrored_windows_blend(gpu, projected):
    rng = np.random.default_rng(0)
    sums, totals = np.zeros((3, 7, 5, 9)), np.zeros((7, 5, 9))
    mean = volume.WeightedMean(3, totals.shape, gpu.zeros((1,)))
    weights, picks = rng.uniform(0.1, 1, (4, 5, 6)).astype(np.float32), np.array([2, 0, 3])
    for z, x, step in [(0, 0, 1), (3, 0, -1), (0, 3, -1), (3, 3, 1)]:
        values = rng.normal(size=(4, 4, 6, 6)).astype(np.float32)
        view = np.s_[:, ::step, 1:, ::-1]
        given = weights if z else gpu.upload(weights[:, ::-1])[:, ::-1]
        mean.add(np.s_[z : z + 4, :, x : x + 6], gpu.upload(values)[view], given, picks)
        sums[:, z : z + 4, :, x : x + 6] += values[view][picks] * weights
        totals[z : z + 4, :, x : x + 6] += weights
    expected, projection = sums / totals, rng.normal(size=(5, 4)) if projected else None
    if projected:
        expected = np.tensordot(projection, [*expected, np.ones(totals.shape)], 1)
    np.testing.assert_allclose(mean.finish(projection).get(), expected, atol=1e-5)


def linear_taps(inputs, outputs):
    position = np.clip((np.arange(outputs) + 0.5) * inputs / outputs - 0.5, 0, inputs - 1)
    low = position.astype(int)
    weight = np.stack([1 - (position - low), position - low], 1)
    index = np.stack([low, np.minimum(low + 1, inputs - 1)], 1)
    return SimpleNamespace(index=index, weight=weight.astype(np.float32))


@for_each(threshold=[None, 0.3], dtype=["uint8", "uint16"])
def resampled_labels_equal_torch(gpu, threshold, dtype):
    scores = np.random.default_rng(0).normal(size=(4, 3, 6, 6)).astype(np.float32)
    size, labels = (7, 4, 11), [0, 5, 200, 9] if threshold is None else [3, 5, -1, 9]
    tables = [linear_taps(m, n) for m, n in zip((3, 6, 5), size, strict=True)]
    out = np.full((11, 7, 4), 77, dtype).transpose(1, 2, 0)[::-1]
    assert volume.decide(gpu.upload(scores)[..., 1:], tables, labels, out, threshold)
    full = F.interpolate(wide(scores[None, ..., 1:]), size, mode="trilinear")[0].numpy()
    expected = np.take(labels, full.argmax(0))
    if threshold is not None:
        expected = np.select([full[c] > threshold for c in (3, 1, 0)], [9, 5, 3])
    np.testing.assert_array_equal(out, np.where(expected, expected, 77))
    scores[3, 1, 1, 1] = np.inf
    assert not volume.decide(gpu.upload(scores)[..., 1:], tables, labels, out, threshold)
