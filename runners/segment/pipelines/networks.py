"""The pipeline of every model that a config describes: steps, then networks."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import ModelError
from ...._common.progress import Monitor
from ....ops.arrays import volume
from ....ops.arrays.placement import to_host
from ..files import Scan
from ..geometry.affines import Box
from ..geometry.fields import Floats, Mapped, Stored
from ..geometry.image import WorkingImage
from ..inference.context import RunContext
from ..inference.prediction import Prediction
from ..inference.probabilities import Probabilities
from ..inference.sessions import Sessions
from ..inference.sliding import SlidingWindows
from ..options import SegmentOptions
from ..recipes import Recipe
from ..recipes.network import LoadedNetwork
from ..steps.protocol import BeforeStep, StepContext
from .protocol import Labelled, Pipeline, run_pipeline

_MARGIN_MM = 20
_WORTH_GUIDING = 24  # windows
_log = logging.getLogger("voxwarp")


class NetworkPipeline:
    """Runs a config's steps and networks. `open_guide` loads its `guide` model when needed."""

    def __init__(
        self, recipe: Recipe, open_guide: Callable[[SegmentOptions, Sessions, Monitor], Pipeline]
    ) -> None:
        self.recipe, self._open_guide = recipe, open_guide
        self._guide: Pipeline | None = None

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        recipe, count = self.recipe, len(self.recipe.networks)
        if recipe.spec.float32_on_cpu and context.sessions.shares_memory:
            for graph in (graph for network in recipe.networks for graph in network.graphs):
                context.sessions.keep_float32(graph)
        image = WorkingImage.of(scan.channels, scan.affine, scan.spacing)
        image = replace(image, adopt_grid=recipe.options.grid == "model")
        steps = [*(recipe.spec.before_ct if is_ct else ()), *recipe.spec.before]
        image = self._prepared(image, steps, context)
        result: Labelled | None = None
        find = functools.cache(lambda: self._find(scan, context, is_ct))
        for index, network in enumerate(recipe.networks):
            own = self._input_of(network, image, context)
            if result is None:
                kind = np.min_scalar_type(max(recipe.all_names))
                labels = context.memory.zeros(own.target.shape, kind, "F")
                wanted = recipe.probability_labels
                maps = Probabilities(labels.shape, wanted) if wanted else None
                result = Labelled(labels, own.target, maps)
            if not all(len(axis.taps) for axis in own.back):
                continue
            stage = f"segmenting, part {index + 1} of {count}" if count > 1 else "segmenting"
            if network.config.back == "labels":
                _label_then_resample(network, own, labels, context, stage)
                continue
            prediction = Prediction(network, context, labels, maps, stage)
            if not network.has_windows:
                prediction.run_whole(own)
            elif (windows := SlidingWindows(prediction, own)).window_count < _WORTH_GUIDING or (
                found := find()
            ) is None:
                windows.run(own.target_box)
            else:
                # The windows stay where a full run has them, so the labels inside are a full run's.
                margins = [math.ceil(_MARGIN_MM / scan.spacing[axis]) for axis in own.axes]
                whole = own.target_box
                box, done = _widened(own.view_box(found), margins, whole), None
                while box != done:
                    done = windows.run(box)
                    box = _grown(done, own.view(labels), list(recipe.names), margins, whole)
            prediction.values.finish()
        assert result is not None
        return result

    def _find(self, scan: Scan, context: RunContext, is_ct: bool) -> Box | None:
        """Return the box around the chosen labels, if the guide model finds every one of them."""
        name, options = self.recipe.spec.guide, self.recipe.options
        if not name or not options.labels or options.grid != "input":
            return None
        options = replace(
            options, model=name, probabilities=False, folds=None, overlap=None, postprocess=False
        )
        try:
            if self._guide is None:
                self._guide = self._open_guide(options, context.sessions, context.monitor)
        except ModelError as error:
            _log.info("running every window, because %s is not at hand: %s", name, error)
            return None
        labels = run_pipeline(self._guide, scan, context, is_ct=is_ct).labels
        if not all(volume.count_labels(labels)[list(self.recipe.names)]):
            return None
        filled = (np.flatnonzero(labels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
        return tuple(slice(int(index[0]), int(index[-1]) + 1) for index in filled)

    def _prepared(
        self, image: WorkingImage, steps: Sequence[BeforeStep], context: RunContext
    ) -> WorkingImage:
        def run_helper(file: str, builder: str | None, x: Floats) -> Floats:
            graph, sessions = self.recipe.helpers[file, builder], context.sessions
            sessions.keep_float32(graph)
            context.memory.require(x.nbytes, network=sessions.bytes_for([graph], x.shape, 1))
            return to_host(sessions.run(graph, x))

        offered = StepContext(context.sessions.device, context.memory, run_helper)
        for step in steps:
            image = step.apply(image, offered)
        return image

    def _input_of(
        self, network: LoadedNetwork, image: WorkingImage, context: RunContext
    ) -> WorkingImage:
        """Apply a network's own steps. In a cascade, add the earlier stage's labels first."""
        if earlier := network.previous:
            own = self._input_of(earlier, image.detached(), context)
            kind = np.min_scalar_type(max(earlier.classes))
            labels = context.memory.zeros(image.shape, kind, "F")
            prediction = Prediction(earlier, context, labels, None, "segmenting coarsely")
            SlidingWindows(prediction, own).run(own.target_box)
            image = replace(image, channels=(*image.channels, Stored(labels)))
        return self._prepared(image, network.before, context)


def _label_then_resample(
    network: LoadedNetwork,
    image: WorkingImage,
    labels: NDArray[Any],
    context: RunContext,
    stage: str,
) -> None:
    """Label the network's own grid, clean that, and bring the labels' numbers to the scan's."""
    own = image.detached()
    found = context.memory.zeros(own.shape, labels.dtype)
    prediction = Prediction(network, context, found, None, stage)
    if network.has_windows:
        SlidingWindows(prediction, own).run(own.target_box)
    else:
        prediction.run_whole(own)
    prediction.values.finish()
    for step in network.config.clean:
        context.memory.require(found.size * step.bytes_per_voxel)
        step.apply(found)
    target = image.view(labels)[image.target_box]
    for planes, values in Mapped(Stored(found), [axis.taps for axis in image.back]).chunks():
        numbers = np.rint(values).astype(labels.dtype)
        np.copyto(target[planes], numbers, where=numbers != 0)


def _widened(box: Box, margins: Sequence[int], limit: Box) -> Box:
    return tuple(
        slice(max(part.start - margin, most.start), min(part.stop + margin, most.stop))
        for part, margin, most in zip(box, margins, limit, strict=True)
    )


def _grown(
    box: Box, labels: NDArray[Any], wanted: list[int], margins: Sequence[int], limit: Box
) -> Box:
    """Move out each face of the box that a wanted label touches."""
    inside, wider, grown = labels[box], _widened(box, margins, limit), []
    if not inside.size:
        return box
    for axis, (part, further) in enumerate(zip(box, wider, strict=True)):
        low, high = (np.isin(np.moveaxis(inside, axis, 0)[end], wanted).any() for end in (0, -1))
        grown.append(slice((further if low else part).start, (further if high else part).stop))
    return tuple(grown)
