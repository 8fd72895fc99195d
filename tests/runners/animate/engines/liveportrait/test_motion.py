"""Keypoints, from the original's recorded inputs through our renderer, against its answers."""

from fractions import Fraction

import numpy as np
import pytest

from tests.liveportrait import META, REFERENCE, assert_matches, seeded_cache, seeded_weights
from voxwarp._common.progress import Monitor
from voxwarp.runners.animate.driving.driver import DrivingFace, DrivingFrame
from voxwarp.runners.animate.engines.liveportrait import keypoints
from voxwarp.runners.animate.engines.liveportrait.engine import LivePortraitEngine
from voxwarp.runners.animate.engines.liveportrait.networks import Networks
from voxwarp.runners.animate.engines.protocol import EngineSettings, View
from voxwarp.runners.animate.geometry import whole
from voxwarp.runners.animate.media.frame import TimedFrame
from voxwarp.runners.animate.options import Controls, Options
from voxwarp.runners.animate.pipeline.job import TWO_VIDEOS_SMOOTHING
from voxwarp.runners.animate.render.renderer import Renderer
from voxwarp.runners.animate.render.scenes import Scene
from voxwarp.runners.animate.render.smoothing import Smoother, lag_for

OUR_NAMES = {
    "flag_relative_motion": "relative",
    "animation_region": "region",
    "flag_stitching": "stitching",
    "driving_multiplier": "multiplier",
    "flag_normalize_lip": "normalize_lips",
    "flag_eye_retargeting": "retarget_eyes",
    "flag_lip_retargeting": "retarget_lips",
    "flag_source_video_eye_retargeting": "steady_eyes",
    "driving_smooth_observation_variance": "smoothing",
}
BLANK = np.zeros((8, 8, 3), np.uint8)


def recorded(side, frame, landmarks="landmarks"):
    value = {k: REFERENCE[f"motion/{side}/{k}"][frame] for k in ("t", "exp", "scale", "kp")}
    angles = np.concatenate(
        [REFERENCE[f"motion/{side}/{k}"][frame] for k in ("pitch", "yaw", "roll")]
    )
    ratios = keypoints.openness(REFERENCE[f"motion/{side}/{landmarks}"][frame])
    return value | ratios | {"R": keypoints.rotation(angles), "angles": angles}


class Recorded(Networks):
    """The real small networks. The large ones give recorded values and note what they are given."""

    landmarks = "landmarks"

    def motion(self, view):
        return recorded("source", int(view.time))

    def openness(self, view):
        return recorded("source", int(view.time), self.landmarks)

    def source(self, view, rest):
        return {}

    def frame(self, source, points):
        self.drawn.append(points)
        return np.zeros((512, 512, 3), np.uint8)


@pytest.fixture(scope="module")
def networks():
    with seeded_cache():
        networks = Recorded(EngineSettings(weights=seeded_weights()))
        networks.load(["stitching", "eyes", "lips"], Monitor())
        yield networks


def engine_on(networks, **settings):
    engine = LivePortraitEngine(EngineSettings(**settings))
    engine._networks = networks
    return engine


def view(frame):
    return View(BLANK, object(), whole(BLANK.shape), frame)


@pytest.mark.parametrize("name", META["cases"])
def test_each_recorded_case(name, networks):
    case = META["cases"][name]
    # Its two driving options agree to rounding, so we have only one.
    settings = {OUR_NAMES[k]: v for k, v in case["options"].items() if k != "driving_option"}
    if region := settings.get("region"):
        settings["region"] = {"exp": "expression", "lip": "lips"}.get(region, region)
    options = Options(**settings)
    source_moves, driver_moves = case["source"] == "video", case["driving"] == "video"
    networks.landmarks, networks.drawn = case["source_landmarks"], []
    engine = engine_on(networks, animal=case["mode"] == "animal")
    smoothing = options.smoothing or TWO_VIDEOS_SMOOTHING * (source_moves and driver_moves)
    renderer = Renderer(options, Controls(), smoothing, lag_for(smoothing), overlap=False)

    portrait, first = None, recorded("driving", 0)
    for n in range(6 if source_moves or driver_moves else 1):
        if source_moves or portrait is None:
            portrait = engine.prepare(view(n), options, video=source_moves, previous=portrait)
        driving_face = DrivingFace(
            recorded("driving", n * driver_moves), reference=first if driver_moves else None
        )
        frame = TimedFrame(BLANK, Fraction(n), Fraction(1))
        scene = Scene(frame, [portrait], [whole(BLANK.shape)], [False])
        renderer.push(DrivingFrame(n, 1, [driving_face]), scene)
    list(renderer.flush())
    assert_matches(f"motion/case/{name}", networks.drawn, 1e-5)


def test_angles_and_rotations():
    assert_matches("pose/degrees", keypoints.degrees(REFERENCE["pose/logits"]), 1e-4)
    assert_matches("pose/R", [keypoints.rotation(a) for a in REFERENCE["pose/angles"]], 1e-6)
    assert_matches("motion/lip_array", keypoints.CLOSED_LIPS, 1e-15)


@pytest.mark.parametrize("side", ["source", "driving"])
def test_keypoints_and_ratios(side):
    frames = [recorded(side, n) for n in range(6)]
    assert_matches(f"motion/{side}/x", [keypoints.place(f["kp"], f) for f in frames], 1e-5)
    assert_matches(f"motion/{side}/eye_ratio", [f["eyes"] for f in frames], 1e-5)
    assert_matches(f"motion/{side}/lip_ratio", [f["lips"] for f in frames], 1e-5)


def test_gain_stitching_and_retargeting(networks):
    found = {"hull_gain": [], "stitched": [], "eye_delta": [], "lip_delta": []}
    for n, (xs, xd) in enumerate(
        zip(REFERENCE["motion/source/x"], REFERENCE["motion/driving/x"], strict=True)
    ):
        source, driver = recorded("source", n), recorded("driving", n)
        found["hull_gain"].append(keypoints.hull_gain(xs, xd))
        found["stitched"].append(networks.stitched(xs, xd))
        found["eye_delta"].append(networks.eye_change(xs, source["eyes"], driver["eyes"][0]))
        found["lip_delta"].append(networks.lip_change(xs, source["lips"], driver["lips"][0]))
    for key, values in found.items():
        assert_matches(f"motion/{key}", values, 1e-5)


def test_an_edit_turns_the_keypoints_and_adds_the_recorded_openings(networks):
    networks.landmarks = "landmarks"
    portrait = engine_on(networks).prepare(view(0), Options(stitching=False))
    source, driver = recorded("source", 0), recorded("driving", 0)
    pitch, yaw, roll = (REFERENCE["pose/angles"][3] - source["angles"]).tolist()
    pose = Controls(pitch=pitch, yaw=yaw, roll=roll, eyes=driver["eyes"][0], lips=driver["lips"][0])
    turned = source["scale"] * (source["kp"] @ REFERENCE["pose/R"][3] + source["exp"])
    opened = REFERENCE["motion/eye_delta"][0] + REFERENCE["motion/lip_delta"][0]
    expected = turned + source["t"] * (1, 1, 0) + opened
    np.testing.assert_allclose(portrait.keypoints(portrait.edit(pose)), expected, atol=1e-5)


# What the sliders of LivePortrait's page add to `exp`, worked out by hand from its source.
@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        (
            {"smile": 0.5},
            {(20, 1): -5, (14, 1): -10, (17, 1): 3.25, (17, 2): 1.5, (13, 1): -1.375}
            | {(16, 1): -1.375, (3, 1): -1.75, (7, 1): -1.75},
        ),
        ({"brows": 0.5}, {(1, 1): 10, (2, 1): -10}),
        ({"brows": -0.5}, {(1, 0): 10, (2, 0): -10, (1, 1): -3, (2, 1): 3}),
        ({"wink": 0.4}, {(11, 1): 10, (13, 1): -3, (17, 0): 3, (17, 1): 3, (3, 1): -3}),
        ({"pout": 2 / 3}, {(14, 1): 10, (3, 1): -5, (7, 1): -5, (17, 2): -5}),
        ({"gaze_x": 0.5}, {(11, 0): 7, (15, 0): 10}),
        ({"gaze_x": -0.5}, {(11, 0): -10, (15, 0): -7}),
        ({"gaze_y": 0.4}, {(11, 1): -5, (15, 1): -5, (13, 1): -1.5, (16, 1): -1.5}),
    ],
)
def test_controls_move_the_keypoints_that_the_originals_page_moves(networks, controls, expected):
    portrait = engine_on(networks).prepare(view(0), Options(stitching=False))
    change = np.zeros((21, 3))
    change[tuple(zip(*expected, strict=True))] = np.array(list(expected.values())) / 1000
    driven = portrait.aim(recorded("driving", 3), recorded("driving", 0))
    for target, start in ((None, portrait.rest), (driven, portrait.keypoints(driven))):
        moved = portrait.keypoints(portrait.edit(Controls(**controls), target))
        scale = recorded("source", 0)["scale"] if target is None else target["scale"]
        np.testing.assert_allclose(moved - start, scale * change, atol=1e-6)


def smoothed(values, variance, lag, restarts=()):
    smoother, results = Smoother(variance), []
    for n, value in enumerate(values):
        smoother.push({"x": value}, n in restarts)
        results += [smoother.pop()["x"]] if n >= lag else []
    return results + [smoother.pop()["x"] for _ in range(len(values) - len(results))]


def test_a_few_frames_of_lookahead_smooth_as_the_whole_clip_does():
    variances = REFERENCE["smooth/variance"]
    assert lag_for(variances[0]) < 6
    results = [smoothed(REFERENCE["smooth/in"], v, lag_for(v)) for v in variances]
    assert_matches("smooth/out", results, 1e-6)


def test_smoothing_does_not_reach_across_a_restart():
    values = np.repeat([0.0, 1.0], 5)
    assert smoothed(values, 1e-4, 8, restarts=[5]) == list(values)
    assert 0.2 < smoothed(values, 1e-4, 8)[5] < 0.8
