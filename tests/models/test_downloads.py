"""Busy servers, broken transfers and wrong files, from a plain server and from the hub."""

import email.utils
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from tests.models.server import DATA, SHA
from voxwarp._common.errors import Cancelled, ModelError
from voxwarp._common.progress import Monitor
from voxwarp.configs import FileSpec, config_names, load_config
from voxwarp.models.store import fetch, state

TENTH = len(DATA) // 10
HUB_PATH = "/lab/net/resolve/v2/sub/w.bin"


@pytest.fixture
def unpinned(server, config_of):
    return config_of({"w.bin": {"url": f"{server.url}/w.bin"}})


@pytest.fixture
def on_hub(server, config_of, monkeypatch, tmp_path):
    server.stand_in_for_hub(monkeypatch, tmp_path / "hub")
    server.publish("lab/net", "sub/w.bin", DATA)
    return config_of({"w.bin": {"hub": "lab/net", "revision": "v2", "member": "sub/w.bin"}})


def fetched(config, monitor=None):
    return fetch(config, monitor=monitor)["w.bin"].read_bytes()


def stop_halfway(config):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        fetched(config, Monitor(lambda _, done, total: done > total / 2 and cancel.set(), cancel))


@pytest.mark.parametrize(
    ("source", "path", "status"),
    [("config", "/w.bin", 429), ("config", "/w.bin", 503), ("on_hub", "/storage", 429)],
)
def test_a_busy_server_is_asked_again_when_it_says(server, request, source, path, status):
    config = request.getfixturevalue(source)
    server.refusals[path] = [(status, {"Retry-After": "1"})]
    assert fetched(config) == DATA
    assert not server.refusals[path]
    assert server.times[-1] - server.times[0] >= 1


@pytest.mark.parametrize("header", [{}, {"Retry-After": "soon"}])
def test_a_server_that_stays_busy_is_given_up(server, config, header):
    server.refusals["/w.bin"] = [(503, header)] * 100
    with pytest.raises(ModelError, match="answered 503 Service Unavailable"):
        fetch(config)
    assert len(server.times) == 6


def test_a_long_wait_is_refused_and_a_short_one_can_be_cancelled(server, config):
    in_two_hours = email.utils.formatdate(time.time() + 7200, usegmt=True)
    server.refusals["/w.bin"] = [(429, {"Retry-After": wait}) for wait in (in_two_hours, "500")]
    with pytest.raises(ModelError, match=r"asks to wait 1\d\d min"):
        fetch(config)
    cancel = threading.Event()
    with pytest.raises(Cancelled, match="waiting for the server"):
        fetch(config, monitor=Monitor(lambda *_: cancel.set(), cancel))


@pytest.mark.parametrize("sends_etag", [True, False])
def test_a_transfer_goes_on_as_long_as_it_makes_progress(server, unpinned, sends_etag):
    server.cut_after, server.sends_etag = TENTH, sends_etag
    assert fetched(unpinned) == DATA
    starts = [start for _, start in server.requests]
    assert len(starts) > 10 and starts == sorted(set(starts))


def test_a_cut_file_is_refused_even_without_a_hash(server, unpinned):
    server.cut_after, server.serves_ranges = TENTH, False
    with pytest.raises(ModelError, match="can't fetch"):
        fetch(unpinned)
    assert state(unpinned) == "not fetched"
    server.cut_after = None
    assert fetched(unpinned) == DATA


@pytest.mark.parametrize(
    ("sends_etag", "new"),
    [(True, b"!" + DATA[1:]), (False, DATA[::-1]), (False, b"!" + DATA[1:-1]), (False, b"short")],
    ids=["etag", "content", "length", "shorter"],
)
def test_a_changed_file_is_not_spliced_onto_the_old_one(server, unpinned, sends_etag, new):
    server.sends_etag = sends_etag
    stop_halfway(unpinned)
    server.files["/w.bin"] = new
    assert fetched(unpinned) == new


def test_a_built_in_models_size_is_checked(server):
    spec = FileSpec(url=f"{server.url}/w.bin", size=len(DATA))
    config = replace(load_config("synthseg"), files={"w.bin": spec})
    server.cut_after, server.sends_length = TENTH, False
    with pytest.raises(ModelError, match=f"has {TENTH} bytes, not the pinned {len(DATA)}"):
        fetch(config)
    server.cut_after = None
    assert fetched(config) == DATA


def test_the_hub_reports_progress_and_leaves_only_the_file(server, on_hub, tmp_path, capsys):
    steps = []
    assert fetched(on_hub, Monitor(lambda *step: steps.append(step))) == DATA
    assert len(steps) > 1 and steps[-1] == ("downloading w.bin", len(DATA), len(DATA))
    assert sum(p.stat().st_size for p in tmp_path.glob("cache/**/*") if p.is_file()) == len(DATA)
    assert capsys.readouterr() == ("", "")


def test_the_hub_is_reached_from_a_process_that_has_not_imported_its_client(on_hub):
    environment = {k: v for k, v in os.environ.items() if k != "HF_HUB_OFFLINE"}
    program = "import sys; from voxwarp.runners.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "models", "pull", str(on_hub.path)]
    subprocess.run(command, env=environment, check=True)
    assert state(on_hub) == "cached"


def test_a_hub_download_can_be_cancelled(on_hub):
    stop_halfway(on_hub)
    assert state(on_hub) == "not fetched"


def test_a_broken_hub_transfer_is_resumed(server, on_hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1 << 16)
    server.cut_after = len(DATA) // 4
    assert fetched(on_hub) == DATA
    assert [start for _, start in server.requests] == list(range(0, len(DATA), len(DATA) // 4))


@pytest.fixture(params=["with links", "without links"])
def either_cache(request, monkeypatch):
    """Most Windows users may not make links, and the hub's cache then holds plain files."""
    if request.param == "without links":
        monkeypatch.setattr("huggingface_hub.file_download.are_symlinks_supported", lambda _: False)


@pytest.mark.usefixtures("either_cache")
@pytest.mark.parametrize("renamed", [False, True])
def test_hub_files_are_checked_against_the_hubs_hash(server, on_hub, renamed):
    names = {"repo": "org/new", "formerly": "lab/net"} if renamed else {"repo": "lab/net"}
    server.publish(name="sub/w.bin", body=DATA[::-1], sha256=SHA, **names)
    with pytest.raises(ModelError, match="hash that the hub states"):
        fetch(on_hub)
    server.files["/storage"] = DATA
    assert fetched(on_hub) == DATA


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(("source", "path"), [("config", "/w.bin"), ("on_hub", HUB_PATH)])
def test_a_refusal_is_final(server, request, source, path, status):
    config = request.getfixturevalue(source)
    server.refusals[path] = [(status, {})] * 10
    with pytest.raises(ModelError, match=rf"answered {status}.*Put .*w\.bin"):
        fetch(config)
    assert len(server.refusals[path]) == 9


@pytest.mark.usefixtures("either_cache")
def test_the_users_hub_cache_serves_offline(server, on_hub, monkeypatch):
    from huggingface_hub import hf_hub_download

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        fetch(on_hub)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    hf_hub_download("lab/net", "sub/w.bin", revision="v2")
    server.times.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fetched(on_hub) == DATA and not server.times


@pytest.mark.parametrize("name", config_names())
def test_each_built_in_download_is_pinned(name):
    for spec in load_config(name).files.values():
        if spec.origin and name != "liveportrait-animals":
            assert spec.sha256 or spec.size
            assert not spec.hub or len(spec.revision) == 40
