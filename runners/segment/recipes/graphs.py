"""Loads a network from ONNX graphs, and reads from them what its config leaves out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...._common.errors import ModelError, Unsuitable
from ....configs.schema import suggestion
from ....models.unets import BUILDERS, built_graph
from ....models.unets.adapted import Ends, adapted_graph, graph_ends
from ....ops.session import ManagedSession
from .config import NetworkConfig
from .network import LoadedNetwork

CHECKPOINTS = (".pt", ".pth", ".ts", ".ckpt", ".safetensors", ".h5", ".hdf5", ".keras", ".model")
NEEDS_EXPORT = (
    "is a checkpoint, which doesn't say how to run it; export the network to ONNX and describe "
    "it in a model.toml (see docs/own-models.md)"
)
# What a config may call each kind of output that the graph shows. "other" is always allowed.
_ALSO_CALLED = {"log-probabilities": "logits", "masks": "probabilities labels", "labels": "masks"}

OpenGraph = Callable[[Path], ManagedSession]


def graph_of(path: Path, builder: str | None) -> Path:
    """Return the ONNX file that a builder makes of a checkpoint, or `path` without a builder."""
    if builder is not None and builder not in BUILDERS:
        raise Unsuitable(f"unknown builder; {suggestion(builder, ['nnunet', *BUILDERS])}")
    if builder is None and path.suffix.lower() in CHECKPOINTS:
        raise ModelError(f"{path}: {NEEDS_EXPORT}")
    return path if builder is None else built_graph(builder, path)


def with_external_files(name: str, graph: Path, open_graph: OpenGraph) -> dict[str, Path]:
    """Return an ONNX file and those that hold its weights, under the names that a record gives."""
    others = open_graph(graph).external_files
    folder = PurePosixPath(name).parent
    return {name: graph} | {(folder / file).as_posix(): graph.parent / file for file in others}


def load_graphs(
    config: NetworkConfig,
    source: str,
    files: Mapping[str, Path],
    labels: Sequence[int],
    open_graph: OpenGraph,
) -> LoadedNetwork:
    """Load the network of a config whose file is not an nnU-Net folder."""
    graphs = [graph_of(files[name], config.builder) for name in config.files]
    ranks = {_input_rank(graph, open_graph) for graph in graphs}
    ends, named = Ends(), sorted(label for label in labels if label)
    if config.builder is None:
        ends, *others = (graph_ends(graph, config.channels_last) for graph in graphs)
        if len(ranks) > 1 or any(other.kind != ends.kind for other in others):
            raise Unsuitable("its files give different kinds of output")
        config, convert = _with_output(config, ends, named)
        numbers = range(len(config.classes)) if config.classes else (0, *named)
        for index, (name, own) in enumerate(zip(config.files, (ends, *others), strict=True)):
            parts = with_external_files(name, graphs[index], open_graph)
            own = replace(own, scale=1) if config.output == "other" else own
            graphs[index] = adapted_graph([*parts.values()], own, max(ranks), convert, numbers)
            files = {**files, **parts}
    session = open_graph(graphs[0])
    batch, channels, *sides = map(_known, session.inputs[0].shape or [None] * 5)
    output = session.outputs[0].shape
    outputs = _known(output[1]) if output and len(output) > 3 else None
    if batch not in (None, 1):
        raise Unsuitable(f"{config.files[0]} takes batches of {batch}; export it for a batch of 1")
    if channels and config.channel_count not in (None, channels):
        raise Unsuitable(f"says {config.channel_count} channels; the network takes {channels}")
    classes = config.classes or _classes(config, named, outputs)
    if outputs not in (None, len(classes)):
        raise Unsuitable(f"has {len(classes)} classes; the network gives {outputs}")
    if missing := {label for pair in config.swap for label in pair} - set(classes):
        raise Unsuitable(f"swap names the label {min(missing)}, which no class has")
    return LoadedNetwork(
        _with_window(config, sides),
        source,
        tuple(graphs),
        files,
        channels=channels or config.channel_count or 1,
        classes=classes,
        slice_axis=2 if len(sides) == 2 else None,
        channel_names=config.channels if isinstance(config.channels, tuple) else (),
        is_unproven=not config.builder and (ends.kind == "unknown" or config.output == "labels"),
    )


def _input_rank(graph: Path, open_graph: OpenGraph) -> int:
    shapes = [spec.shape for spec in open_graph(graph).inputs]
    if len(shapes) != 1 or (shapes[0] is not None and len(shapes[0]) not in (4, 5)):
        raise ModelError(
            f"{graph}: must have one input of shape (1, channels, depth, height, width) or "
            f"(1, channels, height, width), or with the channels last, not "
            f"{', '.join(map(str, shapes)) or 'none'}"
        )
    return 5 if shapes[0] is None else len(shapes[0])


def _with_output(
    config: NetworkConfig, ends: Ends, named: Sequence[int]
) -> tuple[NetworkConfig, str]:
    """Settle the config's `output` and `rule`, and name the kind that the graph must convert."""
    stated, shown = config.output, ends.kind
    if stated == "other" or (ends.scale != 1 and (config.threshold or 0) >= 1):
        return replace(config, output="other"), ""
    if stated and shown not in ("unknown", stated) and stated not in _ALSO_CALLED.get(shown, ""):
        raise Unsuitable(
            f'says output = "{stated}", but the graph\'s last operators give {shown}; '
            "leave output out"
        )
    kind = shown if shown != "unknown" and stated != "masks" else stated or "logits"
    if kind == "labels" and config.threshold is not None:  # such as distances in whole numbers
        return replace(config, output="other"), ""
    if kind == "labels":
        if not named and not config.classes:
            raise Unsuitable("needs [segment.labels]: the network does not say how many")
        if ends.outputs in (None, 1):
            return replace(config, output="labels", rule="argmax"), kind
        kind = "masks"  # Several channels of whole numbers are one mask each.
    if kind == "logits":
        return config, ""
    # Independent channels have a label each, unless the config leaves one over for the background.
    spare = 0 in config.classes if config.classes else ends.outputs == len(named) + 1 and named
    # A config that states "probabilities" and no rule has the highest win, if its labels allow it.
    spare = spare or (stated == "probabilities" and (config.classes or not named))
    compete = ends.outputs != 1 and (ends.competing or spare)
    rule = config.rule or (None if ends.outputs is None else "argmax" if compete else "threshold")
    if kind == "log-probabilities" and (rule == "argmax" or (rule is None and ends.competing)):
        return replace(config, output="logits", rule="argmax"), ""  # Their softmax is their Exp.
    threshold = 0.5 if config.threshold is None else config.threshold
    if kind == "log-probabilities" and threshold < 0:
        config = replace(config, threshold=(threshold := math.exp(threshold)))
    if kind != "masks" and not stated and not 0 < threshold < 1:
        raise Unsuitable("threshold must be between 0 and 1, since the graph gives probabilities")
    return replace(config, output="masks" if kind == "masks" else "probabilities", rule=rule), kind


def _with_window(config: NetworkConfig, sides: Sequence[int | None]) -> NetworkConfig:
    window = config.window
    if window and len(window) != len(sides):
        raise Unsuitable(f"window must be a list of {len(sides)}, as the network is {len(sides)}D")
    if window and any(n not in (None, w) for n, w in zip(sides, window, strict=True)):
        raise Unsuitable(f"window is {window}; the network takes {tuple(sides)}")
    if config.builder is None and window is None and None not in sides:
        window = tuple(sides)  # type: ignore[assignment]
    return replace(config, window=window and (*window, 1)[:3])  # type: ignore[arg-type]


def _known(size: int | str | None) -> int | None:
    return size if isinstance(size, int) and size > 0 else None


def _classes(config: NetworkConfig, named: Sequence[int], outputs: int | None) -> tuple[int, ...]:
    """Give the channels the labels in ascending order, after the background if they compete."""
    if not named and not outputs:
        raise Unsuitable("needs [segment.labels]: the network does not say how many")
    background = (config.rule or ("threshold" if outputs == 1 else "argmax")) == "argmax"
    if outputs is None or len(named) + background == outputs:
        return (0,) * background + tuple(named)
    if named:
        raise Unsuitable(
            f"names {len(named)} labels, and the network gives {outputs} channels"
            + (", of which the first is the background" if background else "")
        )
    return tuple(range(not background, outputs + (not background)))
