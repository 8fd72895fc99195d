"""Frame times and sound, as a player sees them."""

from fractions import Fraction

import cv2
import numpy as np
import pytest

from voxwarp._common.errors import InputError, VoxwarpError

from .. import clips

AAC = ("aac", 44100, "stereo")


def test_a_rational_rate_is_kept_with_the_sound_in_step(animator, portrait, turning, tmp_path):
    rate = Fraction(30000, 1001)
    driver = clips.write(tmp_path / "d.mp4", turning, rate, sound=AAC)
    result = animator.animate(portrait, driver, tmp_path / "out.mp4")
    played = clips.read(result.output)
    assert (played.codec, played.sound_codec) == ("h264", "aac")
    assert played.times == [n / rate for n in range(12)]
    assert played.end == 12 / rate
    assert played.sound_end == pytest.approx(float(played.end), abs=1 / 30)
    assert played.beep_at == pytest.approx(0.2, abs=0.003)
    assert (result.frames, result.duration) == (12, pytest.approx(0.4004))


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_variable_frame_times_are_carried_through(animator, portrait, turning, tmp_path, suffix):
    times = [0, 33, 50, 150, 183, 400, 410, 443]
    driver = clips.write(
        tmp_path / "d.mkv", turning[:8], times=times, sound=("flac", 48000, "mono")
    )
    played = clips.read(animator.animate(portrait, driver, tmp_path / f"out{suffix}").output)
    assert played.times == [Fraction(time, 1000) for time in times]
    assert played.beep_at == pytest.approx(0.2, abs=0.008)
    assert played.sound_end == pytest.approx(float(played.end), abs=1 / 30)


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        ("d.mov", ("pcm_s24le", 96000, "5.1")),
        ("d.avi", ("pcm_u8", 8000, "mono")),
        ("d.webm", ("libopus", 48000, "stereo")),
        ("d.mkv", ("ac3", 48000, "5.1(side)")),
        ("d.ts", AAC),
        ("d.ts", ("mp2", 44100, "stereo")),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_any_sound_becomes_aac_in_step(mesh, portrait, turning, tmp_path, name, sound):
    codec = {"d.webm": "libvpx-vp9", "d.avi": "mpeg4"}.get(name, "libx264")
    driver = clips.write(tmp_path / name, turning, codec=codec, sound=sound)
    given = clips.read(driver)
    played = clips.read(mesh.animate(portrait, driver, tmp_path / "out.mp4").output)
    assert (played.sound_codec, len(played.images), played.times[0]) == ("aac", 12, 0)
    assert played.beep_at == pytest.approx(given.beep_at - given.times[0], abs=0.004)
    assert played.sound_end == pytest.approx(0.4, abs=1 / 30)


def test_a_clip_without_sound_needs_no_outside_program(
    animator, portrait, turning, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    driver = clips.write(tmp_path / "d.mp4", turning[:3])
    played = clips.read(animator.animate(portrait, driver, tmp_path / "out.mp4").output)
    assert (len(played.images), played.sound_codec) == (3, None)


@pytest.mark.parametrize("name", ["d.mp4", "d.mkv", "d.ts"])
def test_start_and_duration_cut_frames_and_sound_alike(mesh, portrait, turning, tmp_path, name):
    driver = clips.write(tmp_path / name, turning * 3, 10, sound=AAC, beep_at=2.7)
    given = clips.read(driver)
    result = mesh.animate(
        portrait, driver, tmp_path / "out.mp4", start=2.5, duration=0.6, side_by_side=True
    )
    played = clips.read(result.output)
    assert played.times == [Fraction(n, 10) for n in range(6)]
    assert played.beep_at == pytest.approx(given.beep_at - given.times[0] - 2.5, abs=0.004)
    assert played.sound_end == pytest.approx(0.6, abs=1 / 30)
    assert [which(image[:, :512], turning) for image in played.images] == [1, 2, 3, 4, 5, 6]


def which(panel, frames):
    """The frame that a panel of a side-by-side picture shows."""
    small = cv2.resize(panel, frames[0].shape[:2], interpolation=cv2.INTER_AREA)
    return int(np.argmin([clips.distance(small, frame) for frame in frames]))


def test_a_start_past_the_end_names_the_length(animator, portrait, turning, tmp_path):
    driver = clips.write(tmp_path / "d.mp4", turning)
    with pytest.raises(InputError, match=r"d\.mp4: has no frame within start.* lasts 0\.40 s"):
        animator.animate(portrait, driver, tmp_path / "out.mp4", start=5)
    assert list(tmp_path.iterdir()) == [driver]


@pytest.mark.parametrize(
    ("source_rate", "driving_rate", "shown", "shorter"),
    [(10, 30, [0, 3, 6, 9], "d.mp4"), (40, 20, [0, 0, 1, 1, 2, 2], "s.mp4")],
)
def test_two_videos_are_paired_by_time(
    animator, turning, gaping, tmp_path, caplog, source_rate, driving_rate, shown, shorter
):
    caplog.set_level("INFO", "voxwarp")
    source = clips.write(tmp_path / "s.mp4", gaping[:6], source_rate)
    driver = clips.write(tmp_path / "d.mp4", turning, driving_rate, sound=AAC, beep_at=0.1)
    result = animator.animate(source, driver, tmp_path / "out.mp4", side_by_side=True)
    played = clips.read(result.output)
    assert played.times == [Fraction(n, source_rate) for n in range(len(shown))]
    assert [which(image[:, :512], turning) for image in played.images] == shown
    assert played.sound_end == pytest.approx(float(played.end), abs=1 / 40)
    assert f"{shorter} is the shorter clip, and sets the length" in caplog.text


@pytest.mark.parametrize(("audio", "beep"), [("driving", 0.1), ("source", 0.2), ("none", None)])
def test_whose_sound_is_taken(mesh, turning, gaping, tmp_path, audio, beep):
    source = clips.write(tmp_path / "s.mp4", gaping[:3], 10, sound=AAC, beep_at=0.2)
    driver = clips.write(tmp_path / "d.mp4", turning[:3], 10, sound=AAC, beep_at=0.1)
    played = clips.read(mesh.animate(source, driver, tmp_path / "out.mp4", audio=audio).output)
    assert played.beep_at == pytest.approx(beep, abs=0.003)


def test_a_still_drives_a_whole_source_video(animator, turning, gaping, tmp_path):
    source = clips.write(tmp_path / "s.mp4", turning[:4], 10, sound=AAC)
    played = clips.read(animator.animate(source, gaping[5], tmp_path / "out.mp4").output)
    assert (len(played.images), played.beep_at) == (4, pytest.approx(0.2, abs=0.003))


@pytest.mark.parametrize("name", ["d.mp4", "d.mkv", "d.avi"])
def test_a_truncated_clip_is_reported_with_how_far_it_was_read(
    mesh, portrait, turning, tmp_path, caplog, name
):
    settings = {"options": {"movflags": "+faststart"}} if name == "d.mp4" else {}
    driver = clips.write(
        tmp_path / name, turning * 2, 10, codec="mpeg4", sound=("mp2", 44100, "mono"), **settings
    )
    assert mesh.animate(portrait, driver, tmp_path / "whole.mp4", max_size=200).cut_short_at is None
    driver.write_bytes(driver.read_bytes()[: driver.stat().st_size // 2])
    result = mesh.animate(portrait, driver, tmp_path / "out.mp4", max_size=200)
    frames = len(clips.read(result.output).images)
    assert 4 <= frames <= 16
    assert result.cut_short_at == pytest.approx(frames / 10, abs=0.03)
    assert f"only the first {result.cut_short_at:.2f} s of 2.4" in caplog.text


def test_a_clip_cut_before_its_index_is_refused(mesh, portrait, turning, tmp_path):
    driver = clips.write(tmp_path / "d.mp4", turning)
    driver.write_bytes(driver.read_bytes()[: driver.stat().st_size // 2])
    with pytest.raises(InputError, match=r"d\.mp4: .*cut short.*not one frame"):
        mesh.animate(portrait, driver, tmp_path / "out.mp4")


@pytest.mark.parametrize("name", ["voice.wav", "voice.mp3", "clip.ts"])
def test_a_sound_file_gives_a_motion_file_its_voice(mesh, turning, tmp_path, name):
    motion, sound = tmp_path / "d.motion", tmp_path / name
    mesh.animate(turning[0], turning[:6], tmp_path / "0.mp4", fps=10, save_motion=motion)
    if name == "clip.ts":
        given = clips.read(clips.write(sound, turning, 10, sound=AAC, beep_at=0.3))
        beep = given.beep_at - given.times[0]
    else:
        clips.write_sound(sound, 2, beep := 0.3)
    for audio, start in ((sound, 0), (sound.read_bytes(), 0.2)):
        result = mesh.animate(turning[0], motion, tmp_path / "1.mp4", audio=audio, start=start)
        played = clips.read(result.output)
        assert played.beep_at == pytest.approx(beep - start, abs=0.004)
        assert played.sound_end == pytest.approx(0.6 - start, abs=1 / 30)


def test_a_wrong_sound_file_is_named_before_any_frame_is_read(mesh, turning, tmp_path):
    silent, voice = clips.write(tmp_path / "d.mp4", turning[:1]), tmp_path / "voice.wav"
    clips.write_sound(voice, 1, 0)
    for audio, name, cause in (
        (silent, "out.mp4", r"d\.mp4: has no sound"),
        (tmp_path / "gone.wav", "out.mp4", r"gone\.wav: no such file"),
        (np.zeros(9), "out.mp4", "audio is a ndarray, not a word or a file"),
        (b"hello", "out.mp4", "audio: is not a sound file"),
        ("driver", "out.mp4", "audio is 'driver'; it must be one of driving, source, none, or a"),
        (voice, "out.gif", r"out\.gif: can't hold the sound"),
    ):
        with pytest.raises(VoxwarpError, match=cause):
            mesh.animate(turning[0], map(pytest.fail, ["read"]), tmp_path / name, audio=audio)


def test_a_frame_rate_that_nothing_takes_is_mentioned(mesh, turning, tmp_path, caplog):
    list(mesh.frames(turning[0], turning[:1], fps=12))
    assert "fps" not in caplog.text
    list(mesh.frames(turning[0], driver := clips.write(tmp_path / "d.mp4", turning[:2]), fps=12))
    assert f"fps was not used: the result has the frame times of {driver}" in caplog.text
