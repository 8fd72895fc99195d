"""Each step against SciPy or NumPy, and any chain of them against the affine that it claims."""

import numpy as np
import pytest
from scipy import ndimage

from voxwarp.ops.arrays import volume
from voxwarp.runners.segment.geometry import fields
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.image import WorkingImage
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.steps.cleaning import LargestPart
from voxwarp.runners.segment.steps.geometry import Crop, Orient, Pad, Resample, Resize, Transpose
from voxwarp.runners.segment.steps.intensity import ClipValues, Rescale, Standardise

from .. import phantoms

X = (phantoms.blobs((21, 17, 26)) * 900).astype(np.float32)


def through(array, *steps, spacing=(1, 1, 1), codes="RAS"):
    image = WorkingImage.of([Stored(array)], phantoms.affine(spacing, codes), spacing)
    for step in steps:
        image = step.apply(image, RunContext(Sessions("cpu", "fp32")))
    return image


@pytest.mark.parametrize("align", ["edges", "corners"])
@pytest.mark.parametrize(("order", "degree"), [("nearest", 0), ("linear", 1), ("cubic", 3)])
def test_resize_is_scipys_zoom(align, order, degree, monkeypatch):
    monkeypatch.setattr(fields, "_SOURCE_VOXELS", 2000)  # in several pieces
    random = np.random.default_rng(degree)
    for _ in range(8):
        x = random.standard_normal(random.integers(2, 60, 3), np.float32)
        shape = tuple(random.integers(2, 40, 3))
        expected = ndimage.zoom(
            x, np.divide(shape, x.shape), order=degree, mode="nearest", grid_mode=align == "edges"
        )
        found = through(x, Resize(shape, order, align=align)).read()[0, 0]
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(("even", "expected"), [(False, [0, 1, 1, 2, 2]), (True, [0, 0, 1, 2, 2])])
def test_ties_between_two_nearest_voxels(even, expected):
    step = Resample((2, 1, 1), back="nearest", align="origin", ties_to_even=even)
    assert through(X[:5], step).back[0].taps.index.ravel().tolist() == expected


def test_intensity_steps():
    low, high = np.percentile(X, (40, 99.5))
    inside = X[X != 0]
    for steps, expected in (
        ([Rescale(percentiles=(40, 99.5))], np.clip((X - low) / (high - low), 0, 1)),
        ([Rescale(to=(-1, 1))], 2 * X / X.max() - 1),
        ([Rescale(range=(100, 300), clip=False)], (X - 100) / 200),
        ([Standardise(to=(3, 2))], (X - X.mean()) / X.std() * 2 + 3),
        ([Standardise(nonzero=True)], (X - inside.mean()) / inside.std() * (X != 0)),
        (
            [ClipValues((50, 400)), Standardise(10, 4), ClipValues((20, 500))],
            np.clip((X - 10) / 4, 20, 97.5),
        ),
    ):
        np.testing.assert_allclose(through(X, *steps).read()[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize("step", [Rescale(), Rescale(percentiles=(1, 99)), Standardise()])
def test_a_constant_volume_normalises_to_zero(step):
    assert not through(np.full((9, 8, 7), 0.1), step).read().any()


def test_crop_finds_the_box_of_what_is_not_zero():
    x = np.zeros((20, 30, 25), np.int16)
    x[5:9, 11, 24], x[13, 17, 6] = 4, -2
    np.testing.assert_array_equal(through(x, Crop()).read()[0, 0], x[5:14, 11:18, 6:])
    assert through(x, Crop(keep="positive")).shape == (4, 1, 1)
    assert through(x * 0, Crop()).shape == x.shape


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_keeps_every_voxel_in_its_place(seed):
    """A linear ramp in world space survives linear resampling, there and back."""
    random = np.random.default_rng(seed)
    aligns = ["edges", "corners", "origin", "start"]
    steps = [
        Orient(random.choice(["LPS", "SAR", "PIL"])),
        Resample(tuple(random.uniform(0.7, 1.6, 3)), align=random.choice(aligns)),
        Transpose(tuple(random.permutation(3))),
        Pad(8),
        Orient(random.choice(["IAL", "RAS"])),
    ]
    spacing, codes, shape = (
        tuple(random.uniform(0.8, 1.5, 3)),
        random.choice(["LAS", "ASL"]),
        (22, 25, 19),
    )

    def ramp(affine, shape):
        return np.tensordot([1, 2, 3, 9] @ affine, [*np.indices(shape), np.ones(shape)], 1)

    x = ramp(phantoms.affine(spacing, codes), shape).astype(np.float32)
    image = through(x, *random.permutation(steps), spacing=spacing, codes=codes)
    middle = tuple(slice(n // 2 - 2, n // 2 + 2) for n in image.shape)
    found = image.read()[0, 0]
    np.testing.assert_allclose(found[middle], ramp(image.affine, image.shape)[middle], atol=1e-3)
    back = np.zeros_like(x)
    image.view(back)[image.target_box] = volume.resample(found, [s.taps for s in image.back])
    np.testing.assert_allclose(back[4:-4, 4:-4, 4:-4], x[4:-4, 4:-4, 4:-4], atol=1e-3)


def test_largest_part_of_chosen_labels():
    labels = np.array([[[1, 2, 0, 1, 0, 3, 3, 3]]], np.uint8)
    LargestPart(labels=(1, 2)).apply(labels)
    assert labels.tolist() == [[[1, 2, 0, 0, 0, 3, 3, 3]]]
