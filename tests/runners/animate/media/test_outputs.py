"""A result appears whole or not at all, and memory does not grow with its length."""

import gc
import itertools
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import Cancelled, OutputError, UsageError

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
