"""Runs the brain model on one scan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import ModelError
from .....models.cache import cached_graph
from ...files import Scan
from ...geometry.affines import Box, Grid
from ...geometry.fields import Floats, Stored
from ...geometry.oblique import PlacedField, resample_labels, slabs
from ...inference.context import RunContext
from ...inference.probabilities import Probabilities
from ...recipes import Recipe
from ..protocol import Labelled
from .background import on_black
from .box import BrainBox, cut_out
from .cavities import take_out_cavities, without_cavities
from .cells import Classifier
from .contrast import likely_families
from .coverage import edge_mm2
from .labeller import Labelling, label
from .labels import remove_islands
from .pose import find_pose
from .report import NO_BRAIN, Assessment, examine

if TYPE_CHECKING:
    import onnx

Store = Callable[[int, Box, Floats], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
# Once a labeller agrees with its mirror image this well, those after it are not tried.
_OWN_CONTRAST = {"t1": 0.9, "t2": 0.82, "flair": 0.82}


class BrainPipeline:
    """Runs a config with `pipeline = "brain"`."""

    def __init__(self, recipe: Recipe) -> None:
        if WEIGHTS not in recipe.files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        self.recipe, self._model = recipe, BrainModel(recipe.files[WEIGHTS])

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        head, wanted = PlacedField(scan.channels[0], scan.affine), self.recipe.probability_labels
        maps = Probabilities(scan.shape, wanted) if wanted else None
        labels, report = self._model(head, context, maps.store if maps else None)
        findings = report.findings() | ({"contrast": "CT"} if is_ct else {})
        return Labelled(labels, head.grid, maps, list(report.warnings()), findings)


class BrainModel:
    """Labels scans with one file of weights. Training scores its results through this too."""

    def __init__(self, weights: Path) -> None:
        self._graph = functools.cache(functools.partial(_graph, weights))
        self._locator = self._graph("locator", "t1")

    def __call__(
        self, scan: PlacedField, context: RunContext, store: Store | None = None
    ) -> tuple[NDArray[np.uint8], Assessment]:
        """Return FreeSurfer's labels on the scan's grid, and how far they can be trusted."""
        context.monitor.step("segmenting", 0, 4)
        field, black = on_black(scan.field, context)
        pose = find_pose(self._locator, PlacedField(field, scan.affine), black, context)
        box = cut_out(pose.scan, black, pose.brain, context) if pose else None
        if pose is None or box is None:
            return context.memory.zeros(scan.grid.shape, np.uint8, "F"), NO_BRAIN

        families = likely_families(box.image, pose.brain.to_atlas @ box.grid.affine)
        found = self._label(box, families, context, probabilities=bool(store))
        remove_islands(found.best, found.runner_up)
        cavities = take_out_cavities(found.best, box)
        grid = Grid(scan.grid.shape, pose.correction @ scan.affine)
        labels = context.memory.hold(resample_labels(found.best, found.lead, box.grid.affine, grid))
        if store:
            maps = found.probabilities()
            for number, values in without_cavities(maps, cavities):
                source = PlacedField(Stored(values), box.grid.affine)
                for slab in slabs(grid.box_around(box.grid)):
                    context.monitor.step("segmenting", 3, 4)
                    store(number, slab, source.sampled(grid[slab], number == 0))
        context.monitor.step("segmenting", 4, 4)
        return labels, examine(found, cavities, box, pose, edge_mm2(labels, grid))

    def _label(
        self, box: BrainBox, families: tuple[str, ...], context: RunContext, *, probabilities: bool
    ) -> Labelling:
        """Try labellers until one is clearly at home in the scan, and return the best so far."""

        def by(family: str) -> Labelling:
            labeller = Classifier(self._graph("labeller", family), self._graph("head", family))
            return label(labeller, family, box, context, probabilities=probabilities)

        agreement: dict[str, float] = {}
        for family in families:
            found = by(family)
            agreement[family] = found.signs.agreement
            best = max(agreement, key=agreement.__getitem__)
            done = agreement[best] > _OWN_CONTRAST[family] or family == families[-1]
            if done and family == best:
                return found
            del found  # two at once would take more memory than was counted
            if done:
                break
        return by(best)


def _graph(weights: Path, part: str, family: str) -> Path:
    def build() -> onnx.ModelProto:
        from .....models import brain

        return brain.build(part, weights, family)

    return cached_graph(f"brain-{part}-{family}", [weights], build)
