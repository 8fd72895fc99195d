"""One network at work on one scan: its runs, and the way from its scores to labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._common.errors import ModelError
from ...ops.arrays import volume
from ...ops.arrays.placement import to_host
from .fields import Box, Floats
from .frame import Frame
from .network import Network
from .orientation import reorientation
from .steps.geometry import AxisChange
from .taps import Taps

if TYPE_CHECKING:
    from .job import Job


class Prediction:
    def __init__(self, network: Network, job: Job, labels: NDArray[Any], stage: str) -> None:
        self.network, self.job, self._labels, self._stage = network, job, labels, stage
        mirror = network.config.mirror or ()
        self._flips = [f for n in range(len(mirror) + 1) for f in itertools.combinations(mirror, n)]
        self._done = self._total = 0

    @property
    def runs_per_input(self) -> int:
        return len(self._flips) * len(self.network.graphs)

    def expect(self, inputs: int) -> None:
        self._total += inputs * self.runs_per_input

    def outputs(self, shape: Sequence[int]) -> int:
        """The number of channels that the graphs give."""
        return self.network.outputs or self.job.sessions.output_channels(
            self.network.graphs[0], shape
        )

    def network_bytes(self, shape: Sequence[int]) -> int:
        return self.job.sessions.bytes_for(self.network.graphs, shape, self.outputs(shape))

    def decision_bytes(self, source_voxels: int, target_voxels: int) -> int:
        projection, classes = self.network.projection, len(self.network.classes)
        projected = 0 if projection is None else 4 * len(projection) * source_voxels
        plane_by_plane = 0 if self.job.probabilities is None else min(target_voxels, 1 << 20)
        return projected + 4 * (classes + 2) * plane_by_plane

    def scores(
        self, x: Floats, frame: Frame, *, same_size: bool
    ) -> Iterator[tuple[Floats, Sequence[int] | None]]:
        """For each graph and mirroring: the scores, mirrored back, and their channel order."""
        sideways = reorientation(frame.affine, "RAS")[0][0]
        for graph, flip in itertools.product(self.network.graphs, self._flips):
            self.job.monitor.step(self._stage, self._done, self._total)
            mirrored = np.ascontiguousarray(np.flip(x, tuple(axis + 2 for axis in flip)))
            y = self.job.sessions.run(graph, mirrored)
            self.network.check_output(y.shape, x.shape if same_size else None)
            yield (
                np.flip(y[0], tuple(axis + 1 for axis in flip)),
                (self.network.swapped if sideways in flip else None),
            )
            del y
            self._done += 1
        self.job.monitor.step(self._stage, self._done, self._total)

    def run_whole(self, frame: Frame) -> None:
        shape = (1, len(frame.channels), *frame.shape)
        voxels, copies = math.prod(frame.shape), self.runs_per_input > 1
        self.job.reserve(
            self.network_bytes(shape)
            + self.decision_bytes(0, math.prod(frame.target.shape))
            + 4 * voxels * (shape[1] * (1 + copies) + (self.outputs(shape) + 1) * copies)
            + 10 * voxels * bool(self.network.refine)
        )
        self.expect(1)
        scores = self._whole_scores(frame)
        if self.network.refine or frame.unwarp is not None:
            scores = to_host(scores)
        for step in self.network.refine:
            step.apply(scores, self.network.classes)
        taps = [span.taps for span in frame.back]
        if frame.unwarp is not None:
            scores = frame.unwarp(scores)
        else:  # a network may answer on a coarser grid than it was asked on
            sizes = zip(frame.shape, scores.shape[1:], strict=True)
            coarser = (AxisChange(*pair).backward("linear").taps for pair in sizes)
            taps = list(map(Taps.after, taps, coarser))
        self.decide(scores, frame, taps, frame.target_box)

    def _whole_scores(self, frame: Frame) -> Floats:
        mean = None
        for scores, order in self.scores(frame.read(), frame, same_size=False):
            if self.runs_per_input == 1:
                only = scores
                continue
            mean = mean or volume.weighted_mean(scores, scores.shape[1:])
            mean.add((slice(None),) * 3, scores, np.ones(scores.shape[1:], np.float32), order)
            del scores
        return only if mean is None else mean.finish()

    def decide(self, scores: Floats, frame: Frame, taps: Sequence[Taps], box: Box) -> None:
        """Label `box` of the frame's view from the scores, which `taps` bring there."""
        network = self.network
        labels = [-1 if network.is_unused(i) else c for i, c in enumerate(network.classes)]
        out = frame.view(self._labels)[box]
        if not volume.decide(scores, taps, labels, out, network.threshold):
            raise ModelError(f"{self.job.scan.name}: the network's scores are NaN or infinite")
        if self.job.probabilities is not None and out.size:
            self.job.probabilities.add(network, to_host(scores), frame, taps, box)
