"""Refuses scores whose shape or values contradict what the config takes them for."""

from __future__ import annotations

import numpy as np

from ...._common.errors import ModelError
from ....ops.arrays.placement import to_host
from ..geometry.fields import Floats
from ..recipes.network import LoadedNetwork

_ROUNDING = 0.01


class ValueCheck:
    """Checks a network's outputs, and their values too if its graph does not prove what they are.

    One value outside 0 to 1 shows that they are no probabilities. That they are no logits shows
    only when the whole scan has given no such value.
    """

    def __init__(self, network: LoadedNetwork, *, wants_probabilities: bool) -> None:
        self._network, self._kind = network, network.config.output or "logits"
        # The highest score wins whether scores are logits or probabilities.
        wants_probabilities |= network.config.back == "probabilities"
        matters = self._kind != "logits" or network.threshold == 0 or wants_probabilities
        self._is_watching = network.is_unproven and self._kind != "other" and matters
        self._looks_like_probabilities = False

    def see(self, output: Floats, sides: tuple[int, ...] | None) -> None:
        """Check one run's output, which must have the shape (1, channels, *sides)."""
        shape, count = tuple(output.shape), self._network.outputs
        axes = ("depth", "height", "width")[self._network.slice_axis is not None :]
        if len(shape) != 2 + len(axes) or shape[:2] != (1, count):
            self._refuse(f"gives {shape}, and its labels call for (1, {count}, {', '.join(axes)})")
        if sides and shape[2:] != sides:
            self._refuse(f"gives {shape[2:]} voxels for a window of {sides}; they must be the same")
        if not self._is_watching:
            return
        scores = to_host(output)[0]
        low, high = float(scores.min()), float(scores.max())
        within = not (low < -_ROUNDING or high > 1 + _ROUNDING)  # NaN is reported elsewhere
        if self._kind == "logits":
            sums = scores.sum(axis=0) if within and self._network.threshold is None else 1
            self._is_watching = low >= 0 and within and bool(np.allclose(sums, 1, atol=_ROUNDING))
            self._looks_like_probabilities |= high > 0
        elif self._kind == "labels" and not scores.any(axis=0).all():
            self._refuse("gives a label that [segment.labels] does not name")
        elif not within:
            span = f"values from {low:.3g} to {high:.3g}"
            self._refuse(f'gives {span}, which contradict output = "{self._kind}"')

    def finish(self) -> None:
        if self._is_watching and self._looks_like_probabilities:
            self._refuse(
                "gives only values from 0 to 1, which can't be logits; "
                'set output = "probabilities" in [segment.network]'
            )

    def _refuse(self, problem: str) -> None:
        raise ModelError(f"{self._network.source}: the network {problem}")
