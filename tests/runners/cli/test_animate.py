"""The command, on real portraits and clips."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.runners.animate import clips
from voxwarp.runners.animate.tracking import FaceFinder
from voxwarp.runners.cli import animate_main, console
from voxwarp.runners.cli.animate import animate


@pytest.fixture
def run(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "_LOG_INTERVAL_S", np.inf)  # A busy machine would add lines.

    def run(line):
        words = [str(shared / "portraits" / w[1:]) if w[0] == "@" else w for w in line.split()]
        return animate_main([*words, "--device", "cpu"]), *capsys.readouterr()

    return run


def test_a_portrait_follows_a_clip(run, tmp_path):
    code, out, err = run("@s12.jpg @d3.mp4 --start 0:01.5 --duration 1 --json")
    summary = json.loads(out)
    assert code == 0
    assert summary["output"] == "s12--d3.mp4"
    assert (summary["engine"], summary["frames"], summary["duration"]) == ("mesh", 30, 1)
    assert set(summary["stage_seconds"]) == {"decode", "track", "render", "encode"}
    assert err.startswith("Using the mesh engine on cpu; --engine liveportrait")
    assert "Wrote s12--d3.mp4: 375x500, 30 frames" in err
    played = clips.read(tmp_path / summary["output"])
    assert (played.codec, played.sound_codec, len(played.images)) == ("h264", "aac", 30)
    assert max(clips.distance(image, played.images[0]) for image in played.images) > 1


def test_a_pose_by_hand(run, shared, tmp_path):
    assert run("@s0.jpg --roll 8 --lips 0.3 -q") == (0, "", "")
    before, after = (
        FaceFinder().find(clips.picture(path))[0]
        for path in (shared / "portraits/s0.jpg", tmp_path / "s0--edited.png")
    )
    assert after.angles[2] - before.angles[2] == pytest.approx(8, abs=2)
    assert after.lip_openness > before.lip_openness + 0.05


def test_several_portraits_and_clips(run, tmp_path):
    code, out, err = run("@s12.jpg gone.jpg @d3.mp4 @d18.mp4 --duration 0.1 -o out --json")
    summary = json.loads(out)
    assert [Path(r["output"]).name for r in summary["results"]] == ["s12--d3.mp4", "s12--d18.mp4"]
    assert [failure["source"] for failure in summary["failed"]] == ["gone.jpg"] * 2
    assert (code, err.count("error: gone.jpg: no such file")) == (1, 1)
    assert err.endswith("error: 2 of 4 results could not be made\n")
    assert run("@s12.jpg --driving @s0.jpg --driving @s7.jpg -q") == (0, "", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "s12--s0.png", "s12--s7.png"]


def test_a_box_and_the_originals_region_names(run, shared, tmp_path):
    assert run("@group.jpg @s7.jpg --face 100,100,380,400 --region lip -o out.png")[0] == 0
    changed = clips.changed(clips.picture("out.png"), clips.picture(shared / "portraits/group.jpg"))
    assert 0 < np.flatnonzero(changed.any(axis=0)).max() < 480


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("@s39.jpg @d14.mp4", 1, "s39.jpg: no face found"),
        ("@s0.jpg @s39.jpg", 1, "s39.jpg: no face found"),
        ("@s0.jpg gone.mp4", 1, "gone.mp4: no such file"),
        ("@s0.jpg @README.md", 1, "README.md: is not a picture or a video"),
        ("@s0.jpg @d14.mp4 --weights gone", 1, "gone: the weights folder does not exist"),
        ("@s0.jpg @d14.mp4 --face 900,900,999,999", 1, "lies outside its 600x704 pixels"),
        ("@s0.jpg @talking.pkl", 2, "pass --engine liveportrait"),
        ("@s0.jpg @s7.jpg @s9.jpg", 2, "Put --driving before each"),
        ("@d3.mp4 @d0.mp4 @d6.mp4", 2, "Put --driving before each"),
        ("@s0.jpg @s7.jpg @d6.mp4 -o out.mp4", 2, "several results need a folder"),
        ("@s0.jpg @d6.mp4 out.mp4", 2, "if it is the output, put -o before it"),
        ("@s0.jpg", 2, "give DRIVING, or a pose"),
        ("@s0.jpg --smile 5", 2, "--smile is 5.0; it must be between -1 and 1"),
        ("@s0.jpg @d14.mp4 --engine best", 2, "--engine is 'best'"),
        ("@s0.jpg @d14.mp4 --face left", 2, "--face is 'left'"),
        ("@s0.jpg @d14.mp4 --start soon", 2, "--start is 'soon'"),
        ("@s0.jpg @d14.mp4 -o - --json", 2, "leave out --json"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(run, tmp_path, line, code, message):
    returned, out, err = run(line)
    assert (returned, out, err.count("\n")) == (code, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_the_manual_names_every_option():
    manual = (ROOT / "docs/animate.md").read_text()
    for name in set(inspect.signature(animate).parameters) - {"source", "drivers", "output"}:
        flag = name.replace("_", "-")
        assert f"`--{flag}" in manual or f"`--no-{flag}" in manual, name
