"""Models in files: reading them, keeping them, and caching their programs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.ops.graphs import assert_same, check_session, stock
from tests.ops.test_session import mixed
from voxwarp.ops import Session, VoxwarpError
from voxwarp.ops.compile import files


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("content", [None, b"", b"not a model at all", b"\x08\x07"])
def test_a_file_that_is_no_model(tmp_path, content):
    path = tmp_path / "broken.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(VoxwarpError, match=r"broken\.onnx: (not an ONNX|No such|File not found)"):
        Session(path)


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=90)


@pytest.mark.parametrize("way", ["../weights", "absolute", "link", "missing", "truncated"])
def test_external_data_must_lie_whole_in_the_models_folder(tmp_path, way):
    _, model, _ = mixed()
    save_external(model, tmp_path / "first.onnx")
    (folder := tmp_path / "folder").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights")
    (folder / "truncated").write_bytes(b"1234")
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(tmp_path / "weights") if way == "absolute" else way
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(VoxwarpError, match=r"outside|is missing|is truncated"):
        Session(folder / "model.onnx")


def test_a_second_start_uses_the_cached_plan(tmp_path):
    g, model, y = mixed()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(
        tmp_path / "run.npz", x=g.feeds["x0"], y=Session(tmp_path / "model.onnx").run(g.feeds)[y]
    )
    script = f"""
import sys, numpy as np
from voxwarp.ops import Session
run = np.load("run.npz")
assert (Session("model.onnx").run({{"x0": run["x"]}})["{y}"] == run["y"]).all()
assert "onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("external", [False, True])
def test_changed_weights_are_noticed(tmp_path, external):
    path = tmp_path / "model.onnx"
    for seed in range(2):
        g, model, _ = mixed(seed)
        expected = stock(model, g.feeds)
        if external:
            (tmp_path / "weights").unlink(missing_ok=True)
            save_external(model, tmp_path / "other.onnx" if seed else path)
        else:
            onnx.save(model, path)
        os.utime(path, (1, 1)) if not (external and seed) else None
        assert_same(Session(path).run(g.feeds), expected)


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, cache, monkeypatch):
    g, model, _ = mixed()
    onnx.save(model, path := tmp_path / "model.onnx")
    expected = Session(path).run(g.feeds)
    for pattern in ("*.bin", "*.json"):
        for file in cache.rglob(pattern):
            file.write_bytes(file.read_bytes()[:100])
        assert_same(Session(path).run(g.feeds), expected, 0)
    monkeypatch.setenv("VOXWARP_CACHE", str(path))
    assert_same(Session(path).run(g.feeds), expected, 0)


@pytest.mark.parametrize("damage", ["zeros", "one bit", "a digit"])
def test_a_cache_that_is_damaged_within_is_noticed_and_mended(tmp_path, cache, damage):
    g, model, _ = mixed()
    onnx.save(model, path := tmp_path / "model.onnx")
    expected = Session(path).run(g.feeds)
    sound = {file: file.read_bytes() for file in cache.rglob("*.*") if file.is_file()}
    for file, data in sound.items():
        if damage == "a digit" and file.suffix == ".json":
            file.write_bytes(data.replace(b"[0, 1, 1]", b"[0, 1, 0]").replace(b"24", b"23"))
        elif damage != "a digit" and file.suffix == ".bin":
            flipped = data[:999] + bytes([data[999] ^ 64]) + data[1000:]
            file.write_bytes(bytes(len(data)) if damage == "zeros" else flipped)
    assert sound != {file: file.read_bytes() for file in sound}
    assert_same(Session(path).run(g.feeds), expected, 0)
    assert sound == {file: file.read_bytes() for file in sound}


@pytest.mark.parametrize("keeping", ["memory", "cache", "cleared cache", "no cache"])
@pytest.mark.parametrize("change", ["overwritten", "removed"])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_session_keeps_the_model_that_it_opened(
    tmp_path, cache, monkeypatch, keeping, change, external, optimize
):
    if external and sys.platform == "win32":
        pytest.skip("Windows lets nobody change a file of weights while it is mapped")
    if keeping != "memory":
        monkeypatch.setattr(files, "_SMALL_BYTES", 0)
    if keeping == "no cache":
        cache.touch()
    for seed, name in enumerate(["old", "new"]):
        (tmp_path / name).mkdir()
        (save_external if external else onnx.save)(mixed(seed)[1], tmp_path / name / "model.onnx")
    (g, model, _), path = mixed(), tmp_path / "old/model.onnx"
    Session(path)
    session = Session(path, optimize=optimize)  # A warm start, which reads no model.
    check_session(session, model, g.feeds, ours=optimize)
    if keeping == "cleared cache":
        shutil.rmtree(cache, ignore_errors=True)
    name = "weights" if external else path.name
    if change == "removed":
        shutil.rmtree(path.parent)
    else:
        path.with_name(name).write_bytes((tmp_path / "new" / name).read_bytes())
    other = {"x0": g.normal(1, 3, 5, 6)}
    for feeds in (g.feeds, other, g.feeds):
        check_session(session, model, feeds, ours=optimize)
        session.release()
    if change == "overwritten":
        check_session(Session(path), mixed(1)[1], other)


def test_a_damaged_copy_never_stands_in_for_the_model(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(files, "_SMALL_BYTES", 0)
    g, model, _ = mixed()
    onnx.save(model, path := tmp_path / "model.onnx")
    Session(path)
    (copy,) = cache.rglob("*.copy")
    onnx.save(mixed(1)[1], copy, "protobuf")
    session = Session(path)
    path.unlink()
    with pytest.raises(VoxwarpError, match="has changed since it was opened"):
        session.run(g.feeds)
