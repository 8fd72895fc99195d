"""Evening out a known field on a ball of three tissues."""

import numpy as np
import pytest
from scipy import ndimage

from voxwarp.runners.segment.pipelines.brain.bias import even_out

SHAPE = (96, 112, 96)


def ball(rng, levels):
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")
    folds = ndimage.gaussian_filter(rng.standard_normal(SHAPE), 2)
    tissue = np.digitize(folds, np.quantile(folds, (0.12, 0.58)))
    inside = x**2 + y**2 + z**2 < 0.9
    image = np.take(levels, tissue) * inside * rng.normal(1, 0.03, SHAPE)
    a, b, c, d = rng.uniform(0.1, 0.25, 4) * rng.choice((-1, 1), 4)
    field = np.exp(a * x + b * y * z + c * np.cos(2 * y) + d * z**2)
    return (image / np.median(image[inside])).astype(np.float32), inside, field


@pytest.mark.parametrize("levels", [(0.3, 0.65, 1), (0.1, 1.1, 1), (2.5, 1.4, 1)])
@pytest.mark.parametrize("seed", range(2))
def test_a_smooth_field_goes_and_an_even_scan_stays(levels, seed):
    true, inside, field = ball(np.random.default_rng(seed), levels)
    uneven, even = (true * field).astype(np.float32), true.copy()
    for image in (uneven, even):
        even_out(image, inside[::2, ::2, ::2])
    before, after, harm = (np.log(x[inside] / true[inside]) for x in (true * field, uneven, even))
    assert after.std() < before.std() / 3
    assert np.abs(harm).mean() < 0.01


def test_a_scrap_of_brain_is_left_as_it_is():
    image = np.random.default_rng(0).uniform(0.5, 1.5, (20, 20, 20)).astype(np.float32)
    before = image.copy()
    even_out(image, np.ones((10, 10, 10), bool))
    np.testing.assert_array_equal(image, before)
