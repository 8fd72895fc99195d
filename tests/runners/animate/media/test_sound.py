"""Sound files that are cut short or damaged."""

import av
import numpy as np
import pytest

from voxwarp.runners import write_frames
from voxwarp.runners.animate.media.file import as_file
from voxwarp.runners.animate.media.frame import TimeSpan
from voxwarp.runners.animate.media.sound import SoundFile

CODECS = {"wav": "pcm_s16le", "aiff": "pcm_s16be", "flac": "flac", "mp3": "mp3", "m4a": "aac"}
CODECS |= {"ogg": "libopus", "webm": "libopus", "aac": "aac"}


def noise(path, **settings):
    """Write four seconds, of which the first is silent, so that the bit rate misleads."""
    wave = np.random.default_rng(0).normal(0, 0.1, (1, 64_000)).astype("f")
    wave[:, :16_000] = 0
    run = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
    run.rate, run.pts = 16_000, 0
    settings |= {"movflags": "+faststart"} if path.suffix == ".m4a" else {}
    with av.open(path, "w", container_options=settings) as output:
        codec = CODECS[path.suffix[1:]]
        stream = output.add_stream(codec, 16_000, layout="mono")
        if codec == "aac":  # FFmpeg 9.1 can hang at a bit rate that its frames can't hold.
            stream.codec_context.bit_rate = 48_000
        output.mux(stream.encode(run) + stream.encode(None))
    return path.read_bytes()


def opened(data, span=None):
    sound = SoundFile(as_file(data, "speech"), span)
    sound.warn_if_cut_short()
    return sound


@pytest.mark.parametrize("kind", CODECS)
def test_a_truncated_sound_says_how_far_it_goes(tmp_path, caplog, kind):
    data = noise(tmp_path / f"a.{kind}")
    assert opened(data).length == pytest.approx(4, abs=0.11)
    short = data[: len(data) * 7 // 10]
    opened(short, TimeSpan.of(0, 0.5))
    assert not caplog.messages
    sound = opened(short)
    heard = sum(map(len, sound.samples(0, 16_000))) / 16_000
    assert 1.5 < heard < 3.5 and sound.cut_short_at == pytest.approx(heard, abs=0.02)
    (warning,) = caplog.messages
    assert warning.startswith("speech: is cut short or damaged; only the first ")
    assert (" s of 4.0" in warning) == (kind not in ("ogg", "aac"))


@pytest.mark.parametrize("kind", ["flac", "mp3", "m4a", "aac"])
def test_damage_in_the_middle_is_placed(tmp_path, caplog, kind):
    data = bytearray(noise(tmp_path / f"a.{kind}"))
    half, tenth = len(data) // 2, len(data) // 10
    data[half : half + tenth] = np.random.default_rng(0).bytes(tenth)
    opened(data)
    assert caplog.messages[0].startswith("speech: is damaged at ")
    assert 1.7 < float(caplog.messages[0].split()[4]) < 2.7


def test_whole_files_that_state_no_length_or_end_in_a_tag_get_no_word(tmp_path, caplog):
    wav = noise(tmp_path / "a.wav")
    piped = wav[:4] + b"\xff" * 4 + wav[8:]
    bare = noise(tmp_path / "a.mp3", write_xing="0")
    tag = b"TAG" + bytes(125)
    for data in (piped, bare, bare + b"APETAGEX" + bytes(900), noise(tmp_path / "a.ogg") + tag):
        assert opened(data).length == pytest.approx(4, abs=0.11)
    assert not caplog.messages


def test_a_voice_and_a_sound_track_both_warn(mesh, turning, voice_files, tmp_path, caplog):
    (short := tmp_path / "short.wav").write_bytes(noise(tmp_path / "a.wav")[:16_078])
    warning = f"{short}: is cut short or damaged; only the first 0.50 s of 4.00 s could be read"
    result = mesh.animate(turning[0], short, tmp_path / "a.mp4", fps=4)
    assert (result.frames, result.cut_short_at) == (2, 0.5)
    mesh.animate(turning[0], turning[:2], tmp_path / "b.mp4", audio=short)
    write_frames(turning[:2], tmp_path / "c.mp4", audio=short)
    assert caplog.messages.count(warning) == 3
