"""The commands as processes: signals, unusable standard streams and unforeseen failures."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from voxwarp.runners.cli import app, main

RUN = "import sys; from voxwarp.runners.cli import main; sys.exit(main())"
SLOW_WRITE = """
import pathlib, sys
from voxwarp._common.files import atomic_path
from voxwarp.models import store

def fetch(*_, **__):
    with atomic_path(pathlib.Path("result")) as draft:
        draft.touch()
        print("begun", flush=True)
        sys.stdin.read()

store.fetch = fetch
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell and signals")


def run_in_shell(arguments):
    command = ["sh", "-c", f'"$0" -c "$1" {arguments}', sys.executable, RUN]
    return subprocess.run(command, capture_output=True, text=True)


def test_an_unforeseen_failure_is_one_line(monkeypatch, capsys):
    def fail(*_, **__):
        raise TypeError("first\nsecond")

    monkeypatch.setattr("voxwarp.models.store.fetch", fail)
    assert main(["models", "pull", "samples"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: unexpected TypeError: first second (set VOXWARP_DEBUG=1")
    monkeypatch.setenv("VOXWARP_DEBUG", "1")
    with pytest.raises(TypeError):
        main(["models", "pull", "samples"])


@posix
@pytest.mark.parametrize("arguments", ["models", "models --json", "--help"])
@pytest.mark.parametrize(("to", "cause"), [("&-", "it is closed"), ("/dev/full", "No space left")])
def test_an_unusable_standard_output_is_one_line(arguments, to, cause):
    if to.startswith("/") and not Path(to).exists():
        pytest.skip(f"needs {to}")
    ended = run_in_shell(f"{arguments} >{to}")
    assert ended.returncode == 1
    (line,) = ended.stderr.splitlines()
    assert line.startswith(f"error: standard output: can't be written: {cause}")


@posix
@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_command_that_prints_no_result_needs_no_streams(closed):
    ended = run_in_shell(f"models pull brain {closed}")
    assert (ended.returncode, ended.stdout) == (0, "")


def test_a_reader_that_has_left_needs_no_message():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", RUN, "models", "--json"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (1, b"")


@posix
@pytest.mark.parametrize(
    ("name", "ignored", "code", "left"),
    [("SIGTERM", False, 130, []), ("SIGHUP", False, 130, []), ("SIGHUP", True, 0, ["result"])],
)
def test_a_signal_unwinds_unless_it_is_ignored(tmp_path, name, ignored, code, left):
    action = "SIG_IGN" if ignored else "SIG_DFL"
    program = f"import signal; signal.signal(signal.{name}, signal.{action})\n{SLOW_WRITE}\n{RUN}"
    command = [sys.executable, "-c", program, "models", "pull", "samples"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"begun\n"
        process.send_signal(getattr(signal, name))
        process.communicate()
    assert process.returncode == code
    assert [path.name for path in tmp_path.iterdir()] == left


@posix
def test_a_second_ctrl_c_does_not_cut_the_clean_up_short(tmp_path):
    program = f"""
import signal, sys, time
from voxwarp.models import store

def fetch(*_, **__):
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned", flush=True)
        time.monotonic = lambda now=time.monotonic: now() + 60
        signal.raise_signal(signal.SIGINT)
        print("still hanging", flush=True)

store.fetch = fetch
signal.signal(signal.SIGINT, signal.default_int_handler)
{RUN}"""
    command = [sys.executable, "-c", program, "models", "pull", "samples"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "cleaned\n", "")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_lands_in_a_finalizer_still_ends_the_command(name):
    program = f"""
import signal, time
from voxwarp.models import store

class Dropped:
    def __del__(self):
        signal.raise_signal(signal.{name})

def fetch(*_, **__):
    Dropped()
    for _ in range(1000):
        time.sleep(0.01)
    print("went on")

store.fetch = fetch
signal.signal(signal.SIGINT, signal.default_int_handler)
{RUN}"""
    command = [sys.executable, "-c", program, "models", "pull", "samples"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "", "")


def test_on_windows_wildcards_name_files_but_not_in_an_options_value(tmp_path, monkeypatch):
    application, given = typer.Typer(), []

    @application.command()
    def segment(scans: list[str], include: str = "", quiet: bool = False):
        given.extend([scans, include])

    application.command("other")(lambda: None)
    for name in ("a_T1.nii", "b_T1.nii", "[a]_T1.nii"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app, "application", lambda: application)
    monkeypatch.setattr(app, "_SHELL_LEAVES_WILDCARDS", True)
    monkeypatch.setattr(app, "unwind_on_signals", lambda: None)
    line = "voxwarp segment --quiet ?_T1.nii [a]_T1.nii gone* --include *T1*"
    monkeypatch.setattr(sys, "argv", line.split())
    assert main() == 0
    assert given == [["a_T1.nii", "b_T1.nii", "[a]_T1.nii", "gone*"], "*T1*"]
