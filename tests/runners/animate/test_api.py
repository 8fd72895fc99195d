"""What only Python's callers see."""

import io

import numpy as np
import pytest
from PIL import Image

from voxwarp._common.arguments import message_with_flags, reworded
from voxwarp._common.errors import InputError, UsageError, describe
from voxwarp.runners import write_frames
from voxwarp.runners.animate.media.frame import SYNTHETIC

from . import clips


def test_controls_hold_for_one_push(animator, portrait, turning):
    def pushed(stream, **controls):
        return [stream.push(frame, **controls) for frame in turning[:2]][-1]

    stream = animator.stream(portrait, yaw=5)
    expected = pushed(animator.stream(portrait, yaw=5, lips=0.3, blink=1))
    np.testing.assert_array_equal(pushed(stream, lips=0.3, blink=1), expected)
    stream.reset()
    np.testing.assert_array_equal(pushed(stream), pushed(animator.stream(portrait, yaw=5)))
    with pytest.raises(UsageError, match=r"^smile is 2; it must be between"):
        stream.push(turning[0], smile=2)


def test_frames_of_ones_own_are_written_with_the_mark(turning, tmp_path):
    clips.write_sound(tmp_path / "a.wav", 1, beep_at=0.2)
    path = write_frames(iter(turning[:4]), tmp_path / "out.mp4", fps=10, audio=tmp_path / "a.wav")
    played = clips.read(path)
    assert (played.comment, float(played.end)) == (SYNTHETIC, 0.4)
    assert played.beep_at == pytest.approx(0.2, abs=0.01)
    assert clips.distance(played.images, turning[:4]) < 3
    assert write_frames(turning[0], png := io.BytesIO()) is None
    assert Image.open(png).info["Comment"] == SYNTHETIC


def test_wrong_frames_write_nothing(turning, tmp_path):
    opaque = np.dstack([turning[0], turning[0][..., 0]])
    for frames, cause in (([], "there are none"), ([turning[0], opaque], "an alpha channel")):
        with pytest.raises(InputError, match=cause):
            write_frames(frames, tmp_path / "out.webm")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--crop-scale does not go with --no-crop", "crop_scale does not go with crop=False"),
        ("--reference does not go with --absolute", "reference does not go with relative=False"),
        ("--driving-face all needs --face all", "driving_face='all' needs face='all'"),
        ("there is no --face 3; use --engine mesh", "there is no face=3; use engine='mesh'"),
        ("its box: --face LEFT,TOP,RIGHT,BOTTOM", "its box: face=(LEFT, TOP, RIGHT, BOTTOM)"),
        ("a--face.mp4, --yaw.png: see models --json", "a--face.mp4, --yaw.png: see models --json"),
    ],
)
def test_errors_name_arguments_and_the_command_still_names_flags(flags, arguments):
    error = reworded(reworded(UsageError(flags)))
    assert (str(error), describe(error)) == (arguments, flags)


def test_warnings_name_arguments_and_the_command_still_names_flags(mesh, portrait, caplog):
    caplog.set_level("INFO", "voxwarp")
    mesh.edit(np.hstack([portrait, portrait]))
    (record,) = (record for record in caplog.records if "2 faces" in record.message)
    assert record.message.endswith("(see face)")
    assert message_with_flags(record).endswith("(see --face)")


def test_a_stream_goes_on_in_step_after_an_error(mesh, turning, monkeypatch):
    pair = np.hstack([turning[0]] * 2)
    stream, unharmed = (mesh.stream(pair, face="all", smoothing=0, smile=0.1) for _ in range(2))
    stream.push(turning[0]), unharmed.push(turning[0])
    scene = stream._source.still_scene
    first, second = scene.portraits
    for part, step in ((second, "aim"), (first, "edit"), (scene, "draw")):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setitem(vars(part), step, lambda *_: 1 / 0)
            stream.push(turning[0])
        unharmed.push(turning[0])
        np.testing.assert_array_equal(stream.push(turning[6]), unharmed.push(turning[6]))


def test_a_control_may_begin_in_the_middle_of_a_stream(animator, turning):
    stream = animator.stream(turning[0])
    stream.push(turning[0])
    expected = animator.stream(turning[0], roll=8).push(turning[0])
    assert clips.distance(stream.push(turning[0], roll=8), expected) < 0.5
