"""The installed commands go from download to result, each in a new process with empty caches.

Nothing is patched in those processes. Weights in wheels come from the package index. For the rest a
loopback server gives seeded files at the published paths, and a copy of the model's config pins
their hashes. LivePortrait's first run is large, so .ci/smoke.py makes it once, from the wheel.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sysconfig
from urllib.parse import urlsplit

import av
import nibabel
import numpy as np
import pytest

from tests.conftest import ROOT, skip_or_fail_in_ci
from tests.models.conftest import server  # noqa: F401
from tests.runners.segment import phantoms
from tests.runners.segment.parity import cases, seeded
from tests.runners.studio.harness import running_studio
from voxwarp.configs import config_names, load_config

BANDS = ROOT / "tests/runners/segment/stored/bands"
SEGMENTERS = config_names("segment")
FROM_URLS = [name for name in SEGMENTERS if any(f.url for f in load_config(name).files.values())]


@pytest.fixture
def run(samples, tmp_path, monkeypatch):
    """Runs an installed command in `tmp_path`, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))

    def run(program, *arguments, code=0):
        command = [shutil.which(program, path=sysconfig.get_path("scripts")), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert code is None or done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr and "unexpected" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def mirror(server, tmp_path):  # noqa: F811
    """Serves a model's files from a folder, and returns a config that pins them."""

    def serve(name, folder):
        config = load_config(name)
        text = re.sub(r"(?m)^sha256 = .*\n", "", config.path.read_text())
        for file, spec in config.files.items():
            source = folder / file
            if spec.unpack:
                source = shutil.make_archive(source, "zip", folder, file)
            path = urlsplit(spec.url).path
            server.files[path] = body = (folder / source).read_bytes()
            pinned = f'"{server.url}{path}"\nsha256 = "{hashlib.sha256(body).hexdigest()}"'
            text = text.replace(f'"{spec.url}"', pinned)
        assert not re.search('url = "https:', text)
        (tmp_path / config.path.name).write_text(text)
        return config.path.name

    return serve


def labels(path="out.nii.gz"):
    return np.asarray(nibabel.load(path).dataobj)


def brain_ml(path="out.nii.gz"):
    return np.count_nonzero(labels(path)) * np.prod(nibabel.load(path).header.get_zooms()) / 1000


@pytest.mark.parametrize("name", [name for name in SEGMENTERS if name not in FROM_URLS])
def test_a_model_that_comes_in_a_wheel(run, samples, name):
    run("segment", samples["scan.nii.gz"], "--model", name, "-o", "out.nii.gz")
    assert 1500 < brain_ml() < 2200  # The template's brain is larger than a person's.


@pytest.mark.parametrize("name", [name for name in FROM_URLS if name.startswith("hippodeep")])
def test_a_model_whose_published_weights_are_at_hand(run, mirror, shared, name):
    brain = shared / "volumes/brain"
    model = mirror(name, shared / "weights/hippodeep")
    run("segment", brain / "colin27_t1.nii.gz", "--model", model, "-o", "out.nii.gz")
    answer = "brain" if name.endswith("head") else "hippocampi"
    expected = labels(brain / f"colin27_hippodeep_{answer}.nii.gz")
    assert np.count_nonzero(labels() != expected) < 0.01 * np.count_nonzero(expected)


@pytest.mark.parametrize("name", [name for name in FROM_URLS if not name.startswith("hippodeep")])
def test_a_model_with_seeded_weights(run, mirror, tmp_path, name):
    (weights := tmp_path / "published").mkdir()
    first, flags = weights / next(iter(load_config(name).files)), []
    if name in cases.TOTALSEG:
        seeded.totalseg_weights(weights, name)
        scan, answer = cases.TOTALSEG[name](), name
    elif name == "synthstrip":
        seeded.synthstrip_file(first)
        scan, answer = cases.SYNTH["1mm"](), "synthstrip-1mm"
    else:
        classes, case = {"synthseg": (32, "thick"), "synthseg-2": (33, "1mm")}[name]
        seeded.synthseg_file(first, classes=classes)
        scan, answer, flags = cases.SYNTH[case](), f"{name}-{case}", ["--grid", "model"]
    scan.to_filename("scan.nii")
    run("segment", "scan.nii", "--model", mirror(name, weights), *flags, "-o", "out.nii.gz")
    with np.load(cases.ANSWERS / f"{answer}.npz") as recorded:
        assert np.mean(labels() == recorded["labels"]) >= 0.999


def test_the_mesh_engine_and_the_samples(run):
    run("voxwarp", "models", "pull", "samples", "--to", ".")
    run("animate", "portrait.png", "driving.mp4", "--duration", "1", "-o", "out.mp4")
    with av.open("out.mp4") as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == 30 and np.abs(frames[-1] - frames[0]).max() > 50


def test_a_voice(run, samples, voice_files, shared):
    sentence = shared / "portraits/speech/grid_lbax4n.mpg"
    run(
        "animate", samples["portrait.png"], sentence, "--voice", "--engine", "mesh", "-o", "out.mp4"
    )
    with av.open("out.mp4") as video:
        assert (video.streams.video[0].frames, len(video.streams.audio)) == (75, 1)


def test_liveportrait_refuses_other_weights_than_the_published(run, server, samples, monkeypatch):  # noqa: F811
    server.stand_in_for_hub(monkeypatch, os.environ["HF_HUB_CACHE"])
    for name, spec in load_config("liveportrait").files.items():
        server.files[f"/{spec.hub}/resolve/{spec.revision}/{name}"] = b"other weights"
    pose = (samples["portrait.png"], "--yaw", "5", "--no-crop", "--engine", "liveportrait")
    assert "not the pinned" in run("animate", *pose, code=1).stderr
    assert "not the pinned" in run("voxwarp", "models", "pull", "liveportrait", code=1).stderr


def test_a_real_download_from_the_hub(run, tmp_path):
    (tmp_path / "whisper.toml").write_text(
        'version = 1\n[files."config.json"]\nhub = "openai/whisper-tiny"'
    )
    done = run("voxwarp", "models", "pull", "whisper.toml", "--to", "kit", code=None)
    if "can't fetch" in done.stderr:
        skip_or_fail_in_ci(f"needs the model hub: {done.stderr}")
    assert json.loads((tmp_path / "kit/config.json").read_text())["model_type"] == "whisper"
    assert any(tmp_path.glob("hub/models--openai--whisper-tiny/snapshots/*/config.json"))


def test_the_studio_extra(run, samples, tmp_path):
    pytest.importorskip("fastapi")
    with running_studio(tmp_path) as studio:
        portrait = studio.upload("portrait.png", samples["portrait.png"].read_bytes())
        job = studio.run("animate", source=portrait, options={"smile": 1})
        assert job["state"] == "done", job["error"]
        assert studio.download(job["files"]["animation"]).startswith(b"\x89PNG")


def test_the_cluster_extra(run, mirror, tmp_path):
    pytest.importorskip("distributed")
    from tests.runners.segment.cohort.test_cluster import dask, wait_for

    name, file = "totalseg-fast", tmp_path / "dask.json"
    model = mirror(name, seeded.totalseg_weights(tmp_path / "published", name))
    cases.TOTALSEG[name]().to_filename("scan.nii")
    with (
        dask("scheduler", "--port", "0", "--scheduler-file", file) as scheduler,
        dask("worker", "--scheduler-file", file, "--no-nanny", "--local-directory", tmp_path),
    ):
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        run("segment", "scan.nii", "--model", model, "--cluster", file, "-o", "out/")
    result = f"out/scan_{name}_2.nii.gz"  # The plain name is kept for the built-in config.
    with np.load(cases.ANSWERS / f"{name}.npz") as recorded:
        assert np.mean(labels(result) == recorded["labels"]) >= 0.999


def test_the_formats_extra(run):
    itk = pytest.importorskip("SimpleITK")
    voxels = np.linspace(0, 1000, 12**3, dtype=np.float32).reshape(12, 12, 12)
    itk.WriteImage(itk.GetImageFromArray(voxels), "scan.mha")
    run("segment", "scan.mha", "--model", BANDS, "-o", "out.nrrd")
    found = itk.GetArrayFromImage(itk.ReadImage("out.nrrd"))
    assert found.shape == voxels.shape and found.any()


def test_the_monai_extra(run, tmp_path):
    pytest.importorskip("monai")
    from tests.runners.segment.bundles import reference
    from tests.runners.segment.bundles.test_import import bundle_of

    bundle = bundle_of(tmp_path / "bundle", {})
    scan = phantoms.saved(tmp_path / "scan.nii", phantoms.mri((30, 28, 20), (1.3, 1.3, 1.7)))
    network = reference.seed_weights(bundle, parser := reference.parsed(bundle), scan)
    run("voxwarp", "models", "import", bundle, "-o", "model/")
    run("segment", scan, "--model", "model", "-o", "out.nii.gz")
    assert phantoms.least_dice(labels(), reference.monai_output(parser, network, scan)[0]) >= 0.999


def test_the_cuda_extra_runs_or_says_what_is_missing(run, tmp_path):
    nibabel.Nifti1Image(np.arange(12.0**3).reshape(12, 12, 12), np.eye(4)).to_filename("scan.nii")
    done = run("segment", "scan.nii", "-m", BANDS, "--device", "cuda", "-o", "out.nii", code=None)
    if done.returncode:
        assert re.fullmatch(r"error: .*(CUDA|GPU|cuda).*\n", done.stderr)
    assert (tmp_path / "out.nii").exists() == (done.returncode == 0)
