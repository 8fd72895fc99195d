import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from voxwarp.runners.cli import console, main


@pytest.fixture
def local_model(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"weights")
    (tmp_path / "m.toml").write_text('version = 1\n[files."w.bin"]\n')
    return str(tmp_path / "m.toml")


def test_models_lists_licence_size_and_state(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path))
    assert main(["models"]) == 0
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("samples"))
    assert all(text in row for text in ("not fetched", "3.0 MB", "public domain"))
    assert main(["models", "--json"]) == 0
    states = {entry["name"]: entry["state"] for entry in json.loads(capsys.readouterr().out)}
    assert states["samples"] == "not fetched"


def test_pull_copies_but_never_replaces(local_model, tmp_path, capsys):
    command = ["models", "pull", local_model, "--to", str(tmp_path / "out")]
    assert main(command) == main(command) == 0
    assert (tmp_path / "out/w.bin").read_bytes() == b"weights"
    (tmp_path / "out/w.bin").write_bytes(b"mine")
    assert main(command) == 1
    assert (tmp_path / "out/w.bin").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("name", "code", "text"),
    [("nonesuch", 2, "unknown model"), ("gone\x1b[2J.toml", 1, r"gone\x1b[2J.toml: can't be read")],
)
def test_a_failure_is_one_line_and_an_exit_code(capsys, name, code, text):
    assert main(["models", "pull", name]) == code
    out, err = capsys.readouterr()
    assert not out and err.startswith(f"error: {text}") and err.count("\n") == 1


def test_a_wrong_flag_exits_with_2():
    assert main(["models", "--nonesuch"]) == 2


def test_an_interruption_exits_with_130(local_model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("voxwarp.models.store.fetch", interrupt)
    assert main(["models", "pull", local_model]) == 130


def test_json_is_strict(capsys, tmp_path):
    console.print_json({np.int64(1): np.float32([1, np.nan]), "path": tmp_path})
    assert json.loads(capsys.readouterr().out) == {"1": [1, None], "path": str(tmp_path)}


def test_a_terminal_gets_bars(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress() as report:
        report("reading", 0, None)
        report("downloading [red]x", 2_000_000, 8_000_000)
    out, err = capsys.readouterr()
    assert not out and "downloading [red]x" in err and "2.0 MB of 8.0 MB" in err


def test_a_log_file_gets_an_early_estimate_and_few_lines(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(console, "time", clock)
    monkeypatch.setattr("voxwarp._common.progress.time", clock)
    now = 0
    with console.messages(), console.progress() as report:
        for frame in range(8):
            now = 2 * frame
            report("rendering", frame, 301)
    assert capsys.readouterr().err.splitlines() == [
        "rendering 2/301, about 10 min left",
        "rendering 7/301, about 10 min left",
    ]
