"""Streams, cameras and pipes."""

import io
import os
import signal
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import InputError, UsageError
from voxwarp.runners.animate.media import live
from voxwarp.runners.cli import animate

from .. import clips

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes and signals")
COMMAND = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.animate_main())"]


def test_a_stream_gives_what_a_whole_run_gives(animator, portrait, turning):
    options = {
        "fps": 30,
        "smoothing": 0,
        "crop_driving": False if animator.engine != "mesh" else None,
    }
    stream = animator.stream(portrait, **options)
    pushed = [stream.push(frame) for frame in turning[:5]]
    np.testing.assert_array_equal(pushed, list(animator.frames(portrait, turning[:5], **options)))


def test_a_streams_smoothing_trails_and_never_looks_ahead(animator, portrait, turning):
    def moves(smoothing):
        stream = animator.stream(portrait, smoothing=smoothing)
        frames = [stream.push(np.roll(turning[0], 4 * (n >= 4), axis=1)) for n in range(9)]
        return [clips.distance(frame, frames[0]) for frame in frames]

    raw, smooth = moves(0), moves(1e-4)
    assert smooth[3] < raw[4] / 10
    assert 0 < smooth[4] < 0.7 * raw[4]
    assert smooth[4] < smooth[6] < smooth[8]


def test_a_stream_holds_without_a_face_and_can_be_reset(animator, portrait, turning):
    stream = animator.stream(portrait, smoothing=0)
    assert (stream.push(0 * turning[0]) == portrait).all()
    assert not stream.face_found
    rest, *_, moved = (stream.push(frame, time=1e9 + n) for n, frame in enumerate(turning[:7]))
    assert stream.face_found
    moved_copy = moved.copy()
    moved[:] = 0  # the result is the caller's
    assert (stream.push(0 * turning[0]) == moved_copy).all()
    stream.reset()
    assert clips.distance(stream.push(turning[6]), rest) < clips.distance(moved_copy, rest) / 10
    with pytest.raises(UsageError, match="reference does not go with a stream"):
        animator.stream(portrait, reference=1)


class Webcam:
    """OpenCV's camera. It gives five frames for each that has been written, however fast."""

    def __init__(self, frames):
        self.frames, self.allowed, self.given, self.released = (
            frames,
            threading.Semaphore(8),
            0,
            False,
        )

    def __call__(self, device):
        self.device, self.opened_on = device, threading.current_thread()
        return self

    def isOpened(self):
        return bool(self.frames)

    def read(self):
        self.allowed.acquire(timeout=0.2)
        self.given += 1
        return True, self.frames[self.given % len(self.frames)][..., ::-1].copy()

    def release(self):
        self.released = True


def test_a_camera_drops_frames_and_stopping_keeps_the_recording(
    animator, portrait, turning, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(live.cv2, "VideoCapture", webcam := Webcam(turning[:2]))
    (tmp_path / "out.mp4").write_bytes(b"precious")
    stop = threading.Event()

    def progress(stage, done, total):
        webcam.allowed.release(5)
        if stage == "animating" and done >= 6:
            stop.set()

    result = animator.animate(
        portrait, "camera:1", tmp_path / "out.mp4", progress=progress, cancel=stop
    )
    assert (webcam.device, webcam.released) == (1, True)
    assert webcam.opened_on is threading.current_thread()  # macOS needs the main one
    assert 6 <= len(clips.read(result.output).images) == result.frames <= 9
    assert result.dropped_frames >= webcam.given - result.frames - 3 > 10
    assert (tmp_path / "out.mp4").read_bytes() == b"precious"
    assert f"the recording is in {tmp_path / 'out-2.mp4'}" in caplog.text


def test_a_missing_camera_is_named(mesh, portrait, tmp_path, monkeypatch):
    monkeypatch.setattr(live.cv2, "VideoCapture", Webcam([]))
    with pytest.raises(InputError, match="camera:7: no such camera"):
        mesh.animate(portrait, "camera:7", tmp_path / "out.mp4")
    with pytest.raises(UsageError, match="can only be the driver"):
        mesh.animate("camera:7", portrait, tmp_path / "out.mp4")


def poured(tmp_path, data):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    return pipe


@posix
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("d.mkv", "libx264"),
        ("d.ts", "mpeg2video"),
        ("d.y4m", "wrapped_avframe"),
        ("d.nut", "rawvideo"),
    ],
)
def test_a_pipe_replaces_a_file_with_all_its_frames(mesh, portrait, turning, tmp_path, name, codec):
    data = clips.write(tmp_path / name, turning[:6], 25, codec=codec).read_bytes()
    (tmp_path / "out.mp4").write_bytes(b"replace me")
    result = mesh.animate(
        portrait, poured(tmp_path, data), tmp_path / "out.mp4", cancel=threading.Event()
    )
    assert (result.output.name, result.dropped_frames) == ("out.mp4", 0)
    assert [round(time * 25, 1) for time in clips.read(result.output).times] == list(range(6))


@posix
def test_a_pipe_drops_frames_only_for_a_live_output(mesh, portrait, turning, tmp_path):
    class Player:
        def write(self, data):
            time.sleep(0.05)

    data = clips.write(tmp_path / "d.mkv", turning[:2] * 12, 200).read_bytes()
    result = mesh.animate(
        portrait, poured(tmp_path, data), tmp_path / "out.mp4", progress=lambda *_: time.sleep(0.03)
    )
    assert (len(clips.read(result.output).images), result.dropped_frames) == (24, 0)

    (tmp_path / "pipe").unlink()
    result = mesh.animate(portrait, poured(tmp_path, data), Player(), format="y4m")
    assert result.frames + result.dropped_frames == 24
    assert result.frames < 16
    assert result.duration == pytest.approx(0.12, abs=0.01)


@posix
def test_a_pipe_of_something_else_is_named(mesh, portrait, tmp_path):
    with pytest.raises(InputError, match="pipe: holds no video"):
        mesh.animate(portrait, poured(tmp_path, b"hello"), tmp_path / "out.mp4")


@posix
def test_the_command_between_two_pipes_answers_before_its_input_ends(portrait, turning, tmp_path):
    Image.fromarray(portrait).save(tmp_path / "s.png")
    data = clips.write(tmp_path / "d.nut", turning, 2, codec="rawvideo").read_bytes()
    with subprocess.Popen(
        [*COMMAND, tmp_path / "s.png", "-", "-o", "-", "--engine", "mesh", "-q"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        feeder = threading.Thread(
            target=lambda: (process.stdin.write(data[:300_000]), process.stdin.flush())
        )
        feeder.start()
        early = process.stdout.read(4000)
        feeder.join()
        process.send_signal(signal.SIGINT)  # the input is still open, and silent
        video, errors = early + process.stdout.read(), process.stderr.read()
        watchdog.cancel()
    assert (process.returncode, errors) == (0, b"")
    with av.open(io.BytesIO(video)) as container:
        first = next(container.decode(video=0)).to_ndarray(format="rgb24")
    assert clips.distance(first, portrait) < 4


@posix
def test_two_quick_presses_of_ctrl_c_keep_a_recording(portrait, turning, tmp_path):
    Image.fromarray(portrait).save(tmp_path / "s.png")
    data = clips.write(tmp_path / "d.nut", turning, 2, codec="rawvideo").read_bytes()
    (folder := tmp_path / "out").mkdir()
    with subprocess.Popen(
        [*COMMAND, tmp_path / "s.png", "-", "-o", folder / "a.mp4", "--engine", "mesh", "-q"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(data)
        while not list(folder.iterdir()) and process.poll() is None:
            time.sleep(0.02)
        for _ in range(2):
            process.send_signal(signal.SIGINT)
            time.sleep(0.01)
        assert process.stderr.read() == b""
    assert clips.read(folder / "a.mp4").images


def test_the_second_quick_press_is_ignored_though_the_recording_has_ended(monkeypatch):
    aborts = []
    before = signal.signal(signal.SIGINT, lambda number, _: aborts.append(number))
    try:
        with animate._interrupt_ends_recording("-") as stop:
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set() and not aborts
        monkeypatch.setattr(animate, "_DOUBLE_PRESS_SECONDS", -1)
        signal.raise_signal(signal.SIGINT)
        assert aborts == [signal.SIGINT]
    finally:
        signal.signal(signal.SIGINT, before)


def test_on_macos_loading_the_video_libraries_prints_nothing(tmp_path):
    for name in ("av", "cv2"):
        (tmp_path / f"{name}.py").write_text("import os; os.write(2, b'implemented in both')")
    code = (
        "import os, sys, voxwarp.runners.animate; sys.platform = 'darwin';"
        "import voxwarp.runners.animate.media, av, cv2; os.write(2, b'ours')"
    )
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert ended.stderr == b"ours"
