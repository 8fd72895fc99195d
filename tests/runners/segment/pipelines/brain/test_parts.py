"""The steps of the brain pipeline that need no network."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.geometry.affines import Grid, placed
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import resample_labels
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain import parcels
from voxwarp.runners.segment.pipelines.brain.background import on_black
from voxwarp.runners.segment.pipelines.brain.labels import CAVITY, MASS
from voxwarp.runners.segment.pipelines.brain.lesions import Lesion, take_out_lesions
from voxwarp.runners.segment.pipelines.brain.pose import QUARTER_TURNS

X, Y, Z = np.indices((48, 48, 48)) - 23.5
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)


def test_the_quarter_turns_are_the_rotations_of_a_cube():
    def as_set(turns):
        return {tuple(np.round(turn).astype(int).ravel()) for turn in turns}

    assert as_set(QUARTER_TURNS) == as_set(Rotation.create_group("O").as_matrix())
    np.testing.assert_array_equal(QUARTER_TURNS[0], np.eye(3))


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_the_background_of_a_z_scored_brain_becomes_its_darkest_value(whole_numbers):
    scan = np.random.default_rng(0).normal(0, 30, X.shape).astype(np.float32) * (RADIUS < 20)
    scan = scan.round() if whole_numbers else scan
    field, black = on_black(Stored(scan), RunContext(Sessions("cpu", "fp32")))
    assert black < -80
    assert (field.read()[RADIUS >= 20] == black).all()
    np.testing.assert_array_equal(field.read()[RADIUS < 18], scan[RADIUS < 18])


def test_a_few_values_below_the_background_change_nothing():
    scan = Stored(np.where(RADIUS < 20, 100, np.where(RADIUS < 20.3, -2, 0)) * (1 + X / 100))
    assert on_black(scan, RunContext(Sessions("cpu", "fp32")))[0] is scan


def test_large_lesions_leave_the_structures_and_small_ones_join_them():
    labels = np.full(X.shape, 2, np.uint8)
    labels[:20, :20, :20], labels[30:, :20, :20], labels[40:44, 40:44, 40:44] = (
        CAVITY[0],
        MASS[1],
        MASS[1],
    )
    expected = np.where(labels == 2, 2, 0)
    expected[40:44, 40:44, 40:44] = 41
    found = take_out_lesions(labels, np.full_like(labels, 41), 0.001)
    assert found == [Lesion("cavity", "left", 8.0), Lesion("mass", "right", 7.2)]
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("seed", range(4))
def test_on_any_grid_the_regions_are_exactly_the_cortex(seed):
    rng = np.random.default_rng(seed)
    labels = np.select([RADIUS < 17, RADIUS < 20], [2, 3]).astype(np.uint8)
    labels[(X > 0) & (labels > 0)] += 39
    regions = (np.where(Y > 0, 28, 11) * np.isin(labels, (3, 42))).astype(np.uint8)
    linear = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.7, 2, 3)
    grid = Grid((64, 64, 64), placed(linear, 23.5 - linear @ np.full(3, 31.5)))
    whole = resample_labels(labels, rng.random(X.shape, np.float32), np.eye(4), grid)
    divided = whole.astype(np.uint16)
    parcels.divide_cortex(divided, grid, regions, np.eye(4))

    forwards = np.tensordot(linear[1], np.indices(grid.shape) - 31.5, 1)
    expected = np.where(
        np.isin(whole, (3, 42)),
        np.where(whole == 3, 1000, 2000) + np.where(forwards > 0, 28, 11),
        whole,
    )
    np.testing.assert_array_equal(divided[np.abs(forwards) > 1.5], expected[np.abs(forwards) > 1.5])
    np.testing.assert_array_equal(np.isin(divided, (1011, 1028)), whole == 3)
