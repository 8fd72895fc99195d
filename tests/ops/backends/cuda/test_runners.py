"""Both runners on CUDA give the CPU's results, and keep their large arrays on the device."""

import threading

import nibabel
import numpy as np
import onnx
import pytest

from tests.liveportrait.toys import write_toys
from tests.ops.backends.cuda import networks
from voxwarp.models import liveportrait
from voxwarp.models.graph import GraphBuilder
from voxwarp.runners import Animator, Segmenter
from voxwarp.runners.animate.engines.liveportrait.networks import Networks

CONFIG = """version = 1
[segment]
before = [{ step = "resample", spacing = 1.5 }]
labels = { 1 = "a", 2 = "b" }
[segment.network]
file = "net.onnx"
mirror = [0, 2]
"""


@pytest.fixture
def scan():
    z, y, x = np.indices((30, 26, 34))
    waves = np.sin(z / 4) + np.cos(y / 3) * np.sin(x / 5)
    return nibabel.Nifti1Image(waves.astype(np.float32), np.eye(4))


def model_folder(folder, window):
    g = GraphBuilder("net")
    hidden = networks.conv(g, g.input("x", (1, 1, "d", "h", "w")), 1, 8, 3)
    hidden = g.op("Relu", g.instance_norm(hidden, None, 8))
    weight = np.stack([np.eye(8)[k] - np.eye(8)[k + 1] for k in range(3)]).reshape(3, 8, 1, 1, 1)
    g.output(g.op("Conv", hidden, weight), "y")
    onnx.save(g.model(), folder / "net.onnx")
    (folder / "model.toml").write_text(CONFIG + window)
    return folder


def labels(folder, scan, device, **options):
    return np.asarray(Segmenter(folder, device=device, **options).segment(scan).image.dataobj)


def downloaded(gpu):
    return sum(gpu.cupy.downloads)


@pytest.mark.parametrize("window", ["", "window = [12, 12, 16]"], ids=["whole", "windows"])
@pytest.mark.parametrize("probabilities", [False, True])
def test_segment(gpu, scan, tmp_path, window, probabilities):
    folder = model_folder(tmp_path, window)
    ours, expected = (labels(folder, scan, d, probabilities=probabilities) for d in ("cuda", "cpu"))
    assert len(np.unique(expected)) == 3
    assert (ours == expected).mean() > 0.995


def test_segment_downloads_only_labels_unless_the_card_is_full(host_gpu, scan, tmp_path):
    folder = model_folder(tmp_path, "window = [12, 12, 16]")
    roomy = labels(folder, scan, "cuda")
    assert downloaded(host_gpu) < 2.1 * roomy.size
    host_gpu.cupy.used += host_gpu.cupy.total * 9 // 10
    assert (labels(folder, scan, "cuda") == roomy).mean() > 0.999
    assert downloaded(host_gpu) > 10 * roomy.size


def test_a_window_is_waited_for_once_while_the_next_is_queued(host_gpu, scan, tmp_path):
    folder = model_folder(tmp_path, "window = [12, 12, 16]")
    segmenter, cupy = Segmenter(folder, device="cuda"), host_gpu.cupy
    segmenter.segment(scan)
    cupy.waits.clear()
    cupy.events.clear()
    segmenter.segment(scan)
    runs = sum(what.startswith("find_not_finite") for what, _ in cupy.events)
    assert runs > 20 and runs <= len(cupy.waits) <= runs + 4
    assert all(cupy.waits[: runs - 1])  # After the last run there are only labels to fetch.


def test_an_overflow_in_a_queued_window_is_redone(host_gpu, scan, tmp_path, caplog):
    folder = model_folder(tmp_path, "window = [12, 12, 16]")
    bright = nibabel.Nifti1Image(scan.get_fdata(dtype=np.float32) * 1e5, scan.affine)
    assert (labels(folder, bright, "cuda") == labels(folder, bright, "cpu")).mean() > 0.999
    assert sum("going on in float32" in record.message for record in caplog.records) == 1


@pytest.fixture
def toy_inputs(tmp_path, monkeypatch):
    toys = write_toys(tmp_path)
    monkeypatch.setattr(liveportrait, "graphs", lambda names, *_, **__: {n: toys[n] for n in names})
    y, x = np.indices((256, 256))
    source = np.stack([x, y, (x + y) // 2], -1).astype(np.uint8)
    return source, [np.roll(source, 40 * k, 1) for k in range(3)]


def test_a_frame_is_waited_for_once_while_the_next_is_queued(host_gpu, toy_inputs, monkeypatch):
    source, driving = toy_inputs
    animator, cupy, waits = Animator("liveportrait", device="cuda"), host_gpu.cupy, []
    wait_for, draw = cupy.wait_for, threading.local()

    def noted(time):
        behind = cupy._last_work > time
        wait_for(time)
        if getattr(draw, "thread", False):  # The driver is measured on another.
            waits.append(behind)

    def start_frame(*arguments, real=Networks.start_frame):
        draw.thread = True
        return real(*arguments)

    list(animator.frames(source, driving, crop=False))
    monkeypatch.setattr(cupy, "wait_for", noted)
    monkeypatch.setattr(Networks, "start_frame", start_frame)
    assert len(list(animator.frames(source, driving * 2, crop=False))) == 6
    # The other thread's waits may spare some. Nothing follows the last frame.
    assert 1 <= len(waits) <= 6 and all(waits[:-1])


def test_animate(gpu, toy_inputs, request):
    source, driving = toy_inputs

    def frames(device):
        animator = Animator("liveportrait", device=device)
        return animator.device, np.array(list(animator.frames(source, driving, crop=False)), int)

    (device, ours), (_, expected) = frames("auto"), frames("cpu")
    assert device == "cuda:0"
    assert np.abs(expected[0] - expected[2]).mean() > 1
    assert np.abs(ours - expected).max() <= 1
    if not request.config.getoption("--gpu"):
        assert downloaded(gpu) < 1.01 * 3 * 512 * 512 * 3  # the frames, as bytes
