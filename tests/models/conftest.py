import threading

import pytest

from tests.models.server import DATA, SHA, Server
from voxwarp.configs import load_config


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr("voxwarp.models.sources.url._BACKOFF_S", 0)
    with Server() as server:
        server.files["/w.bin"] = DATA
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


@pytest.fixture
def config_of(tmp_path):
    def make(files):
        lines = ["version = 1"]
        for name, keys in files.items():
            lines.append(f'[files."{name}"]')
            lines += [f"{k} = {'true' if v is True else repr(v)}" for k, v in keys.items()]
        (tmp_path / "model.toml").write_text("\n".join(lines))
        return load_config(tmp_path / "model.toml")

    return make


@pytest.fixture
def config(server, config_of):
    return config_of({"w.bin": {"url": f"{server.url}/w.bin", "sha256": SHA}})
