import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.geometry import oblique
from voxwarp.runners.segment.geometry.affines import Grid, moved, placed
from voxwarp.runners.segment.geometry.fields import Stored


@pytest.mark.parametrize("spacing", [(0.5, 0.7, 1), (1, 1, 4), (0.3, 1.5, 2.9)])
def test_shrinking_leaves_values_where_they_are_in_the_world(spacing):
    affine = placed(Rotation.random(random_state=0).as_matrix() * spacing, (5, -7, 9))

    def ramp(affine, shape):
        return (moved(affine, np.argwhere(np.ones(shape))) @ (1, 2, 3)).reshape(shape)

    small = oblique.PlacedField(Stored(ramp(affine, (31, 20, 13))), affine).shrunk(3)
    assert small.grid.spacing.min() > 1.5
    np.testing.assert_allclose(
        small.field.read(), ramp(small.affine, small.grid.shape), atol=1e-4
    )  # float32


@pytest.mark.parametrize("seed", range(4))
def test_voting_equals_interpolating_two_classes_logits(seed, monkeypatch):
    monkeypatch.setattr(oblique, "CHUNK_VOXELS", 400)  # in several slabs
    rng = np.random.default_rng(seed)
    logit = ndimage.gaussian_filter(rng.normal(size=(24, 24, 24)), 1.5).astype(np.float32)
    linear = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.5, 1.1, 3)
    out = Grid((10, 11, 12), placed(linear, 11.5 - linear @ (5, 5, 5)))
    labels = np.where(logit > 0, 17, 3).astype(np.uint8)
    found = oblique.resample_labels(labels, np.abs(logit), np.eye(4), out)
    expected = ndimage.affine_transform(logit, out.affine, output_shape=out.shape, order=1)
    np.testing.assert_array_equal(found, np.where(expected > 0, 17, 3))


@pytest.mark.parametrize("seed", range(40))
def test_a_grid_on_the_same_voxels_gets_their_values_whatever_its_axes(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(1, 200, (9, 11, 7), np.uint8)
    steps = np.eye(3)[rng.permutation(3)] * rng.choice([-2, -1, -1, 1, 1, 2], 3)
    grid = Grid((8, 6, 10), placed(steps, rng.integers(-3, 12, 3)))
    expected = ndimage.affine_transform(labels, grid.affine, 0, grid.shape, order=0)
    values = oblique.PlacedField(Stored(labels), np.eye(4)).sampled(grid, -1)
    np.testing.assert_array_equal(values, np.where(expected > 0, expected, np.float32(-1)))
    resampled = oblique.resample_labels(labels, np.ones(labels.shape, "f"), np.eye(4), grid)
    np.testing.assert_array_equal(resampled, expected)
