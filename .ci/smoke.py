"""Runs the installed commands with empty caches, in a folder of their own. For any system."""

import argparse
import csv
import functools
import hashlib
import http.server
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import av
import nibabel
import numpy as np
import requests

from voxwarp.configs import load_config
from voxwarp.ops.backends.cuda import sources

SHARED = Path(__file__).resolve().parents[2] / "shared"


def run(program: str, *arguments: str | Path, **environment: str) -> str:
    print("$", program, *(ascii(str(word)) for word in arguments), flush=True)
    path = shutil.which(program, path=sysconfig.get_path("scripts"))
    assert path, f"{program} is not installed"
    done = subprocess.run([path, *arguments], capture_output=True, env=os.environ | environment)
    sys.stderr.buffer.write(done.stderr)
    done.check_returncode()
    if "PYTHONWARNINGS" in os.environ:
        ours = rb"voxwarp[/\\]\S+\.py:\d+: (?!Resource)\w*Warning"
        assert not re.search(ours, done.stderr), "our code caused a warning"
    return done.stdout.decode()


def grey_frames(path: str) -> list[np.ndarray]:
    with av.open(path) as video:
        return [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]


def labels(path: str | Path) -> np.ndarray:
    return np.asarray(nibabel.load(path).dataobj)


def check_segment() -> None:
    run("segment", "scan.nii.gz", "-o", "labels.nii.gz")
    found = labels("labels.nii.gz")
    assert 1_500_000 < np.count_nonzero(found) < 2_200_000  # the template's brain, in 1 mm voxels
    assert len(np.unique(found)) > 25

    Path("study").mkdir()
    for name in ("first.nii.gz", "zweite Prüfung 脳.nii.gz"):
        shutil.copy("scan.nii.gz", Path("study", name))
    for _ in ("computes", "finds the results"):
        json.loads(run("segment", "study", "-o", "cohort/", "--json"))
    results = list(Path("cohort").rglob("*.nii.gz"))
    assert len(results) == 2 and all(np.array_equal(labels(path), found) for path in results)
    with Path("cohort/volumes.csv").open(encoding="utf-8-sig", newline="") as table:
        assert any("脳" in cell for row in csv.reader(table) for cell in row)


def check_animate() -> None:
    run("animate", "portrait.png", "driving.mp4", "--engine", "mesh", "-o", "bewegt 顔.mp4")
    frames = grey_frames("bewegt 顔.mp4")
    assert len(frames) == 120
    assert max(np.abs(frame - frames[0]).mean() for frame in frames) > 1  # the face moves


def check_shared_files() -> None:
    """A real head, and a portrait with a driver of full size."""
    run("segment", SHARED / "volumes/brain/colin27_t1.nii.gz", "-o", "colin.nii.gz")
    mask = labels(SHARED / "volumes/brain/colin27_deepbet.nii.gz") > 0
    assert mask[labels("colin.nii.gz") > 0].mean() > 0.95
    media = SHARED / "portraits/s9.jpg", SHARED / "portraits/d0.mp4"
    run("animate", *media, "--engine", "mesh", "--duration", "1", "-o", "mona.mp4")
    first, *later = grey_frames("mona.mp4")
    assert max(np.abs(frame - first).max() for frame in later) > 50


class HubHandler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder as the model hub serves a repository: /OWNER/NAME/resolve/COMMIT/FILE."""

    def translate_path(self, path: str) -> str:
        return super().translate_path(path.split("/", 5)[-1])  # The hub's API gets a 404.

    def end_headers(self) -> None:
        self.send_header("X-Repo-Commit", "".join(self.path.split("/")[4:5]))
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        super().end_headers()


def check_liveportrait(checkpoints: Path) -> None:
    """Its first run, with seeded checkpoints from a hub on loopback.

    The installed config would refuse them, so a copy of the configs that pins them comes first on
    the command's path.
    """
    config = load_config("liveportrait")
    configs = shutil.copytree(config.path.parent, Path("pinned/voxwarp/configs"))
    text = config.path.read_text()
    for name, spec in config.files.items():
        if (checkpoints / name).exists():
            with (checkpoints / name).open("rb") as file:
                text = text.replace(spec.sha256, hashlib.file_digest(file, "sha256").hexdigest())
    (configs / config.path.name).write_text(text)
    media = [Path("portrait.png"), Path("driving.mp4")]
    if SHARED.is_dir():
        media = [SHARED / "portraits/s9.jpg", SHARED / "portraits/d0.mp4"]
    handler = functools.partial(HubHandler, directory=checkpoints)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        run(
            "animate", *media, "--engine", "liveportrait", "--duration", "0.06", "-o", "neural.mp4",
            PYTHONPATH=str(Path("pinned").absolute()), HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
            HF_HUB_OFFLINE="0", HF_HUB_DISABLE_IMPLICIT_TOKEN="1", no_proxy="127.0.0.1",
        )  # fmt: skip
        hub.shutdown()
    first, second = grey_frames("neural.mp4")
    assert np.abs(second - first).max() > 0
    assert len(list(Path("cache/models/liveportrait").rglob("*.pth"))) == 5


def check_studio() -> None:
    """Its page is in the wheel, and it draws a pose."""
    program = shutil.which("voxwarp", path=sysconfig.get_path("scripts"))
    command = [program, "studio", "--port", "0", "--no-browser", "--folder", "studio"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as studio:
        try:
            address, key = studio.stdout.readline().strip().split("?key=")
            client = requests.Session()
            client.headers["Authorization"] = f"Bearer {key}"
            client.trust_env = False  # no proxy
            for path in ("", "page/main.js", "page/studio.css", "review/viewer.js", "openapi.json"):
                client.get(address + path).raise_for_status()
            source = client.post(f"{address}api/samples/portrait.png").json()["id"]
            pose = {"source": source, "engine": "mesh", "options": {"smile": 1}}
            assert client.post(f"{address}api/pose", json=pose).content.startswith(b"\xff\xd8")
        finally:
            studio.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strict", action="store_true", help="fail on our warnings; use ../shared")
    parser.add_argument(
        "--liveportrait",
        type=lambda path: Path(path).absolute(),
        metavar="DIR",
        help="also run that engine, on what `python -m tests.liveportrait.seeded` wrote there",
    )
    options = parser.parse_args()
    os.environ.pop("PYTHONWARNINGS", None)
    if options.strict:
        os.environ["PYTHONWARNINGS"] = "default"
    assert not importlib.util.find_spec("torch"), "torch came along"
    assert all(sources.source(file) for file, _ in sources.VARIANTS.values())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(VOXWARP_CACHE=f"{folder}/cache", HF_HUB_CACHE=f"{folder}/hub")
        try:
            print(run("voxwarp", "doctor"))
            run("voxwarp", "models", "pull", "samples", "--to", ".")
            check_segment()
            check_animate()
            if options.strict and SHARED.is_dir():
                check_shared_files()
            if options.liveportrait:
                check_liveportrait(options.liveportrait)
            assert not list(Path().rglob("*.voxwarp-lock"))
            if importlib.util.find_spec("fastapi"):
                check_studio()
        finally:
            os.chdir(Path(folder).parent)  # Windows can't remove a folder that is in use


if __name__ == "__main__":
    main()
