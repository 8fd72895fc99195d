import numpy as np
import pytest

from training import conventions
from training.conventions import Move, redraw
from training.scoring import truth_of
from training.tissues import CLASS_OF, PAIRED, T

X, Y, Z = np.indices((60, 30, 30)) - np.array([29.5, 14.5, 14.5])[:, None, None, None]
TO_ATLAS = np.array([[1, 0, 0, -29.5], [0, 1, 0, -14.5], [0, 0, 1, -14.5], [0, 0, 0, 1]])
BALLS = (np.abs(X) - 14) ** 2 + Y**2 + Z**2 < 49


def redrawn(monkeypatch, surroundings, move):
    monkeypatch.setattr(conventions, "MOVES", [move])
    before = np.where(BALLS, T.PALLIDUM, surroundings).astype(np.uint8)
    return before, redraw(before, TO_ATLAS)


@pytest.mark.parametrize("gain", [-0.1, 0.1])
def test_a_structure_trades_only_with_the_neighbours_named(monkeypatch, gain):
    surroundings = np.where(Y > 0, T.WHITE, T.PUTAMEN)
    before, after = redrawn(monkeypatch, surroundings, Move(T.PALLIDUM, (T.WHITE,), gain))
    assert (after == T.PALLIDUM).sum() / BALLS.sum() == pytest.approx(1 + gain, abs=1e-3)
    np.testing.assert_array_equal(after == T.PUTAMEN, before == T.PUTAMEN)


def test_outwards_is_away_from_the_midline_on_both_sides(monkeypatch):
    _, after = redrawn(monkeypatch, T.WHITE, Move(T.PALLIDUM, (T.WHITE,), 0, (1, 0, -1)))
    for side in (-1, 1):
        ball = (after == T.PALLIDUM) & (X * side > 0)
        centre = [axis[ball].mean() for axis in (X, Y, Z)]
        np.testing.assert_allclose(centre, (15 * side, 0, -1), atol=0.05)


def test_the_stem_ends_at_a_height_in_the_atlas(monkeypatch):
    monkeypatch.setattr(conventions, "MOVES", [])
    lowered = TO_ATLAS.copy()
    lowered[2, 3] += conventions.STEM_END_MM
    after = redraw(np.full(X.shape, T.STEM, np.uint8), lowered)
    np.testing.assert_array_equal(after == T.STEM, Z > 0)


def test_voxels_that_change_class_keep_their_side(toy_head):
    moved = toy_head.classes != CLASS_OF[toy_head.tissue]
    left, right = (np.isin(truth_of(toy_head), side) & moved for side in np.transpose(PAIRED))
    assert left[:32].any() and right[32:].any()
    assert not left[32:].any() and not right[:32].any()
