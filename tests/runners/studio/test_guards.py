"""What the studio refuses, and how it starts and ends."""

import http.client
import json
import re
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from voxwarp.runners.cli import main
from voxwarp.runners.studio import commands

from ..animate import clips
from ..segment import phantoms
from .harness import PATIENCE_S, eventually, running_studio

websockets = pytest.importorskip("websockets")
connect = pytest.importorskip("websockets.sync.client").connect

FOREIGN = [
    {"Host": "other.example"},
    {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
    {"Origin": "http://other.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
]


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_other_hosts_and_origins_are_refused(studio, headers):
    for method, path in [("GET", ""), ("GET", "api/jobs"), ("POST", "api/files?name=a")]:
        assert studio.request(method, path, headers=headers).status_code == 403
    own, others = urlsplit(studio.address), {k: v for k, v in headers.items() if k != "Host"}
    address = f"ws://{headers.get('Host', own.netloc)}/api/live"  # only for the Host header
    with (
        socket.create_connection((own.hostname, own.port)) as loopback,
        pytest.raises(websockets.InvalidStatus, match="403"),
        connect(address, sock=loopback, additional_headers=others | studio.bearer),
    ):
        pass


@pytest.mark.parametrize("given", ["none", "wrong", "cut", "foreign", "cookie"])
def test_every_route_and_socket_needs_the_key(studio, given):
    port, file = urlsplit(studio.address).port, studio.upload("face.png", b"a face")
    headers = {
        "none": {},
        "wrong": {"Authorization": f"Bearer {studio.key[::-1]}"},
        "cut": {"Authorization": "Bearer"},
        "foreign": {"Authorization": "Bearer \xe9"},
        "cookie": {"Cookie": f"voxwarp-key-{port}=guess"},
    }[given]
    routes = [("get", path) for path in ("/", "/?key=guess", "/openapi.json", "/page/main.js")]
    for path, methods in studio.get("openapi.json").json()["paths"].items():
        routes += [(method, re.sub(r"\{\w+\}", file, path)) for method in methods]
    for method, path in routes:
        response = studio.request(method, path[1:], headers={"Authorization": None} | headers)
        assert response.status_code == 401 and "key" in response.json()["error"], path
    for address in (studio.socket_address, studio.socket_address.replace("live", "takes")):
        with (
            pytest.raises(websockets.InvalidStatus, match="403"),
            connect(f"{address}?container=webm", proxy=None, additional_headers=headers),
        ):
            pass


def test_a_script_may_choose_the_key(tmp_path, monkeypatch, capsys):
    with running_studio(tmp_path, VOXWARP_KEY="a-key-of-my-own-choice") as own:
        assert own.key == "a-key-of-my-own-choice" and own.get("api/jobs").ok
    monkeypatch.setattr("voxwarp.runners.cli.studio.suit_process_to_frames", lambda: None)
    monkeypatch.setenv("VOXWARP_KEY", "short")
    assert main(["studio", "--no-browser", "--port", "0", "--folder", str(tmp_path)]) == 2
    assert "VOXWARP_KEY must be 16 or more" in capsys.readouterr().err


def test_its_own_page_a_tunnel_and_a_link_are_let_in(studio):
    for headers in [
        {"Origin": studio.address.rstrip("/"), "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ]:
        assert studio.get("", headers=headers).ok


def test_it_listens_on_loopback_only(studio):
    connections = pytest.importorskip("psutil").Process(studio.process.pid).net_connections()
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]


def test_a_request_names_no_path(studio, tmp_path):
    scan = phantoms.saved(tmp_path / "scan.nii", phantoms.mri())
    stored = studio.upload(str(scan), b"other bytes")
    assert studio.get(f"api/files/{stored}").content == b"other bytes" != scan.read_bytes()
    for kind, body, status in [
        ("segment", {"scan": str(scan)}, 404),
        ("segment", {"scan": stored, "model": str(tmp_path)}, 400),
        ("segment", {"scan": stored, "weights": str(tmp_path)}, 422),
        ("animate", {"source": stored, "background": str(scan)}, 404),
        ("animate", {"source": stored, "options": {"background": str(scan)}}, 422),
        ("animate", {"source": stored, "options": {"audio": str(scan)}}, 422),
    ]:
        assert studio.post(f"api/{kind}", json=body).status_code == status
    assert studio.get("page/..%2Fserver.py").status_code == 404


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_a_header_that_names_a_file_is_refused(studio, tmp_path, name):
    from voxwarp.runners.segment.files import read_scan
    from voxwarp.runners.studio.files import StoredFile
    from voxwarp.runners.studio.segmentation import _check_stands_alone

    itk = pytest.importorskip("SimpleITK")
    image, nrrd = itk.GetImageFromArray(phantoms.mri().get_fdata()), name.startswith("a.n")
    itk.WriteImage(image, detached := tmp_path / ("b.nhdr" if nrrd else "b.mhd"))
    header = detached.read_text().replace("b.raw", str(tmp_path / "b.raw"))
    (tmp_path / name).write_text(header)
    assert read_scan(tmp_path / name).shape  # the command would read it
    job = studio.run("segment", scan=studio.upload(name, header.encode()))
    assert job["error"].startswith(f"{name}: keeps its voxels in another file")
    itk.WriteImage(image, whole := tmp_path / ("c.nrrd" if nrrd else "c.mha"))
    _check_stands_alone(StoredFile.at(whole))


def test_a_playlist_is_not_followed(studio, samples, tmp_path):
    from voxwarp.runners.animate.media.inputs import open_footage

    clips.write(clip := tmp_path / "clip.ts", clips.sample(samples["driving.mp4"], range(9), 128))
    playlist = tmp_path / "list.m3u8"
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{clip}\n#EXT-X-ENDLIST\n")
    assert open_footage(playlist, "", 25, exact=False).rate  # the command would read it
    stored = studio.upload(playlist.name, playlist.read_bytes())
    line = "list.m3u8: is not a picture or a video that can be read"
    assert studio.get(f"api/files/{stored}/picture").json() == {"error": line}
    portrait = studio.post("api/samples/portrait.png").json()["id"]
    assert studio.run("animate", source=portrait, driving=stored)["error"] == line


def test_an_upload_is_never_served_as_a_page(studio):
    headers = studio.get(f"api/files/{studio.upload('a.html', b'<p>')}").headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment")


def test_too_much_is_refused(studio):
    limit, before = studio.get("api/studio").json()["max_upload_bytes"], held(studio)
    connection = http.client.HTTPConnection(urlsplit(studio.address).netloc, timeout=PATIENCE_S)
    connection.request(
        "POST", "/api/files?name=big", headers={"Content-Length": limit + 1} | studio.bearer
    )
    response = connection.getresponse()
    assert response.status == 413 and "2,000 MB" in json.load(response)["error"]
    connection.close()
    assert held(studio) == before
    unannounced = (bytes(1_000_000) for _ in range(9))
    assert studio.post("api/pose", data=unannounced).status_code == 413


def held(studio):
    return sorted(studio.folder.rglob("*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a shell")
def test_it_opens_a_browser_without_showing_the_key(studio, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    browser.chmod(0o700)
    with running_studio(tmp_path / "results", (), BROWSER=str(browser)) as own:
        own.upload("a.png", b"a")
        opened = eventually(lambda: (path := tmp_path / "opened").exists() and path.read_text())
        page = Path(urlsplit(opened.strip()).path)  # Other users can read the browser's arguments.
        assert own.key not in opened and own.link in page.read_text()
        assert page.stat().st_mode & 0o077 == 0 and own.key != studio.key
        own.process.send_signal(signal.SIGTERM)
        assert own.process.wait(PATIENCE_S) == 130
    assert held(own) == [] and not page.exists()


def test_a_taken_port_gets_one_line(studio, capsys, monkeypatch):
    monkeypatch.setattr("voxwarp.runners.cli.studio.suit_process_to_frames", lambda: None)
    port = str(urlsplit(studio.address).port)
    assert main(["studio", "--no-browser", "--port", port, "--folder", str(studio.folder)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("--port 0 takes a free one")


def test_without_the_extra_it_says_how_to_install_it(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(["studio"]) == 1
    assert "pip install 'voxwarp[studio]'" in capsys.readouterr().err


def test_commands_are_quoted_for_powershell(monkeypatch):
    monkeypatch.setattr(commands.sys, "platform", "win32")
    words = ["animate", "it's $5.png", "a&b.mp4", "--face", "1,2,3,4", "--yaw", "-2.5"]
    expected = "animate 'it''s $5.png' 'a&b.mp4' --face '1,2,3,4' --yaw -2.5"
    assert commands.command_line(words) == expected
