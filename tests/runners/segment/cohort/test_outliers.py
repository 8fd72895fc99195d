import numpy as np
import pytest

from voxwarp.runners.segment.cohort.outliers import like_scans, mark_outliers

from .made_up import people, row

USUAL = np.arange(1.0, 33)


def unusual(rows):
    for group in like_scans(rows):
        mark_outliers(group)
    return {item.name: list(item.unusual) for item in rows if item.unusual}


@pytest.mark.parametrize("count", [5, 8, 20, 300])
@pytest.mark.parametrize("known", [{}, {"intracranial_ml": None}])
def test_ordinary_people_are_seldom_called_unusual(count, known):
    cohorts = [people(count, seed, **known) for seed in range(300 // count)]
    assert sum(len(unusual(rows)) for rows in cohorts) <= 0.03 * 300


def test_every_unusual_volume_is_named():
    ml = USUAL * np.where(np.isin(USUAL, range(3, 12)), 0.5, 1) * (USUAL != 20)
    found = unusual([*people(40), row("odd", ml, intracranial_ml=1500)])
    assert found["odd"][0] == "part 20"
    assert set(found["odd"][1:]) == {f"part {n}" for n in range(3, 12)}


def test_head_size_is_allowed_for_where_it_is_known():
    small = row("small", USUAL * 0.55, intracranial_ml=1500 * 0.55)
    shrunk = row("shrunk", USUAL * 0.7, intracranial_ml=1500)
    unknown = row("unknown", USUAL * 0.7)
    found = unusual([*people(100), small, shrunk, unknown])
    assert "shrunk" in found and not {"small", "unknown"} & set(found)
    assert "for this head size" in shrunk.notes[0]


def test_only_enough_like_scans_are_compared():
    odd = USUAL * (USUAL != 9)
    assert unusual([*people(3), row("odd", odd)]) == {}
    assert unusual([*people(7), row("odd", odd)]) == {"odd": ["part 9"]}
    others = [row("T2", odd, contrast="T2"), row("other", odd, model="synthseg", contrast="T1")]
    assert unusual([*people(7, contrast="T1"), *others]) == {}


def test_structures_that_the_edge_cuts_are_no_yardstick():
    cut = [row(f"cut {n}", [0.1 * n + 1, 5], cut=[1]) for n in range(9)]
    assert unusual([*cut, row("whole", [30, 5])]) == {}
    assert unusual([*cut, row("flooded", [30, 5], cut=[1])]) == {"flooded": ["part 1"]}
