import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.brain import grids
from voxwarp.runners.segment.brain.grids import Volume
from voxwarp.runners.segment.brain.labels import NUMBERS, decide, remove_islands


@pytest.mark.parametrize("spacing", [(0.5, 0.7, 1), (1, 1, 4), (0.3, 1.5, 2.9)])
def test_shrinking_leaves_values_where_they_are_in_the_world(spacing):
    affine = grids.placed(Rotation.random(random_state=0).as_matrix() * spacing, (5, -7, 9))

    def ramp(affine, shape):
        return (grids.moved(affine, np.argwhere(np.ones(shape))) @ (1, 2, 3)).reshape(shape)

    small = Volume(ramp(affine, (31, 20, 13)), affine).shrunk(3)
    assert small.spacing.min() > 1.5
    np.testing.assert_allclose(small.data, ramp(small.affine, small.data.shape), atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_voting_equals_interpolating_two_classes_logits(seed):
    rng = np.random.default_rng(seed)
    logit = ndimage.gaussian_filter(rng.normal(size=(24, 24, 24)), 1.5).astype(np.float32)
    linear = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.5, 1.1, 3)
    out = Volume(np.zeros((10, 11, 12), np.uint8), grids.placed(linear, 11.5 - linear @ (5, 5, 5)))
    labels = np.where(logit > 0, 17, 3).astype(np.uint8)
    grids.resample_labels(Volume(labels, np.eye(4)), np.abs(logit), out)
    expected = ndimage.affine_transform(logit, out.affine, output_shape=out.data.shape, order=1)
    np.testing.assert_array_equal(out.data, np.where(expected > 0, 17, 3))


def test_decide_equals_sorting():
    logits = np.random.default_rng(0).normal(0, 8, (19, 8, 50)).astype(np.float32)
    best, second, lead = decide(logits)
    order, side = np.argsort(logits[:-1], 0), (logits[-1] > 0).astype(int)
    np.testing.assert_array_equal(best, NUMBERS[side, order[-1]])
    np.testing.assert_array_equal(second, NUMBERS[side, order[-2]])
    np.testing.assert_allclose(lead, np.diff(np.sort(logits[:-1], 0), axis=0)[-1], atol=1e-3)


def test_crumbs_go_to_the_runner_up_and_islands_to_the_background():
    expected = np.zeros((20, 20, 20), np.uint8)
    expected[2:16, 2:16, 2:16] = 2
    expected[3:8, 3:8, 3:8] = 12
    expected[10:14, 3:7, 3:7] = expected[12, 12, 3] = 4  # a ventricle may be in pieces
    labels = expected.copy()
    labels[12, 12, 12], labels[18, 18, 18] = 12, 3
    remove_islands(labels, np.full_like(labels, 2))
    np.testing.assert_array_equal(labels, expected)
