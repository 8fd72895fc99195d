"""The volume kernels against NumPy and SciPy, on every instruction set."""

from collections import namedtuple

import numpy as np
import pytest
from scipy import ndimage

from voxwarp.ops.arrays import volume
from voxwarp.ops.backends.cpu.native import instruction_sets

Taps = namedtuple("Taps", "index weight")


@pytest.fixture(autouse=True, params=instruction_sets())
def every_instruction_set(request, monkeypatch):
    monkeypatch.setenv("VOXWARP_ISA", request.param)


def draws(count=12):
    for seed in range(count):
        random = np.random.default_rng(seed)
        yield random, tuple(random.choice([1, 2, 7, 17, 33, 70], 3))


def shuffled_layout(array, random):
    """The same values, stored in another axis order and direction."""
    order = random.permutation(array.ndim)
    flips = tuple(np.flatnonzero(random.random(array.ndim) < 0.5))
    stored = np.flip(array, flips).transpose(order).copy()
    return np.flip(stored.transpose(np.argsort(order)), flips)


def convex_taps(size, random):
    count, width = random.choice([1, 5, 40, 75]), random.choice([1, 2, 4])
    index = np.sort(random.integers(0, size, count))[:, None] + np.arange(width)
    weight = random.random((count, width), np.float32) + 0.1
    return Taps(index.clip(max=size - 1), weight / weight.sum(axis=1, keepdims=True))


def resampled(x, taps):
    for axis, (index, weight) in enumerate(taps, x.ndim - 3):
        x = np.moveaxis(
            (np.moveaxis(x, axis, -1)[..., index] * weight.astype("f8")).sum(-1), -1, axis
        )
    return x


@pytest.mark.parametrize("dtype", sorted(volume.SOURCE_TYPES, key=str))
def test_gather_reads_any_type_and_layout(dtype):
    for random, shape in draws(6):
        source = shuffled_layout(random.integers(0, 120, shape).astype(dtype), random)
        indices = [
            random.integers(0, n, 67) if random.random() < 0.5 else np.arange(n) for n in shape
        ]
        expected = np.clip(source[np.ix_(*indices)] * 0.5 - 3, 2, 50)
        np.testing.assert_array_equal(volume.gather(source, indices, 0.5, -3, 2, 50), expected)


def test_gather_reads_what_is_not_finite_as_zero():
    source = np.array([[[np.nan, np.inf, -np.inf, 1e300, 2]]])
    assert volume.gather(source, [[0], [0], range(5)]).tolist() == [[[0, 0, 0, 0, 2]]]


def test_plane_moments():
    for random, shape in draws():
        x = random.normal(1000, 3, shape).astype(np.float32)
        planes = x.reshape(len(x), -1).astype(np.float64)
        expected = planes.mean(1), planes.var(1) * planes.shape[1], planes.min(1), planes.max(1)
        np.testing.assert_allclose(volume.plane_moments(x).T, expected, rtol=1e-4, atol=1e-7)


def test_resample_and_any_part_of_it_agree_to_the_bit():
    for random, shape in draws():
        x = random.standard_normal(shape, np.float32)
        taps = [convex_taps(n, random) for n in shape]
        whole = volume.resample(x, taps)
        np.testing.assert_allclose(whole, resampled(x, taps), atol=1e-5)
        box = tuple(slice(n // 3, n) for n in whole.shape)
        part = [Taps(t.index[rows], t.weight[rows]) for t, rows in zip(taps, box, strict=True)]
        np.testing.assert_array_equal(volume.resample(x, part), whole[box])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("threshold", [None, 0.3])
def test_decide(dtype, threshold):
    labels = np.array([0, 9, 4, np.iinfo(dtype).max, 7])
    for random, shape in draws():
        # Smooth and steep, so that tiles leave classes out.
        scores = ndimage.zoom(random.normal(0, 5, (5, 2, 2, 2)), [1, *np.divide(shape, 2)], order=1)
        scores = scores.astype(np.float32)
        taps = [convex_taps(n, random) for n in shape]
        exact = resampled(scores, taps)
        if threshold is None:
            expected = labels[exact.argmax(axis=0)]
        else:
            expected = np.select(list(exact[::-1] > threshold), labels[::-1])
        out = shuffled_layout(np.ones(expected.shape, dtype), random)
        assert volume.decide(scores, taps, labels, out, threshold)
        assert np.mean(out != np.where(expected, expected, 1)) < 1e-4


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_decide_reports_scores_that_are_not_finite(bad):
    scores = np.zeros((2, 3, 3, 19), np.float32)
    scores[1, 2, 1, 18] = bad
    taps = [Taps(np.arange(n)[:, None], np.ones((n, 1), np.float32)) for n in scores.shape[1:]]
    assert not volume.decide(scores, taps, [0, 1], np.zeros(scores.shape[1:], np.uint8))


def test_weighted_mean():
    for random, shape in draws(6):
        mean, sums, total = volume.WeightedMean(3, shape), np.zeros((3, *shape)), np.zeros(shape)
        for box in ((slice(None),) * 3, tuple(slice(n // 2, n) for n in shape)):
            values = shuffled_layout(random.standard_normal((3, *total[box].shape), "f4"), random)
            weights = random.random(total[box].shape, np.float32) + 0.1
            mean.add(box, values, weights, [2, 0, 1])
            sums[(..., *box)] += values[[2, 0, 1]] * weights
            total[box] += weights
        head = random.standard_normal((5, 4), np.float32)
        expected = np.tensordot(head, [*(sums / total), np.ones(shape)], 1)
        np.testing.assert_allclose(mean.finish(head), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("diagonal", [False, True])
def test_largest_part(dtype, diagonal):
    for random, shape in draws():
        filled = random.random(shape) < (0.12 if diagonal else 0.35)
        labels = (filled * random.integers(1, 4, shape)).astype(
            dtype, order=random.choice(["C", "F"])
        )
        parts, _ = ndimage.label(labels, np.ones((3, 3, 3)) if diagonal else None)
        kept = labels.copy(order="K")
        volume.keep_largest_part(kept, diagonal=diagonal)
        assert (kept > 0).sum() == max(np.bincount(parts.ravel())[1:], default=0)
        np.testing.assert_array_equal(kept, labels * (parts == parts[kept > 0].max(initial=0)))


def test_fill_holes_and_counts():
    for random, shape in draws():
        mask = np.asfortranarray(random.random(shape) < 0.7)
        labels = mask.astype(np.uint16)
        volume.fill_holes(labels, 300)
        np.testing.assert_array_equal(
            labels, np.where(mask, 1, 300 * ndimage.binary_fill_holes(mask))
        )
        np.testing.assert_array_equal(
            volume.count_labels(labels), np.bincount(labels.ravel(), minlength=65536)
        )


def test_wrong_calls_never_reach_the_kernels():
    x, one = np.zeros((2, 2, 2), np.float32), np.ones((1, 1), np.float32)
    inside, outside = Taps(np.array([[1]]), one), Taps(np.array([[2]]), one)
    for call in (
        lambda: volume.gather(x, [[0], [0], [-1]]),
        lambda: volume.gather(x.astype(np.float16), [[0]] * 3),
        lambda: volume.resample(x, [inside, inside, outside]),
        lambda: volume.resample(x, [inside] * 3, out=x),
        lambda: volume.decide(x[None], [inside] * 3, [1, 2], np.zeros((1, 1, 1), np.uint8)),
        lambda: volume.WeightedMean(1, (2, 2, 2)).add((slice(1),) * 3, x[None], x),
        lambda: volume.keep_largest_part(np.ones((4, 4, 4), np.uint8)[:, :, ::2]),
    ):
        with pytest.raises(ValueError):
            call()
