"""Motion files that releases wrote. Never write them anew.

The driver of 0.1.0's is the sample portrait (public domain): upright, tilted clockwise by 4° and
8°, absent, back, and then darker and mirrored as a new shot. LivePortrait measured it with the
seeded weights. The driver of 0.2.0's is that portrait turned aside, gaping, at rest and tilted.
"""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from voxwarp.runners.animate.driving.motion_file import MotionFile
from voxwarp.runners.animate.media.file import as_file

from .. import clips

TIMES = [Fraction(time, 1000) for time in (0, 40, 80, 150, 190, 230)]
ARRAYS = {"mesh": {"points"}, "liveportrait": {"R", "exp", "t", "scale", "eyes", "lips"}}


@pytest.fixture
def stored(animator):
    return Path(__file__).with_name("stored") / f"format1_{animator.engine}.motion"


def test_every_value_is_read(animator, stored):
    frames = list(MotionFile(as_file(stored, "")).read())
    faces = [frame.faces[0] for frame in frames]
    assert [frame.time for frame in frames] == TIMES
    assert [face and (face.restarted, face.shot) for face in faces] == [
        *[(True, 0), (False, 0), (False, 0), None, (True, 0), (True, 1)]
    ]
    with np.load(stored) as arrays:
        for row in (0, 1, 2, 4, 5):
            assert set(faces[row].motion) == ARRAYS[animator.engine]
            for name, value in faces[row].motion.items():
                np.testing.assert_array_equal(value, arrays[f"000000/{name}"][row, 0])


def test_it_drives_a_portrait(animator, stored, portrait, tmp_path):
    result = animator.animate(portrait, stored, tmp_path / "out.mkv")
    assert clips.read(result.output).times == TIMES
    assert (result.no_driving_face, result.duration) == ([(0.15, 0.19)], 0.263)
    rest, _, tilted, held, *_ = animator.frames(portrait, stored)
    assert (tilted != rest).any() and (held == tilted).all()


def test_the_measures_that_0_2_0_added_are_read_and_used(mesh, portrait, caplog):
    stored = Path(__file__).with_name("stored") / "format1_measures_mesh.motion"
    faces = [frame.faces[0] for frame in MotionFile(as_file(stored, "")).read()]
    with np.load(stored) as arrays:
        np.testing.assert_array_equal([f.measures for f in faces], arrays["000000/looks"][:, 0])
        points = [face.motion["points"] for face in faces]
        np.testing.assert_array_equal(points, arrays["000000/points"][:, 0])
    assert (faces[0].measures.yaw, faces[1].measures.lips) == pytest.approx((16.08, 0.26), abs=0.01)
    assert len(list(mesh.frames(portrait, stored, normalize_lips=True))) == 4
    assert "the mouth is open at 0.00 s" in caplog.text


def test_a_voices_motion_drives_every_engine(animator, turning):
    """This file of format 2 holds 0.4 s of a synthetic voice that says "maybe"."""
    stored = Path(__file__).with_name("stored") / "format2_any.motion"
    frames = list(animator.frames(turning[0], stored, region="lips"))
    with np.load(stored) as arrays:
        lips, pout = arrays["000000/opening"][4, 0, 0], arrays["000000/controls"][4, 0, 3]
    assert len(frames) == 10 and lips == pytest.approx(0.0963, abs=1e-4)
    np.testing.assert_array_equal(frames[4], animator.edit(turning[0], lips=lips, pout=pout))
