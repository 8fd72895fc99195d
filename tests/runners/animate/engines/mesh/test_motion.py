import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from voxwarp.runners.animate.engines.mesh import anatomy
from voxwarp.runners.animate.engines.mesh.alignment import Aligner
from voxwarp.runners.animate.engines.mesh.head import Head, lip_gap
from voxwarp.runners.animate.engines.mesh.rest import RestingMouth
from voxwarp.runners.animate.engines.mesh.retarget import Retargeter
from voxwarp.runners.animate.engines.protocol import View
from voxwarp.runners.animate.options import Controls, Options
from voxwarp.runners.animate.tracking import Face, FaceTracker


@pytest.fixture
def aim(engine, lady, motions):
    def target(motion, reference, source=lady.face.points, first_eyes=None, **options):
        retargeter = Retargeter(
            RestingMouth(Head.of(source), engine._shapes), Options(**options), first_eyes
        )
        return retargeter.aim(motions[motion], motions.get(reference))

    return target


def moving(target):
    parts = target | {
        "brows": target["skin"][anatomy.BROWS],
        "skin": target["skin"][anatomy.LOWER_LIP],
    }
    return {name for name, change in parts.items() if np.abs(change).max() > 1e-4}


@pytest.mark.parametrize("seed", range(4))
def test_a_rigid_move_is_all_pose_and_no_expression(motions, seed):
    rng, head = np.random.default_rng(seed), Head.of(motions["calm"]["points"])
    rotation, zoom, slide = (
        Rotation.from_rotvec(rng.normal(0, 0.5, 3)),
        rng.uniform(0.5, 2),
        rng.normal(0, 50, 3),
    )
    moved = head.moved_to(zoom * rotation.apply(head.points - head.pivot) + head.pivot + slide)
    assert np.allclose(moved.shape, head.shape)
    assert np.allclose(moved.rotation, rotation.as_matrix() @ head.rotation)
    assert np.allclose([moved.size / head.size, *moved.pivot - head.pivot], [zoom, *slide])


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({}, "turn shift skin brows lids gaze"),
        ({"region": "expression"}, "skin brows lids gaze"),
        ({"region": "pose"}, "turn shift"),
        ({"region": "lips"}, "skin"),
        ({"region": "eyes"}, "brows lids gaze"),
        ({"retarget_eyes": True}, "lids"),
        ({"retarget_lips": True}, "skin"),
        ({"multiplier": 0}, ""),
        ({"first_eyes": np.full(2, 0.3)}, "turn skin rest brows lids gaze"),
    ],
)
def test_options_choose_what_moves(aim, options, parts):
    assert moving(aim("winking", "calm", **options)) == set(parts.split())


def test_absolute_motion_copies_the_pose_and_the_lips(aim, lady, motions):
    seen = lady.see(aim("winking", "calm", relative=False))
    assert np.allclose(seen.angles, Face(motions["winking"]["points"]).angles, atol=4)
    seen = lady.see(aim("gaping", "gaping", relative=False))
    assert seen.lip_openness == pytest.approx(
        Face(motions["gaping"]["points"]).lip_openness, rel=0.2
    )


def test_a_driving_still_gives_its_expression_and_no_pose(aim):
    target = aim("gaping", None)
    assert lip_gap(target["skin"]) > 0.15 and not target["turn"].any()


@pytest.mark.parametrize(
    ("reference", "options", "shut"),
    [
        ("shut", {}, 1),
        ("shut", {"region": "lips"}, 1),
        ("shut", {"region": "eyes"}, 0),
        ("shut", {"multiplier": 2}, 1),
        ("gaping", {}, 0),
        ("gaping", {"normalize_lips": True}, 1),
    ],
)
def test_parted_lips_start_like_the_references(aim, motions, reference, options, shut):
    target = aim(reference, reference, motions["gaping"]["points"], **options)
    assert target["rest"] == pytest.approx(shut, abs=0.02)


def test_a_wide_turn_takes_nothing_from_a_nod(lady):
    warnings = " ".join(lady.portrait.shortfalls(Controls(pitch=9, yaw=-30, roll=30)))
    assert "of yaw" in warnings and "of roll" in warnings and "of pitch" not in warnings


def test_steady_eyes_undo_the_sources_squint(aim, motions):
    source = motions["winking"]["points"]
    target = aim("calm", "calm", source, np.full(2, 0.3), steady_eyes=True)
    assert target["lids"][1] > 1


def test_a_reference_that_winks_does_not_leave_an_eye_staring(aim):
    assert np.abs(aim("calm", "winking")["lids"]).max() < 0.6


def test_a_gape_drops_a_round_jaw_by_less_than_the_lip(aim):
    skin = aim("gaping", "shut")["skin"]
    assert 0.45 < skin[152, 1] / skin[14, 1] < 0.7
    assert skin[[136, 365], 1].min() > 0.55 * skin[152, 1]
    assert np.abs(skin[anatomy.JAW_LINE, 0]).max() < 0.005


def with_eyes(motion, *shares):
    points = motion["points"].copy()
    for upper, lower, share in zip(anatomy.UPPER_LIDS, anatomy.LOWER_LIDS, shares, strict=True):
        points[upper] = points[lower] + share * (points[upper] - points[lower])
    return {"points": points}


@pytest.mark.parametrize(("other", "stays_open"), [(0.55, False), (0.95, True)])
def test_an_eye_that_leads_into_a_blink_is_no_wink(lady, motions, other, stays_open):
    lids = lady.portrait.aim(with_eyes(motions["calm"], 0.1, other), motions["calm"])["lids"]
    assert lids[0] < -0.95 and (lids[1] > -0.2 if stays_open else lids[1] < -0.9)


def test_a_reference_that_looks_down_does_not_make_the_eyes_stare(lady, motions):
    first = motions["calm"]
    target = lady.portrait.aim(first, with_eyes(first, 0.55, 0.55), first)
    assert np.abs(target["lids"]).max() < 0.01


def test_lips_that_only_stop_being_pursed_do_not_smile(engine, lady, motions):
    head = Head.of(motions["calm"]["points"])
    pursed = head.shape.copy()
    pursed[:468, :2] += 0.5 * engine._shapes.pout
    skin = lady.portrait.aim(motions["calm"], {"points": head.with_shape(pursed).points})["skin"]
    assert 0 < skin[308, 0] - skin[78, 0] < 0.7 * (head.shape - pursed)[[308, 78], 0] @ (1, -1)


def test_a_still_driver_with_sensor_noise_gives_a_still_result(engine, finder, lady, turning):
    rng, tracker, reader = np.random.default_rng(0), FaceTracker(finder), engine.reader(Options())
    motions = []
    for number in range(20):
        frame = np.clip(turning[0] + rng.normal(0, 3, turning[0].shape), 0, 255).astype(np.uint8)
        face = tracker.track(frame)
        motions.append(reader.read(View(frame, face, np.eye(2, 3), number / 30, tracker.restarted)))
    pictures = np.array([lady.draw(lady.portrait.aim(m, motions[0])) for m in motions], int)
    assert np.abs(np.diff(pictures, axis=0)).max() <= 3


@pytest.mark.parametrize("restarted", [False, True])
def test_a_sudden_change_is_followed_at_once(engine, motions, restarted):
    reader = engine.reader(Options())
    for number, name in enumerate(["calm", "calm", "winking"]):
        face = Face(motions[name]["points"])
        read = reader.read(
            View(np.zeros((256, 256, 3), np.uint8), face, None, number / 30, restarted)
        )
    assert np.abs(read["points"] - face.points).max() <= (0 if restarted else 0.01 * face.size)


def test_landmarks_that_slip_are_put_back_on_the_skin(finder, astronaut):
    (face,) = finder.find(astronaut)
    aligner = Aligner(astronaut, face, finder.triangles)
    assert np.array_equal(aligner.points(astronaut, face), face.points)
    moved = np.roll(astronaut, 9, axis=1)
    slipped = Face(face.points + np.float32([9 + 0.8, -0.6, 0]))
    errors = aligner.points(moved, slipped) - face.points - (9, 0, 0)
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.25
