"""Runs one network on one scan, and turns its scores into labels."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import ModelError
from ....ops.arrays import volume
from ....ops.arrays.placement import to_host
from ....ops.core.arrays import Pending
from ..geometry.affines import Box
from ..geometry.fields import Floats
from ..geometry.image import WorkingImage
from ..geometry.orientation import reorientation
from ..geometry.taps import AxisTaps
from ..recipes.network import LoadedNetwork
from ..steps.geometry import AxisChange
from .context import RunContext
from .probabilities import Probabilities, to_probabilities
from .value_check import ValueCheck


class Prediction:
    """Runs a network, and writes what it finds into `labels` and `probabilities`."""

    def __init__(
        self,
        network: LoadedNetwork,
        context: RunContext,
        labels: NDArray[Any],
        probabilities: Probabilities | None,
        stage: str,
    ) -> None:
        self.network, self.context, self._stage = network, context, stage
        self._labels, self._probabilities = labels, probabilities
        mirror = network.config.mirror or ()
        self._flips = [f for n in range(len(mirror) + 1) for f in itertools.combinations(mirror, n)]
        self._done = self._total = 0
        self.values = ValueCheck(network, wants_probabilities=probabilities is not None)
        self._decisions: deque[Pending[None]] = deque()

    @property
    def runs_per_input(self) -> int:
        return len(self._flips) * len(self.network.graphs)

    def expect(self, inputs: int) -> None:
        """Add the runs for this many inputs to the total that progress is reported against."""
        self._total += inputs * self.runs_per_input

    def network_bytes(self, shape: Sequence[int]) -> int:
        network, sessions = self.network, self.context.sessions
        return sessions.bytes_for(network.graphs, network.graph_shape(shape), network.outputs)

    def decision_bytes(self, source_voxels: int, target_voxels: int) -> int:
        projection, classes = self.network.projection, len(self.network.classes)
        projected = 0 if projection is None else 4 * len(projection) * source_voxels
        plane_by_plane = 0 if self._probabilities is None else min(target_voxels, 1 << 20)
        return projected + 4 * (classes + 2) * plane_by_plane

    def scores(
        self, inputs: Iterable[Floats], image: WorkingImage, *, same_size: bool
    ) -> Iterator[tuple[Floats, Sequence[int] | None]]:
        """Yield the scores and their channel order for each input, graph and mirroring.

        The scores are mirrored back. A GPU is given the next run before this one is waited for.
        """
        network, sessions, monitor = self.network, self.context.sessions, self.context.monitor
        sideways = reorientation(image.affine, "RAS")[0][0]
        runs = (
            (sessions.start(graph, self._mirrored(x, flip)), x.shape, flip)
            for x in inputs
            for graph, flip in itertools.product(network.graphs, self._flips)
        )
        monitor.step(self._stage, self._done, self._total)
        if not sessions.shares_memory:
            runs = (run for run, _ in itertools.pairwise(itertools.chain(runs, [None])) if run)
        for output, shape, flip in runs:
            y = output()
            self.values.see(y, network.graph_shape(shape)[2:] if same_size else None)
            if same_size:  # a slice gets its third axis back
                y = y.reshape(1, -1, *shape[2:])
            order = network.swapped if sideways in flip else None
            yield np.flip(y[0], tuple(axis + 1 for axis in flip)), order
            del y, output
            self._done += 1
            monitor.step(self._stage, self._done, self._total)

    def _mirrored(self, x: Floats, flip: Sequence[int]) -> Floats:
        mirrored = np.ascontiguousarray(np.flip(x, tuple(axis + 2 for axis in flip)))
        return mirrored.reshape(self.network.graph_shape(x.shape))

    def run_whole(self, image: WorkingImage) -> None:
        shape = (1, len(image.channels), *image.shape)
        voxels, copies = math.prod(image.shape), self.runs_per_input > 1
        reached = math.prod(len(axis.taps) for axis in image.back)
        self.context.memory.require(
            self.decision_bytes(0, math.prod(image.target.shape))
            + 4 * voxels * (shape[1] * (1 + copies) + (self.network.outputs + 1) * copies)
            + 10 * voxels * bool(self.network.config.refine)
            + 4 * self.network.outputs * reached * (image.unwarp is not None),
            network=self.network_bytes(shape),
        )
        self.expect(1)
        try:
            scores = self._whole_scores(image)
        except ModelError as error:
            if self.network.config.builder or "ONNX Runtime" not in str(error):
                raise
            raise ModelError(
                f"{self.network.source}: the network fails on {'x'.join(map(str, image.shape))} "
                'voxels; it may need a window, or { step = "pad", multiple = 32 } as the last '
                f"step. {error}"
            ) from error
        if self.network.config.refine or image.unwarp is not None:
            scores = to_host(scores)
        for step in self.network.config.refine:
            step.apply(scores, self.network.classes)
        scores = self.activated(scores)
        taps = [axis.taps for axis in image.back]
        if image.unwarp is not None:
            scores = image.unwarp(scores)
        else:  # a network may answer on a coarser grid than it was asked on
            sizes = zip(image.shape, scores.shape[1:], strict=True)
            coarser = (AxisChange(*pair).backward("linear").taps for pair in sizes)
            taps = list(map(AxisTaps.after, taps, coarser))
        self.decide(scores, image, taps, image.target_box)
        self.collect_labels()

    def _whole_scores(self, image: WorkingImage) -> Floats:
        mean = None
        for scores, order in self.scores([image.read()], image, same_size=False):
            if self.runs_per_input == 1:
                only = scores
                continue
            mean = mean or volume.weighted_mean(scores, scores.shape[1:])
            mean.add((slice(None),) * 3, scores, np.ones(scores.shape[1:], np.float32), order)
            del scores
        return only if mean is None else mean.finish()

    def activated(self, scores: Floats) -> Floats:
        """Turn mean logits into probabilities, if the config says that those are resampled."""
        if self.network.gives_logits and self.network.config.back == "probabilities":
            scores = to_host(scores)
            to_probabilities(scores, exclusive=self.network.threshold is None)
        return scores

    def decide(self, scores: Floats, image: WorkingImage, taps: list[AxisTaps], box: Box) -> None:
        """Resample the scores by `taps`, and label `box` of the image's view from them.

        From a GPU, the labels may arrive only with `collect_labels`.
        """
        network = self.network
        # With a threshold, the background's channel labels nothing.
        labels = [-1 if network.threshold is not None and not c else c for c in network.classes]
        out = image.view(self._labels)[box]
        self._decisions.append(volume.start_decision(scores, taps, labels, out, network.threshold))
        self.collect_labels(wait=self._probabilities is not None)
        if self._probabilities is not None and out.size:
            self._probabilities.add(network, to_host(scores), image, taps, box)

    def collect_labels(self, wait: bool = True) -> None:
        """Write the labels of all decisions so far, or without `wait` of those that are ready."""
        if wait and self._decisions:
            self._decisions[-1].wait()  # With that, all are ready.
        while self._decisions and (wait or self._decisions[0].is_ready()):
            if not self._decisions.popleft().wait():
                raise ModelError(f"{self.context.name}: the network's scores are NaN or infinite")
