"""MediaPipe's face and person networks, from TFLite files to plain ONNX graphs."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..._common.errors import ModelError
from ..cache import cached_graph

if TYPE_CHECKING:
    import onnx

_DETECTOR = "face_detection_full_range_sparse.tflite"
_MESH = "face_landmark_with_attention.tflite"
_PERSON = "selfie_segmentation.tflite"
_MESH_POINTS = 468
_CONNECTIONS = "face_mesh_connections.txt"


def detector_graph(files: Mapping[str, Path]) -> Path:
    """Return the graph from `image` (1,3,192,192) in [-1, 1] to `boxes` and `logits`.

    Their shapes are (1,2304,16) and (1,2304,1).
    """
    return _graph("face-detector", files[_DETECTOR])


def mesh_graph(files: Mapping[str, Path]) -> Path:
    """Return the graph from `image` (1,3,192,192) in [0, 1] to `points` and a `presence` logit.

    The points are (478,3), in the image's pixels.
    """
    return _graph("face-mesh", files[_MESH])


def person_graph(files: Mapping[str, Path]) -> Path:
    """Return the graph from `image` (1,3,256,256) in [0, 1] to the probability `person`.

    That has the shape (1,1,256,256).
    """
    return _graph("person-outline", files[_PERSON])


def _graph(name: str, path: Path) -> Path:
    def build() -> onnx.ModelProto:
        from . import builders

        return builders.build(path, name)

    return cached_graph(name, [path], build)


def read_triangles(files: Mapping[str, Path]) -> NDArray[np.int32]:
    """Return the mesh's triangles as (n, 3) point numbers, with holes at eyes and mouth."""
    path = files[_CONNECTIONS]
    text = path.read_text(encoding="utf-8", errors="replace")
    found = re.search(r"FACEMESH_TESSELATION = frozenset\((\[[\d\s(),]+\])\)", text)
    try:
        edges = np.array(ast.literal_eval(found[1] if found else ""), np.int32).reshape(-1, 3, 2)
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError):
        edges = np.zeros((0, 3, 2), np.int32)
    if not np.array_equal(np.unique(edges[:, :, 0]), np.arange(_MESH_POINTS)):
        raise ModelError(f"{path}: holds no list of the face mesh's triangles")
    return np.ascontiguousarray(edges[:, :, 0])
