"""The `[segment]` table of a model config. See docs/own-models.md."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...._common.errors import ModelError
from ....configs import parse_table
from ....configs.schema import suggestion
from ..steps.geometry import check_sizes

MAX_LABEL = 65535

StepTables = tuple[dict[str, Any], ...]
Output = Literal["logits", "probabilities", "log-probabilities", "labels", "masks", "other"]


@dataclass(frozen=True)
class NetworkConfig:
    """A `[segment.network]` table, which names a network and says how its scores become labels."""

    file: str | tuple[str, ...]  # several are averaged
    builder: str | None = None  # None: the file is an ONNX model
    channels: int | tuple[str, ...] | None = None  # their number, or their names in order
    channels_last: bool | None = None  # None: as the graph shows
    window: tuple[int, int, int] | tuple[int, int] | None = None
    overlap: float = 0.5
    tiling: Literal["nnunet", "monai"] = "nnunet"
    blend: Literal["gaussian", "constant"] = "gaussian"
    pad: Literal["zeros", "edge"] = "zeros"  # around a scan that is smaller than the window
    mirror: tuple[Literal[0, 1, 2], ...] | None = None  # None: as an nnU-Net was trained
    swap: tuple[tuple[int, int], ...] = ()  # labels that trade places in a left-right mirror
    output: Output | None = None  # None: as the graph shows, or else logits
    rule: Literal["argmax", "threshold"] | None = None
    threshold: float | None = None
    classes: tuple[int, ...] | None = None  # the label of each output channel
    folds: tuple[int | str, ...] | None = None  # of an nnU-Net folder
    folder: str | None = None  # which of an nnU-Net data set's results, if it has several
    refine: StepTables = ()
    back: Literal["scores", "probabilities", "labels"] = "scores"  # what returns to the scan's grid
    clean: StepTables = ()  # steps on the labels while they are on the network's grid

    def __post_init__(self) -> None:
        check_sizes("window", self.window)
        if not 0 <= self.overlap <= 0.9:
            raise ValueError(f"overlap must be from 0 to 0.9, not {self.overlap}")
        if not self.files:
            raise ValueError("file must name at least one file")
        if self.has_plans and len(self.files) > 1:
            raise ValueError("an nnU-Net network is one folder")
        if self.mirror and len(set(self.mirror)) < len(self.mirror):
            raise ValueError(f"mirror names an axis twice: {list(self.mirror)}")
        if self.clean and self.back != "labels":
            raise ValueError('clean needs back = "labels"')
        if self.channel_count is not None and self.channel_count < 1:
            raise ValueError("channels must be 1 or more, or a list of their names")
        if self.classes is not None:
            _check_labels("classes", self.classes)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,) if isinstance(self.file, str) else self.file

    @property
    def channel_count(self) -> int | None:
        return len(self.channels) if isinstance(self.channels, tuple) else self.channels

    @property
    def gives_probabilities(self) -> bool:
        return self.output not in ("labels", "masks", "other") and self.back != "labels"

    @property
    def has_plans(self) -> bool:
        """Whether `file` is an nnU-Net folder, which brings its own steps, window and labels."""
        return self.builder == "nnunet"


@dataclass(frozen=True)
class SegmentConfig:
    network: NetworkConfig | tuple[NetworkConfig, ...] = ()  # of several, the later ones win
    pipeline: Literal["brain"] | None = None  # stands in for the steps before and the networks
    before: StepTables = ()
    before_ct: StepTables = ()  # come first, for a scan in Hounsfield units
    after: StepTables = ()
    labels: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    modality: Literal["ct", "mr", "any"] = "any"
    region: Literal["head", "body", "any"] = "any"
    plausible_ml: tuple[float, float] | None = None  # all labels together
    float32_on_cpu: bool = False  # also when `fp16` is asked for
    guide: str | None = None  # a quicker model with the same labels, to find chosen structures

    def __post_init__(self) -> None:
        if not self.networks and not self.pipeline:
            raise ValueError('the table [segment.network], with file = "NAME.onnx", is missing')
        _check_labels("labels", list(self.labels))
        names = [name.strip().casefold() for name in self.labels.values()]
        if twice := [name for name in names if not name or names.count(name) > 1]:
            raise ValueError(f"each label needs a name of its own, and {twice[0]!r} is not one")
        for colour in self.colours.values():
            if not re.fullmatch("#[0-9a-fA-F]{6}", colour):
                raise ValueError(f'a colour looks like "#ff8000", not {colour!r}')

    @property
    def networks(self) -> tuple[NetworkConfig, ...]:
        return self.network if isinstance(self.network, tuple) else (self.network,)


def parse_steps(tables: StepTables, kinds: Mapping[str, type], source: str, key: str) -> list[Any]:
    steps: list[Any] = []
    for index, table in enumerate(tables):
        keys, where = dict(table), f"segment.{key}[{index}]"
        name = keys.pop("step", None)
        if not isinstance(name, str) or name not in kinds:
            problem = "has no step" if name is None else f"has the unknown step {name!r}"
            raise ModelError(f"{source}: {where} {problem}; {suggestion(str(name), kinds)}")
        steps.append(parse_table(kinds[name], keys, source, where))
    return steps


def _check_labels(key: str, labels: Sequence[int]) -> None:
    for label in labels:
        if not 0 <= label <= MAX_LABEL:
            raise ValueError(f"{key} must be from 0 to {MAX_LABEL}, not {label}")
