"""The three networks as ONNX models."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ..._common.errors import ModelError
from ..graph import GraphBuilder
from .tflite_file import read_network
from .translate import Translation, ints

_MESH_POINTS = 468
_LID_POINTS = 16


def build(path: Path, name: str) -> onnx.ModelProto:
    """Build the network `name`: "face-detector", "face-mesh" or "person-outline"."""
    try:
        done = Translation(read_network(path), GraphBuilder(name))
        _OUTPUTS[name](done)
        return done.graph.model()
    # The schema's classes check nothing, so a damaged file fails in any way at all.
    except Exception as error:
        reason = str(error).strip().split("\n")[0][:120] or type(error).__name__
        raise ModelError(
            f"{path}: can't be read as MediaPipe's {name} network: {reason}"
        ) from error


def _detector_outputs(done: Translation) -> None:
    for theirs, ours in (("Identity", "boxes"), ("Identity_1", "logits")):
        done.graph.output(done.value(done.network.outputs[theirs]), ours)


def _person_outputs(done: Translation) -> None:
    done.graph.output(done.value(done.network.outputs["activation_10"]), "person")


def _mesh_outputs(done: Translation) -> None:
    """Merge the refined lips, eyes and irises with the mesh into one list of points."""
    refined = [f"output_{part}" for part in ("lips", "left_eye", "right_eye")]
    irises = ["output_left_iris", "output_right_iris"]
    network, write = done.network, done.graph.op

    def rows(name: str, width: int) -> str:
        return write("Reshape", done.value(network.outputs[name]), ints(-1, width))

    subsets = [
        operator.options["subset_idxs"]
        for operator in network.operators
        if operator.kind == "Landmarks2TransformMatrix"
    ]
    mesh = rows("output_mesh_identity", 3)
    coarse = write("Slice", mesh, ints(0), ints(2), ints(1))
    candidates = write("Concat", coarse, *(rows(name, 2) for name in refined + irises), axis=0)
    replaced = np.concatenate([*subsets, _MESH_POINTS + np.arange(10)])
    choice = np.arange(_MESH_POINTS + 10)
    choice[replaced] = _MESH_POINTS + np.arange(len(replaced))

    depth = write("Slice", mesh, ints(2), ints(3), ints(1))
    lids = np.repeat([subset[:_LID_POINTS] for subset in subsets[1:]], 5, axis=0)
    iris_depth = write("ReduceMean", write("Gather", depth, lids), ints(1), keepdims=0)
    depths = write("Concat", depth, iris_depth, axis=0)
    points = write("Concat", write("Gather", candidates, choice), depths, axis=1)
    done.graph.output(points, "points")
    presence = write("Reshape", done.value(network.outputs["conv_faceflag"]), ints(1))
    done.graph.output(presence, "presence")


_OUTPUTS = {
    "face-detector": _detector_outputs,
    "face-mesh": _mesh_outputs,
    "person-outline": _person_outputs,
}
