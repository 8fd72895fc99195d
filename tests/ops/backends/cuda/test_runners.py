"""Both runners on CUDA give the CPU's results, and keep their large arrays on the device."""

import nibabel
import numpy as np
import onnx
import pytest

from tests.liveportrait.toys import write_toys
from tests.ops.backends.cuda import networks
from voxwarp.models import liveportrait
from voxwarp.models.graph import GraphBuilder
from voxwarp.runners import Animator, Segmenter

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


def test_animate(gpu, tmp_path, monkeypatch, request):
    toys = write_toys(tmp_path)
    monkeypatch.setattr(liveportrait, "graphs", lambda names, *_, **__: {n: toys[n] for n in names})
    y, x = np.indices((256, 256))
    source = np.stack([x, y, (x + y) // 2], -1).astype(np.uint8)
    driving = [np.roll(source, 40 * k, 1) for k in range(3)]

    def frames(device):
        animator = Animator("liveportrait", device=device)
        return animator.device, np.array(list(animator.frames(source, driving, crop=False)), int)

    (device, ours), (_, expected) = frames("auto"), frames("cpu")
    assert device == "cuda:0"
    assert np.abs(expected[0] - expected[2]).mean() > 1
    assert np.abs(ours - expected).max() <= 1
    if not request.config.getoption("--gpu"):
        assert downloaded(gpu) < 1.01 * 3 * 512 * 512 * 3  # the frames, as bytes
