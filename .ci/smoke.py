"""Runs the installed commands on the sample media, in a folder of their own. For any system."""

import csv
import importlib.util
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import av
import nibabel
import numpy as np
import requests

from voxwarp.ops.backends.cuda import sources


def run(program: str, *arguments: str) -> str:
    print("$", program, *map(ascii, arguments), flush=True)
    path = shutil.which(program, path=sysconfig.get_path("scripts"))
    assert path, f"{program} is not installed"
    return subprocess.run([path, *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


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
    with av.open("bewegt 顔.mp4") as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == 120
    assert max(np.abs(frame - frames[0]).mean() for frame in frames) > 1  # the face moves


def check_studio() -> None:
    """Its page is in the wheel, and it draws a pose."""
    program = shutil.which("voxwarp", path=sysconfig.get_path("scripts"))
    command = [program, "studio", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as studio:
        try:
            address, client = studio.stdout.readline().strip(), requests.Session()
            client.trust_env = False  # no proxy
            for path in ("", "page/main.js", "page/studio.css", "review/viewer.js", "openapi.json"):
                client.get(address + path).raise_for_status()
            source = client.post(f"{address}api/samples/portrait.png").json()["id"]
            pose = {"source": source, "engine": "mesh", "options": {"smile": 1}}
            assert client.post(f"{address}api/pose", json=pose).content.startswith(b"\xff\xd8")
        finally:
            studio.terminate()


def main() -> None:
    assert not importlib.util.find_spec("torch"), "torch came along"
    assert all(sources.source(file) for file, _ in sources.VARIANTS.values())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            print(run("voxwarp", "doctor"))
            run("voxwarp", "models", "pull", "samples", "--to", ".")
            check_segment()
            check_animate()
            if importlib.util.find_spec("fastapi"):
                check_studio()
            assert not list(Path().rglob("*.voxwarp-lock"))
        finally:
            os.chdir(Path(folder).parent)  # Windows can't remove a folder that is in use


if __name__ == "__main__":
    main()
