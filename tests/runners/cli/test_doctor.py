import json
import sys

from voxwarp.runners.cli import main


def test_a_sound_install_is_described(capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["problems"] == []
    assert report["instruction_set"] in report["instruction_sets"]
    assert "numpy" in report["packages"]


def test_each_problem_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "opencv_python-4.0.dist-info").mkdir()
    (tmp_path / "opencv_python-4.0.dist-info/METADATA").write_text(
        "Name: opencv-python\nVersion: 4"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    (tmp_path / "file").touch()
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "file/cache"))
    assert main(["doctor"]) == 1
    out = capsys.readouterr().out
    assert "pip uninstall opencv-python-headless opencv-python" in out
    assert "nibabel does not load" in out
    assert "set VOXWARP_CACHE" in out
