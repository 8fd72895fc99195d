"""The steps of the brain pipeline that need no network."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.geometry.affines import Grid, blocks, placed
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import resample_labels
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain import nuclei, parcels
from voxwarp.runners.segment.pipelines.brain.background import on_black
from voxwarp.runners.segment.pipelines.brain.cells import ATLAS_UNIT_MM, Classifier, to_cells
from voxwarp.runners.segment.pipelines.brain.labels import CAVITY, MASS
from voxwarp.runners.segment.pipelines.brain.lesions import (
    Lesion,
    take_out_lesions,
    ventricle_ratio,
)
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


STEPS = np.array([2.0, 2.2, 1.9])  # mm from cell to cell
STAND_IN = Classifier("unet", "head", "")


@pytest.fixture
def context(monkeypatch):
    """The stand-in's logits are a voxel's value and its place in the atlas, so both are known."""
    within = (np.indices((2, 2, 2)).reshape(3, 8, 1) - 0.5) / 2 * STEPS[:, None, None]

    def run(graph, x):
        if graph == "unet":
            return x[:, :1]
        return np.concatenate([x[None, 1:9], x[9:12, None] * ATLAS_UNIT_MM + within], dtype="f")

    context = RunContext(Sessions("cpu", "fp32"))
    monkeypatch.setattr(context.sessions, "run", run)
    return context


def true_logits(values, origin):
    places = (np.indices(values.shape).T / 2 - 0.25) * STEPS + origin
    return np.stack([to_cells(v).reshape(8, -1) for v in (values, *places.T)])


def test_both_views_answer_for_the_same_voxels(context):
    rng, shape, origin = np.random.default_rng(0), (12, 50, 60), np.array([-9, 4, 7])
    values, chosen = rng.random(2 * np.array(shape), np.float32), rng.random(shape) < 0.9
    chunks = STAND_IN.logits(values, placed(np.diag(STEPS), origin), chosen, context)
    cells, first, second = (np.concatenate(parts, -1) for parts in zip(*chunks, strict=True))

    expected = true_logits(values, origin)[..., cells]
    np.testing.assert_array_equal(np.unique(cells), np.flatnonzero(chosen))
    np.testing.assert_allclose(first, expected, atol=1e-3)
    second[1] *= -1
    whole = ndimage.minimum_filter(chosen, 2, mode="constant").ravel()[cells]
    assert whole.sum() > 10_000
    np.testing.assert_allclose(second[..., whole], expected[..., whole], atol=1e-3)


@pytest.mark.parametrize("origin", [(-56, -50, -50), (-58, -52, -52), (0, -200, 0)])
def test_the_second_look_lands_on_its_own_voxels_at_the_other_strides(context, origin):
    values = np.random.default_rng(0).random((112, 112, 96), np.float32)
    look = nuclei.look_again(STAND_IN, values, placed(np.diag(STEPS), origin), context)
    cells = np.arange(values.size // 8)
    logits = np.zeros((4, 8, len(cells)), np.float32)
    look.mix_into(logits, cells)

    seen = logits[0].any(0)
    expected = true_logits(values, origin) * seen / 2
    np.testing.assert_allclose(logits[::2], expected[::2], rtol=1e-3, atol=1e-3)
    corner = np.argwhere(seen.reshape(56, 56, 48)).min(0)
    assert seen.sum() == 40 * 40 * 32 and (corner % 2 == 1).all()


def test_large_lesions_leave_the_structures_and_small_ones_join_them():
    labels = np.full(X.shape, 2, np.uint8)
    labels[:20, :20, :20], labels[30:, :20, :20], labels[40:44, 40:44, 40:44] = (
        CAVITY[0],
        MASS[1],
        MASS[1],
    )
    expected = np.where(labels == 2, 2, 0)
    expected[40:44, 40:44, 40:44] = 41
    found = take_out_lesions(labels, np.full_like(labels, 41), np.zeros(X.shape), 0.001)
    assert found == [Lesion("cavity", "left", 8.0), Lesion("mass", "right", 7.2)]
    np.testing.assert_array_equal(labels, expected)


def test_a_lesion_takes_the_touching_voxels_where_it_was_not_ruled_out():
    labels, runner_up = np.full((2, *X.shape), [[[[4]]], [[[CAVITY[0]]]]], np.uint8)
    labels[:20, :20, :20], lead = CAVITY[0], np.full(X.shape, 5.0)
    lead[20:25, :20, :20] = lead[27:30, :20, :20] = 0.5
    assert take_out_lesions(labels, runner_up, lead, 0.001) == [Lesion("cavity", "left", 10.0)]
    assert not labels[:25, :20, :20].any() and (labels == 4).sum() == labels.size - 10_000


def test_the_ventricles_are_compared_with_their_temporal_horns():
    labels = np.select([X < -20, X < -16, X > 0], [43, 44, 4]).astype(np.uint8)
    assert ventricle_ratio(labels) == 24 / 8


@pytest.mark.parametrize("seed", range(4))
def test_on_any_grid_the_regions_are_exactly_the_cortex(seed):
    rng = np.random.default_rng(seed)
    labels = np.select([RADIUS < 17, RADIUS < 20], [2, 3]).astype(np.uint8)
    labels[(X > 0) & (labels > 0)] += 39
    cortex = np.isin(labels, (3, 42)).reshape(24, 2, 24, 2, 24, 2).mean((1, 3, 5), np.float32)
    numbers = (np.where(Y[::2, ::2, ::2] > 0, 28, 11) * (cortex > 0)).astype(np.uint8)
    linear = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.7, 2, 3)
    grid = Grid((64, 64, 64), placed(linear, 23.5 - linear @ np.full(3, 31.5)))
    whole = resample_labels(labels, rng.random(X.shape, np.float32), np.eye(4), grid)
    divided = whole.astype(np.uint16)
    parcels.divide_cortex(divided, grid, parcels.Regions(numbers, cortex, blocks(2)))

    forwards = np.tensordot(linear[1], np.indices(grid.shape) - 31.5, 1)
    expected = np.where(
        np.isin(whole, (3, 42)),
        np.where(whole == 3, 1000, 2000) + np.where(forwards > 0, 28, 11),
        whole,
    )
    np.testing.assert_array_equal(divided[np.abs(forwards) > 2], expected[np.abs(forwards) > 2])
    np.testing.assert_array_equal(np.isin(divided, (1011, 1028)), whole == 3)
