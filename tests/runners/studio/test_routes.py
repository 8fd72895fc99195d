"""The routes, as an application uses them. The commands are the reference."""

import io
import json
import shutil
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from voxwarp.runners import Animator

from ..animate import clips
from ..segment import phantoms
from .harness import PATIENCE_S, eventually

connect = pytest.importorskip("websockets.sync.client").connect

ODD = "-a b';$(x) <i>%d.png"


@pytest.fixture(scope="module")
def portrait(studio, pair):
    return studio.upload(f"../C:\\{ODD}", pair.read_bytes())


@pytest.fixture(scope="module")
def clip(studio):
    return studio.post("api/samples/driving.mp4").json()["id"]


def pixels(data):
    return clips.picture(io.BytesIO(data))


def test_a_job_gives_what_its_command_gives(studio, portrait, clip, pair, samples, shell, tmp_path):
    options = {"face": 1, "duration": 0.2, "multiplier": 1.5, "yaw": -4, "stitching": False}
    job = studio.run("animate", source=portrait, driving=clip, engine="mesh", options=options)
    assert (job["state"], job["summary"]["frames"]) == ("done", 6)
    assert job["inputs"]["source"]["name"] == ODD
    shutil.copy(pair, ODD)
    shutil.copy(samples["driving.mp4"], tmp_path)
    said = shell(job["command"])
    result = job["files"]["animation"]
    assert studio.download(result) == (tmp_path / result["name"]).read_bytes()
    notes = [m["text"] for m in job["messages"] if m["text"].startswith("driving.mp4: ")]
    assert notes and notes == [line for line in said if line.startswith("driving.mp4: ")]
    part = studio.get(f"api/files/{result['id']}", headers={"Range": "bytes=4-7"})
    assert (part.status_code, part.content) == (206, b"ftyp")  # players seek with this

    assert studio.delete(f"api/jobs/{job['id']}").status_code == 204
    assert studio.get(f"api/files/{result['id']}").status_code == 404
    assert not list(studio.folder.rglob(result["name"]))


def test_a_pose_moves_the_chosen_face_even_when_shrunk(studio, portrait, pair):
    found = studio.get(f"api/files/{portrait}/faces").json()
    assert [box[2] < 200 for box in found["boxes"]] == [True, False] and found["largest"] == 2
    options = {"face": 1, "roll": 15, "max_size": 345}
    body = {"source": portrait, "engine": "mesh", "options": options}
    drawn = studio.post("api/pose", json=body).content
    before = np.asarray(Image.open(pair).resize((345, 234), Image.BOX), int)
    change = np.abs(pixels(drawn) - before)
    assert change[:, :150].mean() > 2 * change[:, 195:].mean()
    assert b"Synthetic" in drawn[:200]


def test_previews_that_come_together_prepare_the_portrait_once(pair, tmp_path, monkeypatch):
    from voxwarp.runners.studio import animation, files, reports, schemas

    store, watch, prepared = files.FileStore(tmp_path), reports.Activity(), []
    service, prepare = animation.AnimationService(store, watch), Animator.puppet

    def counted(*arguments, **options):
        prepared.append([report.stage for report in watch.current()])
        return prepare(*arguments, **options)

    monkeypatch.setattr(Animator, "puppet", counted)
    request = schemas.PortraitRequest(source=store.add(files.StoredFile.at(pair)).id, engine="mesh")
    with ThreadPoolExecutor(6) as pool:
        assert len({drawn.tobytes() for drawn, *_ in pool.map(service.pose, [request] * 6)}) == 1
    assert prepared == [["preparing the portrait"]] and watch.current() == []


def test_a_job_reports_its_time_left_and_can_be_cancelled(studio, portrait, clip):
    job = studio.start("animate", source=portrait, driving=clip, engine="mesh")
    progress = studio.wait(job, lambda job: (job["progress"] or {}).get("seconds_left"))["progress"]
    assert (progress["stage"], progress["total"]) == ("animating", 120) and progress["done"] < 120
    studio.delete(f"api/jobs/{job}")
    assert job not in [listed["id"] for listed in studio.get("api/jobs").json()]
    eventually(lambda: not list(studio.folder.rglob(job)))


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("animate", "notes (1).jpg", b"no picture"),
        ("animate", "empty.png", b""),
        ("segment", "cut ü.nii.gz", b"\x1f\x8b\x08"),
        ("segment", "letter.txt", b"no scan"),
    ],
)
def test_a_bad_file_gets_the_commands_line(studio, shell, tmp_path, kind, name, content):
    (tmp_path / name).write_bytes(content)
    role = "source" if kind == "animate" else "scan"
    job = studio.run(kind, **{role: studio.upload(name, content)})
    assert job["state"] == "failed" and job["error"].startswith(f"{name}: ")
    assert shell(job["command"]) == [f"error: {job['error']}"]


def test_a_wrong_call_is_refused_at_once(studio, portrait):
    for body, status, line in [
        ({"options": {"smile": 2}}, 400, "--smile is 2.0; it must be between -1 and 1"),
        ({"options": {"grin": 1}}, 422, "body.options.grin: "),
        ({"engine": "steam"}, 400, "--engine is 'steam'"),
        ({"engine": "\ud800"}, 422, "body.engine: "),
        ({"background": portrait, "options": {"background": "none"}}, 400, "the background may"),
        ({"driving": "0"}, 404, "the studio does not hold that file"),
    ]:
        response = studio.post("api/animate", json={"source": portrait} | body)
        assert response.status_code == status and response.json()["error"].startswith(line)


def test_a_zipped_series_is_labelled_as_by_the_command(stand_in, shell, tmp_path, monkeypatch):
    dcmread = pytest.importorskip("pydicom").dcmread
    from ..segment.files import series

    monkeypatch.setattr("voxwarp.configs.model._FOLDER", stand_in.folder.parent)
    values = np.ceil(3 * phantoms.blobs((20, 18, 16)))
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [3, 3]}
    series.save(tmp_path / "disc/a", series.slices(values.astype(np.int16), (0, 0, 3), **place))
    series.save(tmp_path / "disc/b", series.slices(series=2))
    shutil.make_archive(tmp_path / "disc", "zip", tmp_path / "disc")
    scan = stand_in.upload("disc.zip", (tmp_path / "disc.zip").read_bytes())
    asked = {"scan": scan, "model": "stand-in"}
    assert stand_in.run("segment", **asked)["error"].startswith("disc.zip: holds 2 series")

    job = stand_in.run("segment", **asked, series="1", masks=True, rtstruct=True, format="nii")
    assert job["summary"]["model"]["name"] == "stand-in"
    shell(job["command"])
    for kind in ("labels", "volumes", "preview", "slicer", "itksnap"):
        file = job["files"][kind]
        assert stand_in.download(file) == (tmp_path / file["name"]).read_bytes(), kind
    contours = job["files"]["rtstruct"]
    ours, theirs = map(dcmread, [io.BytesIO(stand_in.download(contours)), contours["name"]])
    assert ours.Modality == "RTSTRUCT" and ours.ROIContourSequence == theirs.ROIContourSequence
    masks = zipfile.ZipFile(io.BytesIO(stand_in.download(job["files"]["masks"]))).namelist()
    assert sorted(masks) == sorted(
        path.name for path in (tmp_path / "disc_stand-in_masks").iterdir()
    )


def message(time, image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return struct.pack("<d", time) + buffer.getvalue()


def answer(socket):
    about = json.loads(socket.recv(PATIENCE_S))
    return about, pixels(socket.recv(PATIENCE_S))


def test_the_live_socket_follows_a_stream_and_drops_frames(studio, portrait, pair, samples):
    frames = clips.sample(samples["driving.mp4"], [0, 60], 256)
    stream = Animator("mesh").stream(pair)
    with connect(studio.socket_address, proxy=None, additional_headers=studio.bearer) as socket:
        socket.send(json.dumps({"source": portrait, "engine": "mesh"}))
        assert "camera:0" in json.loads(socket.recv(PATIENCE_S))["command"]
        drawn = []
        for time, frame in enumerate([*frames, frames[1]]):
            if time == 2:
                socket.send("neutral")
                stream.reset()
            socket.send(message(time, frame))
            about, picture = answer(socket)
            assert (about["time"], about["face_found"], about["dropped"]) == (time, True, 0)
            drawn.append((picture, stream.push(frame, time)))
        for picture, expected in drawn[1:]:  # but for JPEG's loss
            others = [other for _, other in drawn[1:] if other is not expected]
            assert clips.distance(picture, expected) < min(3, clips.distance(picture, *others))

        picture = message(0, frames[0])[8:]
        for time in range(3, 43):
            socket.send(struct.pack("<d", time) + picture)
        answered = [answer(socket)[0]]
        while answered[-1]["time"] != 42:
            answered.append(answer(socket)[0])
        assert len(answered) == 40 - answered[-1]["dropped"] < 40

        socket.send(struct.pack("<d", 43) + b"no picture")
        assert json.loads(socket.recv(PATIENCE_S)) == {"error": "frame: is not a single picture"}


def test_openapi_explains_every_route(studio):
    paths = studio.get("openapi.json").json()["paths"]
    operations = [operation for path in paths.values() for operation in path.values()]
    assert operations and all(op["description"] and "4XX" in op["responses"] for op in operations)
