"""A probability map per label. Large ones are kept in a temporary file, not in memory."""

from __future__ import annotations

import math
import mmap
import shutil
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from ...._common.errors import OutputError
from ...._common.system import release_pages
from ....ops.arrays import volume
from ..geometry.affines import Box
from ..geometry.fields import Floats
from ..geometry.image import WorkingImage
from ..geometry.taps import AxisTaps
from ..memory import gigabytes
from ..recipes.network import LoadedNetwork

_IN_MEMORY = 1 << 25
_PIECE_VOXELS = 1 << 20


class Probabilities:
    """Holds the maps as (x, y, z, label). Where nothing is stored, the background is certain."""

    def __init__(self, shape: Sequence[int], labels: Sequence[int]) -> None:
        self.labels = tuple(labels)
        size = 4 * math.prod(shape) * len(labels)
        self._map = self._file_backed(size) if size > _IN_MEMORY else None
        flat = np.zeros(size // 4, "f4") if self._map is None else np.frombuffer(self._map, "f4")
        self.array: Floats = flat.reshape((*shape, len(labels)), order="F")
        if 0 in self.labels:
            for plane in range(shape[2]):
                self.store(0, (slice(None), slice(None), slice(plane, plane + 1)), np.float32(1))

    def _file_backed(self, size: int) -> mmap.mmap:
        folder = tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise OutputError(
                f"{folder}: the probabilities take {gigabytes(size)}, and {gigabytes(free)} are "
                "free; choose fewer labels, or set TMPDIR to another folder"
            )
        with tempfile.TemporaryFile() as file:  # The map keeps it open.
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)

    def store(
        self, label: int, box: Box, values: Floats | np.float32, image: WorkingImage | None = None
    ) -> None:
        """Write a label's values. `box` is in the image's view, or else in the scan's own axes."""
        if label in self.labels:
            target = self.array[..., self.labels.index(label)]
            (target if image is None else image.view(target))[box] = values
            self._let_go()

    def add(
        self,
        network: LoadedNetwork,
        scores: Floats,
        image: WorkingImage,
        taps: Sequence[AxisTaps],
        box: Box,
    ) -> None:
        """Resample a network's scores to `box` and store them, a few planes at a time."""
        axis = image.axes.index(2)
        step = max(_PIECE_VOXELS * len(taps[axis]) // math.prod(map(len, taps)), 1)
        for start in range(0, len(taps[axis]), step):
            rows, part = list(taps), list(box)
            rows[axis] = taps[axis][start : start + step]
            part[axis] = slice(box[axis].start + start, box[axis].start + start + len(rows[axis]))
            values = np.empty((len(scores), *map(len, rows)), np.float32)
            for channel, out in zip(scores, values, strict=True):
                volume.resample(channel, rows, out)
            if network.gives_logits and network.config.back == "scores":
                to_probabilities(values, exclusive=network.threshold is None)
            for label in set(network.classes) & set(self.labels):
                channels = [i for i, other in enumerate(network.classes) if other == label]
                self.store(label, tuple(part), values[channels].sum(axis=0), image)

    def pieces(self) -> Iterator[Floats]:
        flat = self.array.ravel(order="F")
        for start in range(0, len(flat), 4 * _PIECE_VOXELS):
            yield flat[start : start + 4 * _PIECE_VOXELS]
            self._let_go()

    def _let_go(self) -> None:
        """Stop the written pages from counting against this process. The file keeps them."""
        if self._map is not None:
            release_pages(self._map)


def to_probabilities(logits: Floats, *, exclusive: bool) -> None:
    """Apply a softmax over the first axis in place, or if not `exclusive` a sigmoid."""
    if exclusive:
        logits -= logits.max(axis=0)
        np.exp(logits, out=logits)
        logits /= logits.sum(axis=0)
    else:
        logits[:] = 0.5 + 0.5 * np.tanh(0.5 * logits)
