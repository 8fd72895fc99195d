"""Runs the brain model on one scan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from . import parcels
from .background import on_black
from .box import BrainBox, cut_out
from .cells import Classifier
from .contrast import labeller_name, likely_families
from .coverage import edge_mm2
from .labeller import Labelling, label
from .labels import remove_islands
from .lesions import take_out_lesions
from .pose import find_pose
from .report import NO_BRAIN, Assessment, examine

if TYPE_CHECKING:
    import onnx

Store = Callable[[int, Box, Floats], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
# Once a labeller agrees with its mirror image this well, those after it are not tried.
_OWN_CONTRAST = {"t1": 0.9, "t2": 0.82, "flair": 0.82}
# A less likely labeller must agree this much better to win, since a mass unsettles the right one.
_MARGIN = 0.04


class BrainPipeline:
    """Runs a config with `pipeline = "brain"`. Its labels say whether to divide the cortex."""

    def __init__(self, recipe: Recipe) -> None:
        if WEIGHTS not in recipe.files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        has_regions = max(recipe.all_names) > min(parcels.CORTEX.values())
        self.recipe, self._model = recipe, BrainModel(recipe.files[WEIGHTS], regions=has_regions)

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        head, wanted = PlacedField(scan.channels[0], scan.affine), self.recipe.probability_labels
        maps = Probabilities(scan.shape, wanted) if wanted else None
        labels, report = self._model(head, context, maps.store if maps else None)
        findings = report.findings() | ({"contrast": "CT"} if is_ct else {})
        return Labelled(labels, head.grid, maps, list(report.warnings()), findings)


class BrainModel:
    """Labels scans with one file of weights. Training scores its results through this too."""

    def __init__(self, weights: Path, *, regions: bool = False) -> None:
        self._graph = functools.cache(functools.partial(_graph, weights))
        self._locator = self._graph("locator")
        self._parceller = self._classifier("parceller", "dividing the cortex") if regions else None

    def __call__(
        self, scan: PlacedField, context: RunContext, store: Store | None = None
    ) -> tuple[NDArray[Any], Assessment]:
        """Return FreeSurfer's labels on the scan's grid, and how far they can be trusted."""
        memory, dtype = context.memory, np.uint16 if self._parceller else np.uint8
        context.monitor.step("segmenting", 0, 4)
        field, black = on_black(scan.field, context)
        pose = find_pose(self._locator, PlacedField(field, scan.affine), black, context)
        box = cut_out(pose.scan, black, pose.brain, context) if pose else None
        if pose is None or box is None:
            return memory.zeros(scan.grid.shape, dtype, "F"), NO_BRAIN

        families = likely_families(box.image, pose.brain.to_atlas @ box.grid.affine)
        found = self._label(box, families, context, probabilities=bool(store))
        remove_islands(found.best, found.runner_up)
        lesions = take_out_lesions(found.best, found.runner_up, found.lead, box.voxel_ml)
        grid = Grid(scan.grid.shape, pose.correction @ scan.affine)
        labels: NDArray[Any] = resample_labels(found.best, found.lead, box.grid.affine, grid)
        memory.hold(labels)
        report = examine(found, lesions, box, pose, edge_mm2(labels, grid))
        maps = found.probabilities()
        if self._parceller:
            regions = parcels.find_regions(self._parceller, found.best, box, context)
            labels = memory.hold(labels.astype(dtype))
            parcels.divide_cortex(labels, grid, regions)
            maps = parcels.divide_probabilities(maps, box, regions)
        if store:
            for number, values in maps:
                source = PlacedField(Stored(values), box.grid.affine)
                for slab in slabs(grid.box_around(box.grid)):
                    context.monitor.step("segmenting", 3, 4)
                    store(number, slab, source.sampled(grid[slab], number == 0))
        context.monitor.step("segmenting", 4, 4)
        return labels, report

    def _classifier(self, name: str, stage: str) -> Classifier:
        return Classifier(self._graph(name), self._graph(f"{name}-head"), stage)

    def _label(
        self, box: BrainBox, families: tuple[str, ...], context: RunContext, *, probabilities: bool
    ) -> Labelling:
        """Try labellers until one is clearly at home in the scan, and return the best so far."""

        def by(family: str) -> Labelling:
            labeller = self._classifier(labeller_name(family), "segmenting")
            return label(labeller, family, box, context, probabilities=probabilities)

        agreement: dict[str, float] = {}
        for family in families:
            found = by(family)
            agreement[family] = found.signs.agreement
            best = max(agreement, key=lambda name: agreement[name] - _MARGIN * families.index(name))
            done = agreement[best] > _OWN_CONTRAST[family] or family == families[-1]
            if done and family == best:
                return found
            del found  # two at once would take more memory than was counted
            if done:
                break
        return by(best)


def _graph(weights: Path, part: str) -> Path:
    def build() -> onnx.ModelProto:
        from .....models import brain

        return brain.build(part, weights)

    return cached_graph(f"brain-{part}", [weights], build)
