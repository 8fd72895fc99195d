"""A network that is ready to run: its graphs, and what their outputs mean."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...._common.errors import ModelError
from ....configs.schema import suggestion
from ....models.unets import BUILDERS, built_graph
from ....ops.session import ManagedSession
from ..geometry.fields import Floats
from ..steps.protocol import AfterStep, BeforeStep, RefineStep
from .config import NetworkConfig

CHECKPOINTS = (".pt", ".pth", ".ts", ".ckpt", ".safetensors", ".h5", ".hdf5", ".keras", ".model")
NEEDS_EXPORT = (
    "is a checkpoint, which doesn't say how to run it; export the network to ONNX and describe "
    "it in a model.toml (see docs/own-models.md)"
)


@dataclass(frozen=True)
class LoadedNetwork:
    config: NetworkConfig
    source: str  # names it in errors
    graphs: tuple[Path, ...]  # their scores are averaged
    files: Mapping[str, Path]  # of weights, under the names that a record gives them
    channels: int
    classes: tuple[int, ...]
    outputs: int  # the graphs' output channels
    before: Sequence[BeforeStep] = ()
    refine: Sequence[RefineStep] = ()
    projection: Floats | None = None  # a last 1x1 convolution, put off until windows are blended
    names: dict[int, str] = field(default_factory=dict)
    modality: str = "any"
    slice_axis: int | None = None  # of a 2D network, whose window is 1 along it
    previous: LoadedNetwork | None = None  # in a cascade, the stage whose labels this one takes
    after: Sequence[AfterStep] = ()
    plans: Any = None  # of an nnU-Net: the JSON data that it was made from

    def graph_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return (1, channels, depth, height, width) without the slices' axis of a 2D network."""
        return tuple(size for axis, size in enumerate(shape, -2) if axis != self.slice_axis)

    @property
    def threshold(self) -> float | None:
        """The score above which a channel labels a voxel, or None if the highest score wins."""
        if (self.config.rule or ("argmax" if len(self.classes) > 1 else "threshold")) == "argmax":
            return None
        usual = 0.5 if self.config.output == "probabilities" else 0.0
        return usual if self.config.threshold is None else self.config.threshold

    @property
    def swapped(self) -> list[int] | None:
        """The order of the output channels after a left-right mirror, if labels trade places."""
        if not self.config.swap:
            return None
        other = dict(self.config.swap) | {right: left for left, right in self.config.swap}
        return [self.classes.index(other.get(label, label)) for label in self.classes]

    def is_unused(self, channel: int) -> bool:
        return self.threshold is not None and not self.classes[channel]

    def check_output(self, shape: Sequence[int], like: Sequence[int] | None) -> None:
        wanted = len(self.classes) if self.projection is None else self.projection.shape[1] - 1
        flat = self.slice_axis is not None
        if len(shape) != 5 - flat or tuple(shape[:2]) != (1, wanted):
            raise ModelError(
                f"{self.source}: the network gives {tuple(shape)}, and its labels call for "
                f"(1, {wanted}, {'' if flat else 'depth, '}height, width)"
            )
        if like is not None and tuple(shape[2:]) != tuple(like[2:]):
            raise ModelError(
                f"{self.source}: the network gives {tuple(shape[2:])} voxels for a window of "
                f"{tuple(like[2:])}; they must be the same"
            )


def graph_of(path: Path, builder: str | None, source: str) -> Path:
    """Return the ONNX file that a builder makes of a checkpoint, or `path` without a builder."""
    if builder is not None and builder not in BUILDERS:
        known = ["nnunet", *BUILDERS]
        raise ModelError(f"{source}: unknown builder; {suggestion(builder, known)}")
    if builder is None and path.suffix.lower() in CHECKPOINTS:
        raise ModelError(f"{path}: {NEEDS_EXPORT}")
    return path if builder is None else built_graph(builder, path)


def describe_graphs(
    config: NetworkConfig,
    source: str,
    files: Mapping[str, Path],
    labels: Sequence[int],
    open_graph: Callable[[Path], ManagedSession],
) -> LoadedNetwork:
    """Fill in what the config leaves out from the first graph's own input and output."""
    graphs = tuple(graph_of(files[name], config.builder, source) for name in config.files)
    session = open_graph(graphs[0])
    shapes = [spec.shape for spec in session.inputs]
    if len(shapes) != 1 or (shapes[0] is not None and len(shapes[0]) not in (4, 5)):
        raise ModelError(
            f"{graphs[0]}: must have one input of shape (1, channels, depth, height, width) or "
            "(1, channels, height, width), "
            f"not {', '.join(map(str, shapes)) or 'none'}"
        )
    batch, channels, *sides = (_known(n) for n in shapes[0] or [None] * 5)
    output = session.outputs[0].shape
    outputs = _known(output[1]) if output and len(output) > 3 else None
    if batch not in (None, 1):
        raise ModelError(f"{graphs[0]}: takes batches of {batch}; export it for a batch of 1")
    if channels and config.channels not in (None, channels):
        raise ModelError(f"{source}: says {config.channels} channels; the network takes {channels}")
    flat = len(sides) == 2
    if config.window and len(config.window) != len(sides):
        raise ModelError(
            f"{source}: window must be a list of {len(sides)}, as the network is {len(sides)}D"
        )
    if config.window and any(n not in (None, w) for n, w in zip(sides, config.window, strict=True)):
        raise ModelError(f"{source}: window is {config.window}; the network takes {tuple(sides)}")
    if config.builder is None and config.window is None and None not in sides:
        config = replace(config, window=tuple(sides))  # type: ignore[arg-type]
    if flat and config.window:
        config = replace(config, window=(config.window[0], config.window[1], 1))
    classes = config.classes or _classes(config, source, labels, outputs)
    if outputs not in (None, len(classes)):
        raise ModelError(f"{source}: has {len(classes)} classes; the network gives {outputs}")
    if missing := {label for pair in config.swap for label in pair} - set(classes):
        raise ModelError(f"{source}: swap names the label {min(missing)}, which no class has")
    count = channels or config.channels or 1
    return LoadedNetwork(
        config, source, graphs, files, count, classes, outputs or len(classes),
        slice_axis=2 if flat else None,
    )  # fmt: skip


def _known(size: int | str | None) -> int | None:
    return size if isinstance(size, int) and size > 0 else None


def _classes(
    config: NetworkConfig, source: str, labels: Sequence[int], outputs: int | None
) -> tuple[int, ...]:
    """Give the channels the labels in ascending order, after the background if they compete."""
    named = sorted(label for label in labels if label)
    if not named and not outputs:
        raise ModelError(f"{source}: needs [segment.labels]: the network does not say how many")
    background = (config.rule or ("threshold" if outputs == 1 else "argmax")) == "argmax"
    if outputs is None or len(named) + background == outputs:
        return (0,) * background + tuple(named)
    if named:
        raise ModelError(
            f"{source}: names {len(named)} labels, and the network gives {outputs} channels"
            + (", of which the first is the background" if background else "")
        )
    return tuple(range(not background, outputs + (not background)))
