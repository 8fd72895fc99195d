"""Runs the brain model on one scan."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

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
from .box import cut_out
from .cells import Classifier
from .coverage import edge_mm2
from .labeller import label
from .labels import remove_islands
from .lesions import take_out_lesions
from .pose import find_pose
from .report import NO_BRAIN, Assessment, examine

if TYPE_CHECKING:
    import onnx

Store = Callable[[int, Box, Floats], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
_NEAR_CELLS = 9  # the side of the cube around each cell of the locator's brain that is labelled


class BrainPipeline:
    """Runs a config with `pipeline = "brain"`. Its labels say whether to divide the cortex."""

    def __init__(self, recipe: Recipe) -> None:
        if WEIGHTS not in recipe.files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        with_regions = max(recipe.all_names) > min(parcels.CORTEX.values())
        self.recipe, self._model = recipe, BrainModel(recipe.files[WEIGHTS], regions=with_regions)

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        head, wanted = PlacedField(scan.channels[0], scan.affine), self.recipe.probability_labels
        maps = Probabilities(scan.shape, wanted) if wanted else None
        labels, report = self._model(head, context, maps.store if maps else None)
        findings = report.findings() | ({"contrast": "CT"} if is_ct else {})
        return Labelled(labels, head.grid, maps, list(report.warnings()), findings)


class BrainModel:
    """Labels scans with one file of weights. Training scores its results through this too."""

    def __init__(self, weights: Path, *, regions: bool = False) -> None:
        def classifier(name: str) -> Classifier:
            return Classifier(_graph(weights, name), _graph(weights, f"{name}-head"))

        self._locator, self._labeller = _graph(weights, "locator"), classifier("labeller")
        self._parceller = classifier("parceller") if regions else None

    def __call__(
        self, scan: PlacedField, context: RunContext, store: Store | None = None
    ) -> tuple[NDArray[Any], Assessment]:
        """Return FreeSurfer's labels on the scan's grid, and how far they can be trusted."""
        memory, dtype = context.memory, np.uint16 if self._parceller else np.uint8
        context.monitor.step("segmenting", 0, 4)
        field, black = on_black(scan.field, context)
        pose = find_pose(self._locator, PlacedField(field, scan.affine), black, context)
        box = pose and cut_out(pose.scan, black, pose.brain, context)
        if pose is None or box is None:
            return memory.zeros(scan.grid.shape, dtype, "F"), NO_BRAIN

        near = ndimage.maximum_filter(box.inside, _NEAR_CELLS)
        found = label(
            self._labeller, box.image, near, box.cell_to_atlas, context, probabilities=bool(store)
        )
        remove_islands(found.best, found.runner_up)
        lesions = take_out_lesions(found.best, found.runner_up, box.voxel_ml)
        regions = None
        if self._parceller:
            regions = parcels.find_regions(self._parceller, found.best, box.cell_to_atlas, context)

        grid = Grid(scan.grid.shape, pose.correction @ scan.affine)
        labels = memory.hold(resample_labels(found.best, found.lead, box.grid.affine, grid))
        report = examine(found, lesions, box, pose, edge_mm2(labels, grid))
        if regions is not None:
            labels = memory.hold(labels.astype(dtype))
            parcels.divide_cortex(labels, grid, regions, box.grid.affine)
        if store:
            maps = found.probabilities()
            for number, values in (
                maps if regions is None else parcels.divide_probabilities(maps, regions)
            ):
                source = PlacedField(Stored(values), box.grid.affine)
                for slab in slabs(grid.box_around(box.grid)):
                    context.monitor.step("segmenting", 3, 4)
                    store(number, slab, source.sampled(grid[slab], number == 0))
        context.monitor.step("segmenting", 4, 4)
        return labels, report


def _graph(weights: Path, part: str) -> Path:
    def build() -> onnx.ModelProto:
        from .....models import brain

        return brain.build(part, weights)

    return cached_graph(f"brain-{part}", [weights], build)
