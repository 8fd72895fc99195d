"""A voice, or nothing at all, as the driver. The speakers here are not those of the training."""

import itertools
import json
import tracemalloc
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from training.voice.examples import stretched
from voxwarp._common.errors import InputError, UsageError
from voxwarp._common.progress import Monitor
from voxwarp.runners.animate.driving.voice.lips import LipReader, load_network
from voxwarp.runners.animate.driving.voice.liveliness import Liveliness
from voxwarp.runners.animate.media.frame import Timeline, TimeSpan
from voxwarp.runners.animate.media.inputs import open_footage
from voxwarp.runners.animate.pipeline import dubbing
from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker
from voxwarp.runners.cli import animate_main

from .. import clips

TIME = np.arange(48_000) / 16_000


@pytest.fixture(scope="module")
def network(voice_files):
    return load_network(None, Monitor())


@pytest.fixture(scope="module")
def sentence(shared, voice_files):
    """A woman says "lay blue by c two again"."""
    return shared / "portraits/speech/grid_lbbc2a.mpg"


def samples_of(path, rate=16_000):
    resampler = av.AudioResampler("s16", "mono", rate)
    with av.open(path) as container:
        runs = [run for frame in container.decode(audio=0) for run in resampler.resample(frame)]
    return np.concatenate([run.to_ndarray()[0] for run in runs])


def write_wave(path, samples, rate=16_000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


def tracked(frames):
    return list(map(FaceTracker(FaceFinder()).track, frames))


def openings(frames):
    return np.array([face.lip_openness for face in tracked(frames)])


@pytest.fixture(scope="module")
def spoken(sentence):
    return openings(clips.read(sentence).images)


def lips(network, samples, live=False):
    return LipReader(network, live=live).push(np.float32(samples), flush=True)


def test_the_drawn_lips_follow_the_speakers_own(mesh, gaping, sentence, spoken):
    drawn = openings(mesh.frames(gaping[0], sentence, voice=True))
    assert np.corrcoef(drawn, spoken)[0, 1] > 0.75
    assert drawn.max() > 0.1 and drawn[-5:].max() < 0.02


@pytest.mark.parametrize(("gain", "pace"), [(1, 1), (0.02, 1), (1, 1.4)])
def test_lips_meet_on_b_and_round_on_u(network, sentence, spoken, gain, pace):
    samples = gain * samples_of(sentence) / 32768
    found = lips(network, samples if pace == 1 else stretched(samples, pace))
    found = found[np.rint(np.arange(100) / pace).astype(int)]
    # Within the sentence, the speaker's own lips meet for "blue" and for "by".
    inner = np.flatnonzero(spoken[15:30] < 0.015) + 15
    for closure in np.split(inner, np.flatnonzero(np.diff(inner) > 1) + 1):
        assert found[2 * closure[0] - 1 : 2 * closure[-1] + 2, 0].min() < 0.01
    assert found[2 * inner[0] : 2 * inner[-1], 0].max() > 0.05
    assert found[2 * inner[0] : 2 * inner[-1], 1].max() > 0.25


@pytest.mark.parametrize(("pause", "parted"), [(0.3, True), (1.2, False)])
def test_lips_stay_apart_for_a_breath_but_shut_in_a_pause(network, sentence, pause, parted):
    words = samples_of(sentence)[19_200:27_200] / 32768
    found = lips(network, np.concatenate([words, np.zeros(int(pause * 16_000)), words]))
    middle = found[round(50 * (0.5 + pause / 2)), 0]
    assert middle > 0.1 if parted else middle < 0.01


@pytest.mark.parametrize(
    "sound",
    [
        0 * TIME,
        np.random.default_rng(0).normal(0, 0.1, len(TIME)),
        0.3 * np.sin(2 * np.pi * 50 * TIME),
        0.3 * np.sin(2 * np.pi * 440 * TIME) * (TIME % 1 < 0.5),
        np.nan * TIME,
    ],
    ids=["silence", "hiss", "hum", "beeps", "nan"],
)
def test_lips_rest_where_nobody_speaks(network, sound):
    assert np.abs(lips(network, sound)[:, :2]).max() < 0.01


def test_live_lips_do_not_twitch_in_the_room_noise_after_a_sentence(network, sentence):
    reader, samples = LipReader(network, live=True), np.float32(samples_of(sentence) / 32768)
    found = np.vstack([reader.push(run) for run in np.split(samples, range(32_000, 47_000, 1280))])
    assert found[:100, 0].max() > 0.2 and found[110:, 0].max() < 0.01


def test_memory_does_not_grow_with_the_sounds_length(network):
    reader, levels = LipReader(network, live=False), []
    tracemalloc.start()
    for _ in range(20):
        reader.push(np.zeros(48_000, np.float32))
        levels.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(levels[-6:]) < max(levels[:6]) + 300_000  # Kept samples would add 2.7 MB.


def test_the_command_gives_a_video_with_that_sound(gaping, sentence, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(gaping[0]).save("me.png")
    clips.write_sound(tmp_path / "beep.mp3", 0.6, beep_at=0.3)
    assert animate_main(["me.png", "beep.mp3", "--fps", "10", "--device", "cpu", "--json"]) == 0
    out, err = capsys.readouterr()
    assert "warning: beep.mp3: no speech was heard" in err
    played = clips.read(json.loads(out)["output"])
    assert played.times == [Fraction(n, 10) for n in range(6)]
    assert played.beep_at == pytest.approx(0.3, abs=0.01)


def test_every_engine_draws_a_voice_and_its_motion_file(animator, gaping, sentence, tmp_path):
    voice = write_wave(tmp_path / "v.wav", samples_of(sentence, 8000)[4000:8000], 8000)
    result = animator.animate(gaping[0], voice, tmp_path / "out.mp4", save_motion=tmp_path / "m")
    assert (result.frames, clips.read(result.output).sound_codec) == (13, "aac")
    frames = list(animator.frames(gaping[0], voice.read_bytes()))
    np.testing.assert_array_equal(list(animator.frames(gaping[0], tmp_path / "m")), frames)
    assert (frames[6] != frames[0]).any()
    assert (next(animator.frames(gaping[0], voice, seed=1, start=0.2)) != frames[5]).any()


def test_region_controls_and_batches_work_with_a_voice(mesh, gaping, sentence, tmp_path):
    part = {"voice": True, "start": 0.8, "duration": 0.4, "fps": 10}
    only_lips = list(mesh.frames(gaping[0], sentence, region="lips", **part))
    eyes = int(tracked(gaping[:1])[0].points[[159, 386], 1].min())
    assert not clips.changed(only_lips, gaping[0])[:, :eyes].any()
    (plain, *_), (tilted, *_) = (
        tracked(mesh.frames(gaping[0], sentence, roll=r, **part)) for r in (0, 8)
    )
    assert tilted.angles[2] - plain.angles[2] == pytest.approx(8, abs=2)
    results = mesh.animate_many(gaping[:2], [sentence], tmp_path, **part)
    assert [result.frames for result in results] == [4, 4]


def test_dubbing_replaces_the_lips_and_keeps_all_else(mesh, sentence, tmp_path):
    clip = clips.read(sentence).images[12:36:2]
    silence = write_wave(tmp_path / "s.wav", np.zeros(6400, np.int16))
    dubbed = list(mesh.frames(clip, silence, fps=30))
    assert openings(clip).max() > 0.08 and openings(dubbed).max() < 0.04
    for face, before, after in zip(tracked(clip), clip, dubbed, strict=True):
        assert not clips.changed(before, after)[: int(face.points[[159, 386], 1].min())].any()


def test_a_stream_of_samples_looks_at_most_200_ms_ahead(mesh, gaping, sentence, spoken):
    sound, frames = samples_of(sentence, 24_000), []
    stream = mesh.voice_stream(gaping[0], sample_rate=24_000)
    data = sound.tobytes()
    for start in range(0, len(data), 4801):  # an odd number of bytes, a little over 100 ms
        frames += stream.push(data[start : start + 4801])
        assert len(frames) / 25 > min(start + 4801, len(data)) / 48_000 - 0.2
    frames += stream.flush()
    assert len(frames) == 75
    assert np.corrcoef(openings(frames), spoken)[0, 1] > 0.75
    assert len(stream.push(np.zeros((9600, 2)), smile=1)) == 5
    for wrong, cause in ((sound * 1.0, "between -1 and 1"), (sound[None], "of shape")):
        with pytest.raises(InputError, match=cause):
            stream.push(wrong)


def test_an_idle_face_loops_without_a_seam(animator, gaping):
    frames = np.array(list(animator.frames(gaping[0], idle=2, fps=10)))
    steps = [clips.distance(*pair) for pair in itertools.pairwise([*frames, frames[0]])]
    assert len(frames) == 20
    assert 0 < steps[-1] < 1.5 * max(steps[0], steps[-2])


@pytest.mark.parametrize("period", [0.5, 2, 6, 11.3])
@pytest.mark.parametrize("seed", range(3))
def test_idle_movements_are_small_and_end_as_they_began(period, seed):
    life = Liveliness(seed, period)
    series = [life.controls(time) for time in np.arange(0, period - 1e-6, 0.04)]
    assert life.controls(period - 1e-6) == pytest.approx(series[0], abs=1e-4)
    assert max(abs(c[name]) for c in series for name in ("pitch", "yaw", "roll")) < 5
    shut = np.diff([c["blink"] > 0.95 for c in series]).sum() / 2
    assert period / 5 <= shut <= period / 2 or period < 1


def test_the_head_and_brows_follow_the_stress():
    def after(loudness):
        life = Liveliness(0)
        for level in [-30] * 100 + [loudness] * 12:
            life.hear(1, level, 0.02)
        return life.controls(0)

    assert after(-22)["brows"] > after(-30)["brows"] + 0.1
    assert after(-22)["pitch"] > after(-30)["pitch"] + 1


@pytest.mark.parametrize(
    ("driver", "options", "error", "message"),
    [
        ("voice", {"reference": 1}, UsageError, "reference does not go with a voice"),
        ("voice", {"idle": 2}, UsageError, "idle does not go with a driver"),
        (
            "voice",
            {"start": 9},
            InputError,
            "has no frame within start and duration; it lasts 0.20",
        ),
        ("empty", {}, InputError, "empty.wav: has no"),
        ("mute", {"voice": True}, InputError, "mute.mp4: has no sound"),
        ("mute", {"seed": 3}, UsageError, "seed needs a voice"),
        (None, {"idle": 2, "duration": 1}, UsageError, "duration does not go with idle"),
    ],
)
def test_wrong_uses(mesh, gaping, voice_files, tmp_path, driver, options, error, message):
    files = {
        "voice": write_wave(tmp_path / "v.wav", np.zeros(3200, np.int16)),
        "empty": write_wave(tmp_path / "empty.wav", np.zeros(0, np.int16)),
        "mute": clips.write(tmp_path / "mute.mp4", gaping[:2]),
    }
    with pytest.raises(error, match=message):
        list(mesh.frames(gaping[0], files.get(driver), **options))


def test_a_clip_that_outlasts_the_speech_goes_on_with_resting_lips(mesh, sentence, tmp_path):
    clip, sound = clips.read(sentence).images[12:36:3], samples_of(sentence)[8000:12_800]
    speech = write_wave(tmp_path / "s.wav", sound)
    played = clips.read(mesh.animate(clip, speech, tmp_path / "out.mp4", fps=10).output)
    assert (played.end, played.sound_end) == (Fraction(8, 10), pytest.approx(0.3, abs=0.03))
    assert openings(clip[4:]).max() > 0.08 and openings(played.images[4:]).max() < 0.04


def numbered(count):
    return [np.full((32, 32, 3), 8 * number, np.uint8) for number in range(count)]


def test_speech_that_outlasts_the_clip_is_not_cut_off(mesh, gaping, voice_files, tmp_path, caplog):
    caplog.set_level("INFO", "voxwarp")
    frames = [frame.copy() for frame in gaping[:1] * 3]
    for frame, mark in zip(frames, numbered(3), strict=True):
        frame[:16, :16] = 4 * mark[:16, :16]
    clips.write_sound(tmp_path / "s.wav", 0.8, beep_at=0.7)
    clip = clips.write(tmp_path / "clip.mp4", frames, 10)
    played = clips.read(mesh.animate(clip, tmp_path / "s.wav", tmp_path / "out.mp4").output)
    assert [round(image[4, 4, 0] / 32) for image in played.images] == [0, 1, 2, 1, 0, 1, 2, 1]
    assert played.times == [Fraction(n, 10) for n in range(8)]
    assert played.beep_at == pytest.approx(0.7, abs=0.01)
    assert "clip.mp4 is shorter than the speech, so it plays backwards and forwards" in caplog.text


@pytest.mark.parametrize("kind", ["a.mp4", "a.ts", "a.gif", "list", "iterator"])
@pytest.mark.parametrize(("start", "duration"), [(0, None), (1.2, 4)])
def test_a_clip_is_reversed_in_small_pieces(tmp_path, monkeypatch, kind, start, duration):
    frames = numbered(30)
    monkeypatch.setattr(dubbing, "_REVERSED_BYTES", 4 * frames[0].nbytes)
    given = {"list": frames, "iterator": iter(frames)}.get(kind, tmp_path / kind)
    if kind == "a.gif":
        first, *rest = map(Image.fromarray, frames)
        first.save(given, append_images=rest, duration=100)
    elif "." in kind:
        clips.write(given, frames, 10)
    clip, sizes = open_footage(given, "clip", Fraction(10), exact=True), []
    monkeypatch.setattr(dubbing, "reversed", lambda x: sizes.append(len(x)) or x[::-1], False)
    speech = Timeline("speech", Fraction(10), 100)
    played = list(dubbing.lengthened(clip, TimeSpan.of(start, duration), speech))
    forward = list(range(round(10 * start), 30))
    expected = forward + [29] * 99 if kind == "iterator" else (forward + forward[-2:0:-1]) * 2
    count = 10 * (duration or 10)
    assert [round(frame.image.mean() / 8) for frame in played] == expected[:count]
    assert [10 * frame.time - forward[0] for frame in played] == list(range(count))
    assert max(sizes, default=0) <= 4
