"""The `[segment]` table of a model config. See docs/own-models.md."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from ....configs.schema import Must, between
from ..steps import After, Before, Refine
from ..steps.geometry import Side

MAX_LABEL = 65535

Label = Annotated[int, between(0, MAX_LABEL)]
Colour = Annotated[str, Must('look like "#ff8000"', re.compile("#[0-9a-fA-F]{6}").fullmatch)]
Files = Annotated[tuple[str, ...], Must("name at least one file", len)]
Output = Literal["logits", "probabilities", "log-probabilities", "labels", "masks", "other"]


@dataclass(frozen=True)
class NetworkConfig:
    """A `[segment.network]` table, which names a network and says how its scores become labels."""

    file: str | Files  # several are averaged
    builder: str | None = None  # None: the file is an ONNX model
    channels: int | tuple[str, ...] | None = None  # their number, or their names in order
    channels_last: bool | None = None  # None: as the graph shows
    window: tuple[Side, Side, Side] | tuple[Side, Side] | None = None
    overlap: Annotated[float, between(0, 0.9)] = 0.5
    tiling: Literal["nnunet", "monai"] = "nnunet"
    blend: Literal["gaussian", "constant"] = "gaussian"
    pad: Literal["zeros", "edge"] = "zeros"  # around a scan that is smaller than the window
    mirror: tuple[Literal[0, 1, 2], ...] | None = None  # None: as an nnU-Net was trained
    swap: tuple[tuple[int, int], ...] = ()  # labels that trade places in a left-right mirror
    output: Output | None = None  # None: as the graph shows, or else logits
    rule: Literal["argmax", "threshold"] | None = None
    threshold: float | None = None
    classes: tuple[Label, ...] | None = None  # the label of each output channel
    folds: tuple[int | str, ...] | None = None  # of an nnU-Net folder
    folder: str | None = None  # which of an nnU-Net data set's results, if it has several
    refine: tuple[Refine, ...] = ()
    back: Literal["scores", "probabilities", "labels"] = "scores"  # what returns to the scan's grid
    clean: tuple[After, ...] = ()  # steps on the labels while they are on the network's grid

    def __post_init__(self) -> None:
        if self.has_plans and len(self.files) > 1:
            raise ValueError("an nnU-Net network is one folder")
        if self.mirror and len(set(self.mirror)) < len(self.mirror):
            raise ValueError(f"mirror names an axis twice: {list(self.mirror)}")
        if self.clean and self.back != "labels":
            raise ValueError('clean needs back = "labels"')
        if self.channel_count is not None and self.channel_count < 1:
            raise ValueError("channels must be 1 or more, or a list of their names")

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,) if isinstance(self.file, str) else self.file

    @property
    def channel_count(self) -> int | None:
        return len(self.channels) if isinstance(self.channels, tuple) else self.channels

    @property
    def has_plans(self) -> bool:
        """Whether `file` is an nnU-Net folder, which brings its own steps, window and labels."""
        return self.builder == "nnunet"


@dataclass(frozen=True)
class SegmentConfig:
    network: NetworkConfig | tuple[NetworkConfig, ...] = ()  # of several, the later ones win
    pipeline: Literal["brain"] | None = None  # stands in for the steps before and the networks
    before: tuple[Before, ...] = ()
    before_ct: tuple[Before, ...] = ()  # come first, for a scan in Hounsfield units
    after: tuple[After, ...] = ()
    labels: dict[Label, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)
    modality: Literal["ct", "mr", "any"] = "any"
    region: Literal["head", "body", "any"] = "any"
    plausible_ml: tuple[float, float] | None = None  # all labels together
    float32_on_cpu: bool = False  # also when `fp16` is asked for
    guide: str | None = None  # a quicker model with the same labels, to find chosen structures

    def __post_init__(self) -> None:
        if not self.networks and not self.pipeline:
            raise ValueError('the table [segment.network], with file = "NAME.onnx", is missing')
        names = [name.strip().casefold() for name in self.labels.values()]
        if twice := [name for name in names if not name or names.count(name) > 1]:
            raise ValueError(f"each label needs a name of its own, and {twice[0]!r} is not one")

    @property
    def networks(self) -> tuple[NetworkConfig, ...]:
        return self.network if isinstance(self.network, tuple) else (self.network,)
