"""What a killed writer leaves, and what a live one keeps."""

import contextlib
import os
import subprocess
import sys

import filelock
import pytest

from voxwarp._common import drafts
from voxwarp._common.errors import OutputError
from voxwarp._common.files import atomic_path

WRITER = """
import contextlib, filelock, pathlib, sys
from voxwarp._common import drafts, files

if "elsewhere" in sys.argv:
    drafts._MACHINE = ".another"
if "unseen-lock" in sys.argv:
    filelock.FileLock = lambda *_, **__: contextlib.nullcontext()
with files.atomic_path(pathlib.Path(sys.argv[1])) as draft:
    if "folder" in sys.argv:
        draft.mkdir()
        draft /= "frame.png"
    draft.write_text("theirs")
    print("begun", flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def writer(target, *traits):
    """Another process, halfway through writing `target`. It finishes when the block ends."""
    command = [sys.executable, "-c", WRITER, target, *traits]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"begun"
        yield process


def write(target):
    with atomic_path(target) as draft:
        draft.write_text("ours")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def backdate(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_later_write_removes_a_killed_writers_draft(tmp_path, kind):
    (tmp_path / ".0123abcd.notes.txt").touch()  # the user's own
    with writer(tmp_path / "a", kind) as process:
        process.kill()
    assert len(names(tmp_path)) == 3
    write(tmp_path / "b")
    assert names(tmp_path) == [".0123abcd.notes.txt", "b"]


@pytest.mark.parametrize("traits", [(), ("elsewhere",), ("elsewhere", "unseen-lock")])
def test_a_live_writer_keeps_its_draft(tmp_path, traits):
    with writer(tmp_path / "a", *traits) as process:
        if "unseen-lock" not in traits:
            backdate(tmp_path)
        write(tmp_path / "a")
    assert process.returncode == 0
    assert names(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "theirs"


def test_a_draft_of_another_machine_goes_once_it_is_old(tmp_path):
    with writer(tmp_path / "a", "elsewhere") as process:
        process.kill()
    write(tmp_path / "b")
    assert len(names(tmp_path)) == 3
    backdate(tmp_path)
    write(tmp_path / "b")
    assert names(tmp_path) == ["b"]


@pytest.mark.parametrize("has_locks", [True, False])
def test_one_process_may_hold_several_drafts(tmp_path, monkeypatch, has_locks):
    def refuse(*_, **__):
        raise OSError("No locks available")

    if not has_locks:
        monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with atomic_path(tmp_path / "a") as draft:
        draft.write_text("first")
        write(tmp_path / "b")
    assert names(tmp_path) == ["a", "b"]


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(OutputError, match="a: can't be written"), atomic_path(tmp_path / "a") as d:
        d.touch()
        raise OSError("full")
    assert names(tmp_path) == []


def test_the_longest_name_has_a_draft(tmp_path):
    write(tmp_path / ("脳" * 83 + ".nii"))
    assert len(names(tmp_path)) == 1


def test_a_lock_file_that_outlived_its_draft_is_removed(tmp_path):
    old, new = (tmp_path / f".{token}{drafts._MACHINE}.voxwarp-lock" for token in ("a", "b"))
    for lock, age in ((old, 5), (new, -60)):
        lock.touch()
        os.utime(lock, (lock.stat().st_mtime - age,) * 2)
    drafts.remove_abandoned(tmp_path)
    assert list(tmp_path.iterdir()) == [new]
