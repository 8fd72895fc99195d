"""The interface of a pipeline, and the work that comes after any of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import naming
from ..files import Scan
from ..geometry.affines import Grid
from ..geometry.fields import CHUNK_VOXELS
from ..inference.context import RunContext
from ..inference.probabilities import Probabilities
from ..recipes import Recipe


@dataclass(frozen=True)
class Labelled:
    """The labels that a pipeline made, and what it found out about the scan."""

    labels: NDArray[Any]  # uint8 or uint16, in Fortran order
    grid: Grid  # theirs: the scan's, unless the model's own was asked for
    probabilities: Probabilities | None = None
    warnings: Sequence[str] = ()
    findings: Mapping[str, Any] = field(default_factory=dict)  # the record's FINDINGS


class Pipeline(Protocol):
    """Runs a recipe. It is made once, and labels one scan at a time."""

    @property
    def recipe(self) -> Recipe: ...

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        """Give the scan all of the model's labels, allocating through `context.memory`."""


def run_pipeline(pipeline: Pipeline, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
    """Label the scan, apply the recipe's last steps, and keep the labels that were asked for."""
    context.monitor.step("preparing", 0, None)
    recipe, width = pipeline.recipe, np.min_scalar_type(max(pipeline.recipe.all_names)).itemsize
    # The last steps and the writers, which may copy the labels, come after the networks.
    last = max([2 * width, *(step.bytes_per_voxel for step in recipe.after)])
    if recipe.options.grid == "input":
        context.memory.require(math.prod(scan.shape) * (width + last), network=0)
    with naming(scan.name):
        result = pipeline.label(scan, context, is_ct=is_ct)
    labels = result.labels
    context.memory.require(labels.size * last, network=0)
    if context.memory.limit:
        context.sessions.release()
    for step in recipe.after:
        step.apply(labels)
    if recipe.options.labels:
        table = np.zeros(np.iinfo(labels.dtype).max + 1, labels.dtype)
        table[list(recipe.names)] = list(recipe.names)
        flat = labels.ravel(order="F")
        for start in range(0, len(flat), CHUNK_VOXELS):
            flat[start : start + CHUNK_VOXELS] = table[flat[start : start + CHUNK_VOXELS]]
    return result
