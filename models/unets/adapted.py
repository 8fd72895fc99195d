"""Gives a user's ONNX graph the form that segmentation runs: channels first, and scores out.

What a graph's ends hold is kept with the cache, so that a warm start imports no `onnx`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._common.cache import code_digest, remembered
from ..._common.errors import ModelError
from ..cache import cached_graph

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Ends:
    """The layout of a graph's input, and the layout and meaning of what it gives."""

    channels_last: bool = False
    tensor: str = ""  # the first output or, if `was_cut`, the scores before its ArgMax
    output_last: bool = False  # Its channels come last.
    missing_axes: int = 0  # It lacks the channels' axis, or the batch's too.
    outputs: int | None = None  # its channels, if the graph shows them
    kind: str = "unknown"  # or "probabilities", "log-probabilities", "labels" or "masks"
    scale: float = 1  # what stands for a probability of 1, such as 255
    competing: bool = False  # One channel wins at each voxel, as after a softmax.
    was_cut: bool = False


def graph_ends(path: Path, channels_last: bool | None) -> Ends:
    """Read a graph's ends. Its input's layout is told from the graph unless it is given."""

    def read() -> dict[str, Any]:
        from onnx.shape_inference import InferenceError

        from .graph_ends import read_ends

        try:
            return read_ends(path, channels_last)
        except InferenceError as error:
            raise ModelError(f"{path}: its shapes don't fit together: {error}") from None

    key = f"graph-ends-{channels_last}-{code_digest(Path(__file__).parent)}"
    return Ends(**remembered(key, path, read))


def adapted_graph(
    files: Sequence[Path], ends: Ends, rank: int, kind: str, numbers: Sequence[int]
) -> Path:
    """Return a graph that gives (1, channels, *sides) scores: the user's own, if it does already.

    `files` are the graph and its external weights. An output of the `kind` "labels" becomes a mask
    for each of `numbers`, and "log-probabilities" become probabilities.
    """
    converts = kind in ("labels", "masks", "log-probabilities") or ends.scale != 1
    if not (
        converts or ends.channels_last or ends.output_last or ends.missing_axes or ends.was_cut
    ):
        return files[0]
    options = (ends, rank, kind, tuple(numbers))
    return cached_graph("adapted", files, lambda: _adapt(files[0], *options), options=options)


def _adapt(path: Path, ends: Ends, rank: int, kind: str, numbers: Sequence[int]) -> onnx.ModelProto:
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(path, "protobuf")
    graph, opset = model.graph, max(o.version for o in model.opset_import if not o.domain)

    def add(operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node. An input that is no name becomes a constant."""
        names = [
            x if isinstance(x, str) else add("Constant", value=numpy_helper.from_array(np.array(x)))
            for x in inputs
        ]
        name = f"voxwarp_adapted_{len(graph.node)}"
        graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    to_first = [0, rank - 1, *range(1, rank - 1)]
    if ends.channels_last:
        stored = {tensor.name for tensor in graph.initializer}
        given = next(value for value in graph.input if value.name not in stored)
        name, order = "voxwarp_channels_first", [0, *range(2, rank), 1]
        graph.node.insert(0, helper.make_node("Transpose", [name], [given.name], perm=order))
        given.name, axes = name, given.type.tensor_type.shape.dim
        if axes:
            axes.insert(1, axes.pop())
    y = add("Cast", ends.tensor, to=onnx.TensorProto.FLOAT)
    if ends.output_last:
        y = add("Transpose", y, perm=to_first)
    if new := [0, 1][2 - ends.missing_axes :]:
        y = (
            add("Unsqueeze", y, np.array(new, np.int64))
            if opset >= 13
            else add("Unsqueeze", y, axes=new)
        )
    if kind == "labels":
        distance = add(
            "Abs", add("Sub", y, np.array(numbers, np.float32).reshape(-1, *[1] * (rank - 2)))
        )
        y = add("Cast", add("Less", distance, np.float32(0.5)), to=onnx.TensorProto.FLOAT)
    elif kind == "log-probabilities":
        y = add("Exp", y)
    elif ends.scale != 1:
        y = add("Div", y, np.float32(ends.scale))
    shape = [1, len(numbers) if kind == "labels" else ends.outputs, *[None] * (rank - 2)]
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, shape))
    return model
