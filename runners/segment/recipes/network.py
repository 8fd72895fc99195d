"""A network that is ready to run: its graphs, and what their outputs mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..geometry.fields import Floats
from ..steps import After, Before
from .config import NetworkConfig


@dataclass(frozen=True)
class LoadedNetwork:
    config: NetworkConfig
    source: str  # names it in errors
    graphs: tuple[Path, ...]  # their scores are averaged
    files: Mapping[str, Path]  # of weights, under the names that a record gives them
    channels: int
    classes: tuple[int, ...]
    before: Sequence[Before] = ()
    projection: Floats | None = None  # a last 1x1 convolution, put off until windows are blended
    names: dict[int, str] = field(default_factory=dict)
    modality: str = "any"
    slice_axis: int | None = None  # of a 2D network, whose window is 1 along it
    previous: LoadedNetwork | None = None  # in a cascade, the stage whose labels this one takes
    after: Sequence[After] = ()
    channel_names: tuple[str, ...] = ()
    is_unproven: bool = False  # Only the values can show whether `config.output` is right.
    plans: Any = None  # of an nnU-Net: the JSON data that it was made from

    def graph_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return (1, channels, depth, height, width) without the slices' axis of a 2D network."""
        return tuple(size for axis, size in enumerate(shape, -2) if axis != self.slice_axis)

    @property
    def outputs(self) -> int:
        """The number of channels that the graphs give."""
        return len(self.classes) if self.projection is None else self.projection.shape[1] - 1

    @property
    def has_windows(self) -> bool:
        return self.config.window is not None or self.slice_axis is not None

    @property
    def gives_logits(self) -> bool:
        return self.config.output in (None, "logits")

    @property
    def threshold(self) -> float | None:
        """The score above which a channel labels a voxel, or None if the highest score wins."""
        if (self.config.rule or ("argmax" if len(self.classes) > 1 else "threshold")) == "argmax":
            return None
        is_logit = self.gives_logits and self.config.back != "probabilities"
        usual = 0.0 if is_logit or self.config.output == "other" else 0.5
        return usual if self.config.threshold is None else self.config.threshold

    @property
    def swapped(self) -> list[int] | None:
        """The order of the output channels after a left-right mirror, if labels trade places."""
        if not self.config.swap:
            return None
        other = dict(self.config.swap) | {right: left for left, right in self.config.swap}
        return [self.classes.index(other.get(label, label)) for label in self.classes]
