"""One model labelling one scan."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._common.errors import InputError, ModelError
from ..._common.progress import Monitor
from ...ops.arrays.placement import to_host
from .fields import CHUNK_VOXELS, Box, Floats
from .files import Scan
from .frame import Frame, Grid
from .memory import Budget
from .model import Model
from .network import Network
from .options import Options
from .prediction import Prediction
from .probabilities import Probabilities
from .sliding import SlidingWindows
from .steps.protocol import BeforeStep, Unsuitable

Labels = NDArray[Any]
Guide = Callable[[], "Box | None"]
"""Finds the box of the scan that holds the chosen labels, if it can."""

_MARGIN_MM = 20
_WORTH_GUIDING = 24  # windows
_log = logging.getLogger("voxwarp")


class Job:
    def __init__(
        self, model: Model, scan: Scan, options: Options, monitor: Monitor, *, is_ct: bool
    ) -> None:
        self.model, self.scan, self.monitor, self.sessions = model, scan, monitor, model.sessions
        self.warnings: list[str] = []
        self.probabilities: Probabilities | None = None
        self.grid = Grid(scan.shape, scan.affine)
        self.also_held = 0  # bytes that the caller holds meanwhile
        self._options, self._is_ct = options, is_ct
        self._type = np.dtype(np.uint8 if max(model.all_names) < 256 else np.uint16)

    @property
    def device(self) -> str:
        return self.sessions.device

    @property
    def budget(self) -> Budget:
        held = self.scan.nbytes + math.prod(self.grid.shape) * self._type.itemsize
        return Budget(self.scan.name, self._options.max_memory, held + self.also_held)

    def reserve(self, size: int) -> None:
        self.budget.reserve(size)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        _log.warning("%s: %s", self.scan.name, message)

    def helper(self, file: str, builder: str | None, x: Floats) -> Floats:
        graph = self.model.helper_graph(file, builder)
        self.reserve(self.sessions.bytes_for([graph], x.shape, 1) + x.nbytes)
        return to_host(self.sessions.run(graph, x))

    def run(self, guide: Guide | None = None) -> Labels:
        """The labels on `self.grid`, in Fortran order."""
        self.monitor.step("preparing", 0, None)
        self.reserve(0)
        try:
            labels = self._pipeline() if self.model.pipeline else self._networks(guide)
        except Unsuitable as error:
            raise InputError(f"{self.scan.name}: {error}") from None
        for step in self.model.after:
            step.apply(labels)
        if self._options.labels:
            table = np.zeros(np.iinfo(labels.dtype).max + 1, labels.dtype)
            table[list(self.model.names)] = list(self.model.names)
            flat = labels.ravel(order="F")
            for start in range(0, len(flat), CHUNK_VOXELS):
                flat[start : start + CHUNK_VOXELS] = table[flat[start : start + CHUNK_VOXELS]]
        return labels

    def _start(self, grid: Grid) -> None:
        self.grid = grid
        if self._options.probabilities:
            self.probabilities = Probabilities(grid.shape, self.model.probability_labels())

    def _pipeline(self) -> Labels:
        self._start(self.grid)
        image = self.scan.channels[0].transposed((2, 1, 0)).read().T
        return np.asfortranarray(self.model.pipeline.label(image, self.scan.affine, self))

    def _networks(self, guide: Guide | None) -> Labels:
        model, scan, labels = self.model, self.scan, None
        frame = Frame.of(scan.channels, scan.affine, scan.spacing)
        frame = replace(frame, adopt_grid=self._options.grid == "model")
        frame = self._prepare(frame, [*(model.before_ct if self._is_ct else ()), *model.before])
        for index, network in enumerate(model.networks):
            own = self._prepare(frame, network.before)
            if labels is None:
                self._start(own.target)
                labels = np.zeros(self.grid.shape, self._type, order="F")
            count = len(model.networks)
            stage = f"segmenting, part {index + 1} of {count}" if count > 1 else "segmenting"
            self._predict(network, own, Prediction(network, self, labels, stage), labels, guide)
        assert labels is not None
        return labels

    def _prepare(self, frame: Frame, steps: Sequence[BeforeStep]) -> Frame:
        for step in steps:
            frame = step.apply(frame, self)
        return frame

    def _predict(
        self,
        network: Network,
        frame: Frame,
        prediction: Prediction,
        labels: Labels,
        guide: Guide | None,
    ) -> None:
        if not all(len(span.taps) for span in frame.back):
            return
        if network.config.window is None:
            try:
                prediction.run_whole(frame)
            except ModelError as error:
                if network.config.builder or "ONNX Runtime" not in str(error):
                    raise
                size = "x".join(map(str, frame.shape))
                raise ModelError(
                    f"{network.source}: the network fails on {size} voxels; it may need a window, "
                    f'or {{ step = "pad", multiple = 32 }} as the last step. {error}'
                ) from error
            return
        windows, whole = SlidingWindows(prediction, frame, network.config.window), frame.target_box
        found = guide() if guide and windows.window_count >= _WORTH_GUIDING else None
        if found is None:
            windows.run(whole)
            return
        # The windows stay where a full run has them, so the labels inside are a full run's.
        margins = [math.ceil(_MARGIN_MM / self.scan.spacing[axis]) for axis in frame.axes]
        box = _widened(frame.view_box(found), margins, whole)
        while True:
            done = windows.run(box)
            box = _grown(done, frame.view(labels), list(self.model.names), margins, whole)
            if box == done:
                return


def _widened(box: Box, margins: Sequence[int], limit: Box) -> Box:
    return tuple(
        slice(max(part.start - margin, most.start), min(part.stop + margin, most.stop))
        for part, margin, most in zip(box, margins, limit, strict=True)
    )


def _grown(box: Box, labels: Labels, wanted: list[int], margins: Sequence[int], limit: Box) -> Box:
    """Move out each face of the box that a wanted label touches."""
    inside, wider, grown = labels[box], _widened(box, margins, limit), []
    if not inside.size:
        return box
    for axis, (part, further) in enumerate(zip(box, wider, strict=True)):
        low, high = (np.isin(np.moveaxis(inside, axis, 0)[end], wanted).any() for end in (0, -1))
        grown.append(slice((further if low else part).start, (further if high else part).stop))
    return tuple(grown)
