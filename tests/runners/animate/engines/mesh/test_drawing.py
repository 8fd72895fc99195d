from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from voxwarp.runners.animate.engines.mesh.filling import quilt
from voxwarp.runners.animate.engines.mesh.head import Head
from voxwarp.runners.animate.engines.mesh.retarget import at_rest
from voxwarp.runners.animate.geometry import uncut
from voxwarp.runners.animate.options import Controls

from ... import clips

EVERYTHING = Controls(pitch=8, yaw=-12, roll=10, eyes=0, lips=0.5)


def test_no_motion_returns_the_picture_exactly(lady, motions):
    assert np.array_equal(lady.draw(at_rest()), lady.image)
    still = lady.portrait.aim(motions["calm"], motions["calm"])
    assert np.array_equal(lady.draw(still), lady.image)


@pytest.mark.parametrize("name", ["turn", "shift", "skin", "lids", "gaze"])
def test_a_slight_motion_makes_no_jump(lady, motions, name):
    target = lady.portrait.aim(motions["winking"], motions["calm"])
    picture = lady.draw(at_rest() | {name: 0.004 * target[name]})
    assert cv2.absdiff(picture, lady.image).max() <= 8


@pytest.mark.parametrize(("axis", "degrees"), [(0, 8), (1, 12), (2, 12)])
def test_the_head_turns_as_far_as_it_is_told(lady, axis, degrees):
    turn = np.eye(3)[axis] * degrees
    one, other = (lady.see(at_rest() | {"turn": sign * turn}) for sign in (1, -1))
    seen = np.subtract(one.angles, other.angles) / 2
    assert 0.8 < seen[axis] / degrees < 1.1
    assert np.abs(np.delete(seen, axis)).max() < 2.5


def test_eyes_shut_one_at_a_time_and_look_aside(lady):
    left, right = np.divide(
        lady.see(at_rest() | {"lids": np.array([-1, 0])}).eye_openness, lady.face.eye_openness
    )
    assert left < 0.5 and right > 0.75
    aside = Head.of(lady.see(at_rest() | {"gaze": np.array([0.15, 0])}).points).gaze
    assert 0.04 < aside[0] - Head.of(lady.face.points).gaze[0] < 0.15


def test_lips_open_and_close_as_far_as_they_are_told(lady, puppet, astronaut):
    opened = Head.of(lady.see(lady.portrait.edit(Controls(lips=0.4))).points)
    assert opened.lip_gap / Head.of(lady.face.points).mouth_width == pytest.approx(0.4, abs=0.08)
    smiling = puppet(astronaut, video=True)
    assert smiling.face.lip_openness > 0.1
    assert smiling.see(smiling.portrait.edit(Controls(lips=0))).lip_openness < 0.03


def test_the_mouth_of_a_grey_picture_stays_grey(puppet, portrait):
    grey = puppet(np.repeat(portrait[..., 1:2], 3, axis=2), video=True)
    assert np.ptp(grey.draw(grey.portrait.edit(EVERYTHING)), axis=2).max() <= 1


@pytest.mark.parametrize("scale", [0.6, 2.3])
def test_nothing_changes_outside_the_crop(puppet, portrait, scale):
    small = puppet(portrait, crop_scale=scale, stitching=False)
    target = small.portrait.edit(EVERYTHING) | {"shift": np.array([0.5, 0.4, 0.3])}
    changed = (small.draw(target) != portrait).any(axis=2)
    whole = slice(0, portrait.shape[0]), slice(0, portrait.shape[1])
    inside = uncut(np.ones((512, 512), np.float32), small.crop, whole) > 0
    assert changed[inside].mean() > 0.1 and not changed[~inside].any()


def test_stripes_behind_the_head_stay_straight(puppet, shared):
    boy = cv2.resize(
        clips.picture(shared / "portraits/s7.jpg"), (284, 284), interpolation=cv2.INTER_AREA
    )
    boy = np.pad(boy, ((60, 0), (60, 60), (0, 0)), "edge")
    sky = boy[..., 2].astype(int) - boy[..., 0] > 15
    sky[150:260, 150:260] = False  # his eyes are blue too
    stripes = np.where(np.arange(len(boy))[:, None, None] % 16 < 8, (90, 130, 190), (150, 190, 230))
    striped = puppet(np.where(sky[..., None], stripes, boy).astype(np.uint8))
    picture = striped.draw(at_rest() | {"turn": np.array([0, 0, 15])})
    person = (picture[..., 2].astype(int) - picture[..., 0] < 15).astype(np.uint8)
    background = cv2.dilate(person, np.ones((17, 17))) == 0
    wrong = np.abs(picture - stripes).max(axis=2) > 20
    uncovered = background & ~sky
    assert wrong[background].mean() < 0.01
    assert uncovered.sum() > 200 and wrong[uncovered].mean() < 0.15


def test_quilting_carries_a_pattern_into_a_hole():
    y, x = np.indices((160, 160))
    pattern = np.dstack([(x + 2 * y) % 24 * 10] * 3).astype(np.uint8)
    hole = np.hypot(x - 80, y - 80) < 30
    filled = quilt(pattern * ~hole[..., None], hole, hole, 20)
    assert cv2.absdiff(filled, pattern).max() <= 2


def test_transparency_moves_with_the_head(puppet, portrait, lady):
    alpha = np.zeros(portrait.shape[:2], np.uint8)
    cv2.circle(alpha, lady.face.center.astype(int), 60, 255, -1)
    cutout = puppet(np.dstack([portrait, alpha]))
    moved = cutout.draw(at_rest() | {"shift": np.array([0.07, 0, 0])})[..., 3]
    centres = [np.average(np.arange(a.shape[1]), weights=a.sum(axis=0)) for a in (alpha, moved)]
    assert centres[1] - centres[0] == pytest.approx(0.07 * lady.face.size, rel=0.2)


@pytest.mark.parametrize(("name", "video"), [("s0", True), ("s0", False), ("s10", False)])
def test_no_pose_folds_the_picture(puppet, shared, name, video):
    portrait = puppet(clips.picture(shared / f"portraits/{name}.jpg"), video=video).portrait
    relief, rng = portrait._relief, np.random.default_rng(0)
    for turn, shift in zip(rng.normal(0, 40, (40, 3)), rng.normal(0, 0.4, (40, 3)), strict=True):
        places = (relief._pixels + relief.flow(turn, shift)).astype(np.float32)
        shown = cv2.remap(portrait._layer[..., 3], places, None, cv2.INTER_NEAREST) == 255
        (ax, ay), (bx, by) = (np.moveaxis(np.gradient(places, axis=a), 2, 0) for a in (1, 0))
        assert (ax * by - ay * bx)[shown].min() > 0


def test_a_turned_face_turns_less_and_says_so(puppet, shared):
    girl = puppet(clips.picture(shared / "portraits/s10.jpg"), video=True)
    seen = girl.see(girl.portrait.edit(Controls(yaw=-30)))
    assert 3 < girl.face.angles[1] - seen.angles[1] < 13
    assert "of yaw, not -30°" in girl.portrait.shortfalls(Controls(yaw=-30))[0]


@pytest.mark.usefixtures("shared")  # The cuts are measured on its portrait.
@pytest.mark.parametrize("cut", [np.s_[95:175, 175:260], np.s_[:165], np.s_[:, 190:]])
def test_a_face_that_the_picture_cuts_off(puppet, portrait, cut):
    partial = puppet(np.ascontiguousarray(portrait[cut]))
    assert np.array_equal(partial.draw(at_rest()), partial.image)
    assert partial.see(partial.portrait.edit(EVERYTHING)) is not None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spread", [0, 1e-3, 100, 1e30])
def test_points_that_are_no_face_still_draw_a_face(lady, motions, spread):
    rubbish = {"points": np.random.default_rng(0).normal(0, spread, (478, 3)).astype(np.float32)}
    for pair in ((rubbish, motions["calm"]), (motions["calm"], rubbish), (rubbish, None)):
        assert lady.see(lady.portrait.aim(*pair)) is not None


def test_a_frame_leaves_no_trace_in_the_next(lady):
    lady.draw(lady.portrait.edit(Controls(smile=1, lips=1, eyes=0, brows=1)))
    assert np.array_equal(lady.draw(at_rest()), lady.image)


def test_threads_may_share_a_portrait(lady):
    targets = [lady.portrait.edit(Controls(yaw=n, lips=n / 20, eyes=n / 30)) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lady.draw, targets)), list(map(lady.draw, targets)))


def test_quilting_takes_no_patch_that_does_not_fit():
    picture = np.full((120, 200, 3), 180, np.uint8)
    picture[:, 100:] = np.random.default_rng(0).integers(0, 60, (120, 100, 3))
    hole = np.zeros((120, 200), bool)
    hole[8:, 8:90] = True
    assert quilt(picture, hole, hole, 20)[8:18, 8:70].min() > 140


def test_a_face_close_by_is_left_as_it_is(puppet, finder, astronaut):
    pair = puppet(np.hstack([astronaut[:256, 100:290], astronaut[:256, 165:350]]))
    picture = pair.draw(pair.portrait.edit(Controls(yaw=10, roll=15)))
    own, other = (
        cv2.absdiff(picture, pair.image)[y - 30 : y + 30, x - 30 : x + 30]
        for x, y in (face.center.astype(int) for face in finder.find(pair.image))
    )
    assert own.mean() > 10 and not other.any()


def test_eyes_that_are_wide_open_do_not_widen_to_a_stare(puppet, shared):
    boy = puppet(clips.picture(shared / "portraits/s7.jpg")[::2, ::2].copy(), video=True)
    wider, widest = (boy.draw(at_rest() | {"lids": np.full(2, x)}) for x in (0.2, 1))
    assert cv2.absdiff(wider, widest).sum() < 0.1 * cv2.absdiff(wider, boy.image).sum()
