import hashlib
import io
import os
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace

import pytest

from tests.models.server import DATA, SHA
from voxwarp._common.errors import Cancelled, ModelError
from voxwarp._common.progress import Monitor
from voxwarp.configs import FileSpec, load_config
from voxwarp.models.store import fetch, location, state


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def start_pull(config):
    code = "import sys; from voxwarp.runners.cli import main; sys.exit(main())"
    return subprocess.Popen([sys.executable, "-c", code, "models", "pull", config.path])


def test_downloads_once_with_progress(server, config):
    steps = []
    assert state(config) == "not fetched"
    path = fetch(config, monitor=Monitor(lambda *step: steps.append(step)))["w.bin"]
    assert path.read_bytes() == DATA
    assert steps[-1] == ("downloading w.bin", len(DATA), len(DATA))
    assert fetch(config) == {"w.bin": path}
    assert len(server.requests) == 1
    assert state(config) == "cached"


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"other", "not the pinned"), (b"<html>Log in</html>", "web page"), (None, "404")],
)
def test_a_bad_download_is_not_kept(server, config, body, cause):
    server.files["/w.bin"] = body
    with pytest.raises(ModelError, match=cause):
        fetch(config)
    assert not location(config, "w.bin").exists()
    server.files["/w.bin"] = DATA
    assert fetch(config)["w.bin"].read_bytes() == DATA


def test_offline_says_what_to_put_where(server, config):
    server.shutdown()
    server.server_close()
    with pytest.raises(ModelError) as failure:
        fetch(config)
    target = location(config, "w.bin")
    assert "refused" in str(failure.value)
    assert f". Put {server.url}/w.bin at {target}" in str(failure.value)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(DATA)
    assert fetch(config) == {"w.bin": target}


def test_a_damaged_file_is_fetched_again(config):
    fetch(config)["w.bin"].write_bytes(DATA[:-1])
    assert state(config) == "damaged"
    assert fetch(config)["w.bin"].read_bytes() == DATA


def test_a_large_file_changed_in_place_is_noticed(server, config_of):
    server.files["/w.bin"] = big = DATA * 5
    sha = hashlib.sha256(big).hexdigest()
    config = config_of({"w.bin": {"url": f"{server.url}/w.bin", "sha256": sha}})
    path = fetch(config)["w.bin"]
    assert state(config) == "cached"
    time.sleep(0.02)  # past the file system's clock tick
    path.write_bytes(big[::-1])
    assert state(config) == "damaged"


def test_cancelling_at_the_last_byte_leaves_a_usable_state(config):
    cancel = threading.Event()
    monitor = Monitor(lambda _, done, total: done == total and cancel.set(), cancel)
    with pytest.raises(Cancelled):
        fetch(config, monitor=monitor)
    assert state(config) == "not fetched"
    assert fetch(config)["w.bin"].read_bytes() == DATA


def test_a_killed_download_is_resumed(server, config, tmp_path):
    server.go_on.clear()
    with start_pull(config) as process:
        while not any(p.stat().st_size for p in tmp_path.glob("cache/downloads/*.part")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    server.go_on.set()
    assert state(config) == "not fetched"
    assert fetch(config)["w.bin"].read_bytes() == DATA
    assert server.requests[1][1] > 0


def test_two_processes_download_once(server, config):
    server.go_on.clear()
    with start_pull(config) as process:
        assert server.halfway.wait(300)
        waiting = Monitor(lambda stage, *_: stage.startswith("waiting") and server.go_on.set())
        assert fetch(config, monitor=waiting)["w.bin"].read_bytes() == DATA
    assert process.returncode == 0
    assert len(server.requests) == 1


def test_one_wheel_gives_all_its_files(server, config_of, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    wheel = "/maker-1.0-py3-none-any.whl"
    server.files["/simple/maker/"] = f'<!DOCTYPE html><a href="{wheel}">maker</a>'.encode()
    server.files[wheel] = zipped(
        {
            "data/a.pt": DATA,
            "data/b.pt": b"b",
            "maker-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: maker\nVersion: 1.0\n",
            "maker-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n",
        }
    )
    config = config_of(
        {n: {"wheel": "maker==1.0", "member": f"data/{n}"} for n in ("a.pt", "b.pt")}
    )
    assert [path.read_bytes() for path in fetch(config).values()] == [DATA, b"b"]
    assert [path for path, _ in server.requests].count(wheel) == 1
    with pytest.raises(ModelError, match=r"pip says: No matching.*from the wheel maker==2"):
        fetch(config_of({"a.pt": {"wheel": "maker==2"}}))


@pytest.mark.parametrize("top", ["", "Net/"])
def test_a_zip_unpacks_inside_its_folder(server, config_of, tmp_path, top):
    members = {f"{top}fold/w": b"w", f"{top}../../escape": b"x", "__MACOSX/junk": b""}
    server.files["/n.zip"] = zipped(members)
    folder = fetch(config_of({"Net": {"url": f"{server.url}/n.zip", "unpack": True}}))["Net"]
    assert (folder / "fold/w").read_bytes() == b"w"
    assert list(tmp_path.rglob("escape")) == [folder / "escape"]


def test_an_unusable_cache_is_named(config, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(ModelError, match="set VOXWARP_CACHE"):
        fetch(config)


@pytest.mark.parametrize("layout", ["base/w.bin", "w.bin", "clone/pretrained/base/w.bin"])
def test_a_weights_folder_needs_no_network(server, config_of, tmp_path, layout, caplog):
    config = config_of({"base/w.bin": {"url": f"{server.url}/w.bin", "sha256": SHA}})
    path = tmp_path / "my [weights]" / layout
    path.parent.mkdir(parents=True)
    with pytest.raises(ModelError, match=r"has no base/w\.bin; put http"):
        fetch(config, weights=tmp_path / "my [weights]")
    path.write_bytes(b"fine-tuned")
    assert fetch(config, weights=tmp_path / "my [weights]") == {"base/w.bin": path}
    assert "its hash differs" in caplog.text
    assert not server.requests


def test_two_candidates_in_a_weights_folder_are_not_guessed_between(config, tmp_path):
    for name in ("humans", "animals"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "w.bin").write_bytes(DATA)
    with pytest.raises(ModelError, match="has both"):
        fetch(config, weights=tmp_path)


def test_a_file_without_a_source_lies_beside_the_config(config_of, tmp_path):
    config = config_of({"net": {"path": "net.onnx"}})
    with pytest.raises(ModelError, match=r"net\.onnx: is missing"):
        fetch(config)
    (tmp_path / "net.onnx").touch()
    assert fetch(config) == {"net": tmp_path / "net.onnx"}


def test_a_built_in_model_without_an_address_asks_for_weights():
    config = replace(load_config("deepbet"), files={"w.h5": FileSpec()})
    assert state(config) == "needs --weights"
    with pytest.raises(ModelError, match=r"get it from https://.* as --weights"):
        fetch(config)
