"""Divides the label maps' cortex into Desikan-Killiany regions, which the maps lack.

The teacher is MindSnap (Plis and others, brainchop, MIT). It labels a T1 that is painted from each
map, so these regions are model-labelled. Its weights are fetched, and are not part of the project.
"""

import functools
import hashlib
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy import ndimage, special

from voxwarp._common.files import atomic_path
from voxwarp.models.graph import GraphBuilder
from voxwarp.ops import Session

from .anatomy import Anatomy
from .synthesis import draw_scan
from .tissues import REGIONS, T

_PACKAGE, _MEMBER = "@brainchop/core@1.0.0", "package/dist/models/mindsnap.bin"
_SHA256 = "995cdb522ba941b41ba7ab61d0484e8700f6c3d6084398ce28c6ce75d1ca2a1a"
_DILATIONS = (1, 3, 5, 7, 13, 19, 31, 19, 13, 7, 5, 3, 1)
_WIDTH, _CLASSES = 24, 104
_PLAIN_T1_SEED = 26  # It draws the contrast of an ordinary MPRAGE.
_SURE = 0.2  # where the teacher sees cortex with a lower probability, a voxel follows its neighbour

Floats = NDArray[np.float32]


class MindSnap:
    """The published network, as a graph of its dilated layers and the matrix of its last one."""

    def __init__(self, side: int = 256) -> None:
        self._unread, self.graph = _fetch_weights(), GraphBuilder("mindsnap")
        g, inputs = self.graph, 1
        x = g.input("x", [1, 1, side, side, side])
        for dilation in _DILATIONS:
            weight = self._take(3, 3, 3, inputs, _WIDTH).transpose(4, 3, 0, 1, 2)
            x = g.op("Conv", x, weight, dilations=[dilation] * 3, pads=[dilation] * 6)
            gain, bias = self._take(_WIDTH, _WIDTH).diagonal(), self._take(_WIDTH)
            x = g.op("Gelu", g.op("InstanceNormalization", x, gain, bias), approximate="tanh")
            inputs = _WIDTH
        self.features, self.weight, self.bias = x, self._take(_WIDTH, _CLASSES), self._unread

    def _take(self, *shape: int) -> Floats:
        taken, self._unread = np.split(self._unread, [np.prod(shape)])
        return taken.reshape(shape)


@functools.cache
def _fetch_weights() -> Floats:
    """Fetch the makers' package with npm, and return the floats of its model file."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", _PACKAGE], cwd=folder, check=True, capture_output=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as package:
            content = file.read() if (file := package.extractfile(_MEMBER)) else b""
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise SystemExit(f"{_PACKAGE}: its {_MEMBER} is not MindSnap's published weights")
    return np.frombuffer(content, "<f4")


def regions_of(head: Anatomy, path: Path) -> NDArray[np.uint8]:
    """Return for every voxel of a map the nearest region, from 1. It is kept at `path`."""
    if not path.exists():
        scan = draw_scan(head, "t1", (1, 1, 1), np.random.default_rng(_PLAIN_T1_SEED)).numpy()
        cortex = head.classes == T.CORTEX
        shares = _probabilities(scan, cortex)[:, 1 : 1 + 2 * REGIONS].reshape(-1, 2, REGIONS).sum(1)
        regions = np.zeros(cortex.shape, np.uint8)
        regions[cortex] = (shares.argmax(1) + 1) * (shares.sum(1) > _SURE)
        nearest = ndimage.distance_transform_edt(
            regions == 0, return_distances=False, return_indices=True
        )
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, regions=regions[tuple(nearest)])
    return np.load(path)["regions"]


def _probabilities(scan: Floats, where: NDArray[np.bool_]) -> Floats:
    """Return the teacher's answers, as (voxels, 104), at the voxels `where` of a 256³ RAS scan."""
    scan = np.minimum(scan, np.quantile(scan[scan > 0], 0.98))
    low, high = np.quantile(scan, (0.05, 0.95))
    scan = ((scan - low) / (high - low)).clip(0, 1).astype(np.float32)
    teacher = MindSnap()
    teacher.graph.output(teacher.features, "y")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(teacher.graph.model(), path := Path(folder, "mindsnap.onnx"))
        # The teacher's axes run left, down and forwards.
        turned = np.ascontiguousarray(scan[::-1, :, ::-1].swapaxes(1, 2))
        features = Session(path, precision="fp16").run({"x": turned[None, None]})["y"][0]
    rows = features.swapaxes(2, 3)[:, ::-1, :, ::-1][:, where].T
    return special.softmax(rows @ teacher.weight + teacher.bias, 1)
