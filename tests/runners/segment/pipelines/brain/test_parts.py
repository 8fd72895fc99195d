"""The steps of the brain pipeline that need no network."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.geometry.affines import Grid
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain.background import on_black
from voxwarp.runners.segment.pipelines.brain.box import BrainBox
from voxwarp.runners.segment.pipelines.brain.cavities import take_out_cavities, ventricle_ratio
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


def test_a_ventricle_whose_fellow_is_pressed_flat_is_no_cavity():
    x, y, z = np.indices((80, 120, 40)) - np.array([39.5, 59.5, 19.5])[:, None, None, None]
    labels = np.where(((x - 25) ** 2 + z**2 < 7**2) & (abs(y) < 50), 43, 2).astype(np.uint8)
    labels[((x + 5) ** 2 + z**2 < 3**2) & (abs(y) < 20)] = 4
    to_atlas = np.diag([2.0, 2, 2, 1])
    to_atlas[:3, 3] = -39, -59, -19
    image, inside = np.where(labels == 2, 1, 0.2), np.ones((40, 60, 20), bool)
    box = BrainBox(Grid(labels.shape, np.eye(4)), image, inside, to_atlas)
    assert not take_out_cavities(labels, box)
    assert ventricle_ratio(labels) == pytest.approx(7**2 * 50 / (3**2 * 20), rel=0.2)
