"""Hand controls: alone, on top of a driver, on a source video, and through a puppet."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from voxwarp._common.errors import UsageError
from voxwarp.runners import Animator
from voxwarp.runners.animate.tracking import FaceFinder

from . import clips

ALL = {"pitch": 4, "yaw": -6, "roll": 5, "eyes": 0.2, "lips": 0.2, "smile": 0.8, "brows": 0.9}
ALL |= {"wink": -0.7, "pout": 0.8, "gaze_x": 0.9, "gaze_y": -0.9}


@pytest.fixture(scope="module")
def measure(animators, shared):
    """What the tracker sees in a drawn face, in spans of the eyes and along the head's axes."""
    finder = FaceFinder()
    puppet = animators["mesh"].puppet(clips.picture(shared / "portraits/london/001_neutral.jpg"))

    def measured(**controls):
        face = finder.fit(puppet.draw(**controls), (280, 280, 620, 720))
        points = face.points[:, :2] / np.linalg.norm(face.points[33] - face.points[263])
        x, y = (points - points[[33, 133, 362, 263]].mean(axis=0)).T
        return {
            "corners up": y[13] - y[[61, 291]].mean(),
            "mouth width": x[291] - x[61],
            "brows up": -y[[105, 66, 107, 336, 296, 334]].mean(),
            "left eye": face.eye_openness[0],
            "right eye": face.eye_openness[1],
            "irises right": x[[468, 473]].mean(),
            "irises up": -y[[468, 473]].mean(),
        }

    return measured


@pytest.mark.parametrize(
    ("control", "value", "feature", "least"),
    [
        ("smile", 1, "corners up", 0.02),
        ("smile", 1, "mouth width", 0.05),
        ("smile", -1, "corners up", -0.02),
        ("brows", 1, "brows up", 0.025),
        ("brows", -1, "brows up", -0.015),
        ("wink", 1, "left eye", -0.15),
        ("wink", -1, "right eye", -0.15),
        ("pout", 1, "mouth width", -0.05),
        ("pout", -1, "mouth width", 0.02),
        ("gaze_x", 1, "irises right", 0.025),
        ("gaze_x", -1, "irises right", -0.025),
        ("gaze_y", 1, "irises up", 0.005),
        ("gaze_y", -1, "irises up", -0.005),
    ],
)
def test_the_tracker_sees_what_a_control_says(measure, control, value, feature, least):
    assert (measure(**{control: value})[feature] - measure()[feature]) / least > 1


def test_a_wink_leaves_the_other_eye_open(measure):
    assert measure(wink=1)["right eye"] > 0.75 * measure()["right eye"]


def test_every_control_comes_on_top_of_a_driver(animator, portrait, turning):
    plain = list(animator.frames(portrait, turning[:7:3]))
    offset = list(animator.frames(portrait, turning[:7:3], **ALL))
    by_hand = animator.edit(portrait, **ALL)
    assert clips.distance(offset[0], by_hand) < 0.01 < 0.3 < clips.distance(offset[0], plain[0])
    assert clips.distance(offset[2], offset[0]) > clips.distance(plain[2], plain[0]) / 2
    assert clips.distance(animator.stream(portrait, **ALL).push(turning[0]), by_hand) < 0.01


def test_the_multiplier_leaves_the_controls_alone(animator, portrait, turning):
    *_, last = animator.frames(portrait, turning[:7:3], multiplier=0, **ALL)
    assert clips.distance(last, animator.edit(portrait, **ALL)) < 0.01


def test_a_source_video_takes_controls_without_a_driver(animator, gaping, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = clips.write("s.mp4", gaping[:4], 10, sound=("aac", 44100, "mono"))
    result = animator.animate(source, None, **ALL)
    played = clips.read(result.output)
    assert (result.output.name, result.no_driving_face) == ("s--edited.mp4", [])
    assert (len(played.images), played.beep_at) == (4, pytest.approx(0.2, abs=0.003))
    for given, frame in zip(gaping, animator.frames(gaping[:4], None, **ALL), strict=False):
        assert clips.distance(frame, given) > 1
    with pytest.raises(UsageError, match="multiplier needs a driver"):
        animator.frames(source, None, multiplier=2)


def test_a_puppet_is_prepared_once_and_draws_what_edit_does(animator, portrait, monkeypatch):
    expected = [animator.edit(portrait, **controls) for controls in (ALL, {"yaw": 5}, ALL)]
    puppet = animator.puppet(portrait, yaw=5)
    monkeypatch.setattr(animator._models.kind, "prepare", None)
    puppet.draw()[:] = 0  # the result is the caller's
    with ThreadPoolExecutor(2) as pool:
        numpy = {name: np.float64(value) for name, value in ALL.items()}
        drawn = list(pool.map(lambda controls: puppet.draw(**controls), (ALL, {}, numpy)))
    np.testing.assert_array_equal(drawn, expected)


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"grin": 1}, "unknown control 'grin'"),
        ({"gaze_x": 2}, "gaze_x is 2; it must be between -1 and 1"),
        ({"smile": None}, "smile is None"),
        ({"yaw": float("nan")}, "yaw is nan"),
    ],
)
def test_a_puppet_names_a_wrong_control(mesh, turning, controls, message):
    with pytest.raises(UsageError, match=message):
        mesh.puppet(turning[0]).draw(**controls)


def test_a_limit_is_told_once(mesh, turning, caplog):
    puppet = mesh.puppet(turning[0])
    for yaw in (5, 60, 70):
        puppet.draw(yaw=yaw)
    list(mesh.frames(turning[:3], None, yaw=50))
    assert [text[-7:] for text in caplog.messages] == ["not 60°", "not 50°"]


def test_animals_turn_but_do_not_smile(toys, portrait):
    puppet = Animator(animal=True, device="cpu").puppet(portrait, face=(100, 50, 200, 150))
    assert (puppet.draw(yaw=20) != puppet.draw()).any()
    with pytest.raises(UsageError, match="smile does not go with animal"):
        puppet.draw(smile=1)
