"""The frame that motion counts from."""

import itertools

import av
import numpy as np
import pytest

from voxwarp._common.errors import InputError
from voxwarp.runners.animate.driving.driver import DrivingFace, DrivingFrame
from voxwarp.runners.animate.driving.references import References
from voxwarp.runners.animate.options import Options
from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker
from voxwarp.runners.animate.tracking.face import FaceMeasures

from .. import clips

CALM = FaceMeasures(lips=0, eyes=0.33, mouth_width=0.55, corners_up=0, pitch=0, yaw=0, roll=0)
OPEN, BLINK, TURNED = (CALM._replace(**x) for x in ({"lips": 0.1}, {"eyes": 0.17}, {"yaw": 30}))
SMILE, PRESSED = CALM._replace(mouth_width=0.66, corners_up=0.03), CALM._replace(mouth_width=0.5)


def chosen(looks, *, live=False, source=None, cut=99, **options):
    """For each frame, of ten a second, the numbers of its reference and of its pose's origin."""
    frames = (
        DrivingFrame(n / 10, 0.1, [one and DrivingFace({"n": n}, shot=int(n >= cut), measures=one)])
        for n, one in enumerate(looks)
    )
    references = References("d", {}, Options(**options), source)
    frames = map(references.for_live, frames) if live else references.for_clip(frames)
    faces = [frame.faces[0] for frame in frames]
    assert [face and face.motion["n"] for face in faces] == [x and n for n, x in enumerate(looks)]
    return [face and (face.reference["n"], (face.origin or face.reference)["n"]) for face in faces]


@pytest.mark.parametrize(
    ("looks", "settings", "expected"),
    [
        ([CALM, OPEN, CALM], {}, (0, 0)),
        ([OPEN, None, PRESSED, OPEN, CALM, CALM], {}, (4, 0)),
        ([OPEN] * 80 + [CALM], {}, (80, 0)),
        ([OPEN, CALM._replace(pitch=20, eyes=0.22), *[OPEN] * 50, CALM], {}, (52, 0)),
        ([OPEN] * 120 + [CALM], {"cut": 999}, (0, 0)),
        ([BLINK, CALM, CALM], {}, (1, 0)),
        ([BLINK] * 3, {}, (0, 0)),
        ([SMILE, CALM, CALM], {}, (1, 0)),
        ([SMILE, SMILE, SMILE, PRESSED], {}, (0, 0)),
        ([TURNED, TURNED, CALM], {}, (2, 2)),
        ([OPEN, OPEN._replace(lips=0.05)], {}, (1, 0)),
        ([OPEN, OPEN, CALM], {"cut": 2}, (0, 0)),
        ([OPEN, CALM], {"source": OPEN}, (0, 0)),
        ([OPEN, CALM], {"source": OPEN, "normalize_lips": True}, (1, 0)),
        ([OPEN, CALM], {"relative": False}, (0, 0)),
    ],
)
def test_a_clips_reference(looks, settings, expected):
    assert chosen(looks, **settings)[0] == expected


def test_lips_as_parted_as_the_sources_are_mentioned(caplog):
    caplog.set_level("INFO", "voxwarp")
    chosen([OPEN, CALM], source=OPEN)
    assert "the mouth is open at 0.00 s; so is the source's" in caplog.text


def test_each_shot_gets_its_own():
    assert chosen([OPEN, CALM, OPEN, OPEN, CALM], cut=2) == [(1, 0)] * 2 + [(4, 2)] * 3


def test_a_neutral_first_frame_costs_no_reading_ahead():
    first = DrivingFrame(0, 1, [DrivingFace({"n": 0}, measures=CALM)])
    frames = itertools.chain([first], map(pytest.fail, ["a second frame was read"]))
    assert next(References("d", {}, Options(), None).for_clip(frames))


def test_a_stream_settles_on_a_face_at_rest_and_stays():
    looks = [OPEN, PRESSED, OPEN, *[CALM] * 5, OPEN, CALM._replace(eyes=0.4)]
    assert [n for n, _ in chosen(looks, live=True)] == [0, 1, 1, 1, 1, 1, 6, 6, 6, 6]
    turning = [CALM._replace(yaw=yaw) for yaw in (30, 35, 20, 10, 0, -5)]
    assert [n for _, n in chosen(turning, live=True)] == [0, 0, 2, 3, 3, 3]


def test_a_reference_can_be_chosen(animator, portrait, gaping, caplog, tmp_path):
    caplog.set_level("INFO", "voxwarp")
    openings = [FaceFinder().fit(frame, (45, 45, 150, 165)).lip_openness for frame in gaping]
    driver = [gaping[np.argmax(openings)]] * 2 + [gaping[np.argmin(openings)]] * 4
    rest = next(animator.frames(portrait, driver, fps=10, reference=0))
    for reference in (0.3, "auto"):
        frames = list(animator.frames(portrait, driver, fps=10, reference=reference))
        assert clips.distance(frames[-1], rest) < clips.distance(frames[0], rest) / 3
    assert "mouth" not in caplog.text
    with pytest.raises(InputError, match="has no face at reference=9"):
        animator.frames(portrait, driver, reference=9)

    animator.animate(portrait, driver, tmp_path / "d.mp4", fps=10, save_motion=tmp_path / "m")
    assert "the mouth is open at 0.00 s; motion counts from the frame at 0." in caplog.text
    default = list(animator.frames(portrait, driver, fps=10))
    assert (default[0] != rest).any()
    np.testing.assert_array_equal(list(animator.frames(portrait, tmp_path / "m")), default)
    list(animator.frames(portrait, driver[:2]))
    assert "motion counts from that frame; pick a neutral one with reference=" in caplog.text


def test_speech_that_starts_with_parted_lips_is_not_mute(mesh, portrait, shared):
    with av.open(shared / "portraits/speech/grid_lbbc2a.mpg") as container:
        driver = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][::3]

    def lips(frames):
        return np.array(
            [face.lip_openness for face in map(FaceTracker(FaceFinder()).track, frames)]
        )

    spoken, stream = lips(driver), mesh.stream(portrait, fps=25 / 3, smoothing=0)
    for result, start in (
        (lips(mesh.frames(portrait, driver, fps=25 / 3)), 0),
        (lips(map(stream.push, driver)), int(np.argmax(spoken < 0.02))),
    ):
        assert np.corrcoef(spoken[start:], result[start:])[0, 1] > 0.9
        assert result[start:].max() > 0.7 * spoken[start:].max()
