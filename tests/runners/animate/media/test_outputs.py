"""A result appears whole or not at all, and memory does not grow with its length."""

import gc
import io
import itertools
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import Cancelled, InputError, OutputError, UsageError

from .. import clips

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def listing(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.mark.parametrize("name", ["out.mp4", "out.gif", "out/", "new/"])
def test_cancelling_leaves_everything_as_it_was(animator, portrait, turning, tmp_path, name):
    small, output = portrait[::2, ::2], f"{tmp_path}/{name}"
    if name != "new/":
        animator.animate(small, turning[:1], output)
    before, cancel, threads = listing(tmp_path), threading.Event(), threading.active_count()

    def progress(stage, done, total):
        if (stage, done) == ("animating", 3):
            cancel.set()

    with pytest.raises(Cancelled):
        animator.animate(small, itertools.cycle(turning), output, progress=progress, cancel=cancel)
    assert listing(tmp_path) == before
    assert threading.active_count() <= threads


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
def test_a_signal_leaves_the_existing_file(shared, tmp_path, number):
    (tmp_path / "out.mp4").write_bytes(b"precious")
    inputs = [shared / "portraits/s12.jpg", shared / "portraits/d14.mp4"]
    code = "import sys, voxwarp.runners.cli as cli; sys.exit(cli.animate_main())"
    with subprocess.Popen(
        [sys.executable, "-c", code, *inputs, "--engine", "mesh", "-q", "-o", tmp_path / "out.mp4"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert listing(tmp_path) == {"out.mp4": b"precious"}


@posix
@pytest.mark.parametrize("name", ["out.mp4", "out.webm", "out.gif", "out/", "out.png"])
def test_a_full_disk_leaves_everything_as_it_was(mesh, portrait, turning, tmp_path, name, capfd):
    import resource

    driver, output = turning[0] if name == "out.png" else turning, f"{tmp_path}/{name}"
    mesh.animate(portrait, turning[1], output)
    before, limits = listing(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OutputError, match=f"{name}: can't be written: File too large"):
            mesh.animate(portrait, driver, output, save_motion=tmp_path / "d.motion")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listing(tmp_path) == before
    assert not capfd.readouterr().err


def test_the_destination_is_checked_before_any_frame_is_read(animator, portrait, tmp_path):
    Image.fromarray(portrait).save(source := tmp_path / "s.png")
    unread = map(pytest.fail, ["a frame was read"])
    for output, kind, cause in (
        (source / "out.mp4", OutputError, "can't be written"),
        (tmp_path / "out.avi", UsageError, r"must end in \.mp4"),
        (tmp_path / "out.png", UsageError, "a picture can't hold a video"),
    ):
        with pytest.raises(kind, match=cause):
            animator.animate(source, unread, output)
    with pytest.raises(UsageError, match="is also an input"):
        animator.animate(source, portrait, tmp_path / ".." / tmp_path.name / "s.png")


def test_a_default_name_never_replaces_a_file(mesh, portrait, turning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("me.png")
    clips.write("clip.mp4", turning[:2])
    names = [mesh.animate("me.png", "clip.mp4").output.name for _ in range(2)]
    assert names == ["me--clip.mp4", "me--clip-2.mp4"]


def test_a_folder_loses_only_our_own_earlier_frames(mesh, portrait, turning, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for count in (3, 2):
        mesh.animate(portrait, turning[:count], tmp_path)
    assert sorted(listing(tmp_path)) == ["000000.png", "000001.png", "notes.txt"]
    Image.fromarray(portrait).save(tmp_path / "000007.png")
    with pytest.raises(OutputError, match=r"000007\.png: .*choose another folder"):
        mesh.animate(portrait, turning[:1], tmp_path)


@pytest.mark.parametrize("moving_source", [False, True])
def test_memory_is_flat_in_length_and_across_runs(animator, turning, tmp_path, moving_source):
    """Kept frames would add 110 kB each. benchmarks/animate_memory.py measures whole processes."""
    count, levels = 24 if moving_source else 60, []

    def footage():
        return itertools.islice(itertools.cycle(turning[:3]), count)

    def progress(stage, done, total):
        if stage == "animating" and done:
            levels.append(tracemalloc.get_traced_memory()[0])

    source = footage if moving_source else lambda: turning[0]
    animator.animate(source(), turning[:2], tmp_path / "out.mp4")
    gc.collect()
    gc.disable()  # frames must be freed at once, not by a later collection
    tracemalloc.start()
    try:
        animator.animate(source(), footage(), tmp_path / "out.mp4", progress=progress)
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    # The queues have drained by the last frame, so little more than that frame is alive.
    assert levels[-1] < np.median(levels[4:10]) + 1e6
    assert left < 5e5


@pytest.mark.parametrize("format", [None, "webm", "mkv", "gif", "y4m"])
def test_a_file_object_gets_what_a_path_gets(mesh, turning, gaping, tmp_path, format):
    driver = clips.write(tmp_path / "d.mp4", turning[:3], 10, sound=("aac", 44100, "mono"))
    expected = mesh.animate(gaping[0], driver, tmp_path / f"out.{format or 'mp4'}").output
    result = mesh.animate(gaping[0], driver.read_bytes(), buffer := io.BytesIO(), format=format)
    (tmp_path / "copy").write_bytes(buffer.getvalue())
    played, wanted = clips.read(tmp_path / "copy"), clips.read(expected)
    assert (result.output, played.codec, played.beep_at) == (None, wanted.codec, wanted.beep_at)
    np.testing.assert_array_equal(played.images, wanted.images)


def test_pictures_and_motion_go_through_memory(animator, turning, gaping, tmp_path):
    picture = animator.edit(Image.fromarray(gaping[0]), png := io.BytesIO(), yaw=5)
    np.testing.assert_array_equal(clips.picture(png), picture)
    with (tmp_path / "out.jpg").open("wb") as file:
        animator.edit(gaping[0], file, yaw=5)
    assert (tmp_path / "out.jpg").read_bytes()[:2] == b"\xff\xd8"

    for target in (tmp_path / "motion.npz", motion := io.BytesIO()):
        animator.animate(png.getvalue(), turning[:3], io.BytesIO(), save_motion=target)
    np.testing.assert_array_equal(
        list(animator.frames(picture, motion.getvalue())),
        list(animator.frames(picture, tmp_path / "motion.npz")),
    )
    pushed = [animator.stream(picture).push(frame) for frame in (png.getvalue(), picture)]
    np.testing.assert_array_equal(*pushed)


def test_a_file_object_gets_nothing_from_a_failed_run(mesh, turning, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(InputError, match="frame 6"):
        mesh.animate(turning[0], [*turning[:6], turning[0][:99]], buffer := io.BytesIO())
    assert (buffer.getvalue(), listing(tmp_path)) == (b"", {})
    buffer.close()
    for output, options, kind, cause in (
        (buffer, {}, OutputError, "is not open for writing"),
        (io.StringIO(), {}, UsageError, "not a path or a binary file"),
        (b"out.mp4", {}, UsageError, "not a path or a binary file"),
        (tmp_path / "out.gif", {"format": "mp4"}, UsageError, "does not go with format='mp4'"),
    ):
        with pytest.raises(kind, match=cause):
            mesh.animate(turning[0], turning, output, **options)


def test_uncompressed_video_keeps_its_colours_and_fills_gaps_in_time(mesh, turning, tmp_path):
    source = turning[0][:191].copy()
    source[-16:] = (200, 30, 60)
    driver = clips.write(tmp_path / "d.mkv", turning[:4], 25, times=[0, 40, 160, 200])
    played = clips.read(mesh.animate(source, driver, tmp_path / "out.y4m").output)
    assert (played.codec, played.end) == ("rawvideo", Fraction(6, 25))
    assert [(played.images[n] == played.images[1]).all() for n in (0, 2, 3, 4)] == [0, 1, 1, 0]
    assert np.abs(played.images[0][-4, 4].astype(int) - (200, 30, 60)).max() <= 2
    assert b"SYNTHETIC" in (tmp_path / "out.y4m").read_bytes()[:80]


@posix
def test_the_next_run_removes_what_a_killed_one_left(mesh, shared, turning, tmp_path):
    inputs = [shared / "portraits/s12.jpg", shared / "portraits/d14.mp4"]
    code = "import sys, voxwarp.runners.cli as cli; sys.exit(cli.animate_main())"
    command = [sys.executable, "-c", code, *inputs, "--engine", "mesh", "-q", "-o", "./"]
    with subprocess.Popen([*command, "--save-motion", "d.motion"], cwd=tmp_path) as process:
        while len(list(tmp_path.iterdir())) < 4 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert listing(tmp_path)
    mesh.animate(turning[0], turning[0], tmp_path)
    assert list(listing(tmp_path)) == ["000000.png"]
