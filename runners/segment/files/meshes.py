"""Writes each structure's surface as a closed STL mesh, in the patient's LPS millimetres."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry.affines import Matrix, moved, placed
from .itk import LPS

# 3D Slicer reads the coordinate system from here.
_HEADER = b"voxwarp surface, in millimetres. SPACE=LPS".ljust(80)
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])
_LEVEL = 0.499  # At exactly a half, voxels that share only an edge can leave a gap in the surface.


def write_meshes(
    folder: Path, labels: NDArray[Any], affine: Matrix, files: Mapping[int, str]
) -> None:
    """Write the labels of `files`, each of which must occur, under their file names."""
    from scipy import ndimage
    from skimage.measure import marching_cubes

    boxes = ndimage.find_objects(labels)
    for label, name in files.items():
        box = boxes[label - 1]
        points, faces, _, _ = marching_cubes(np.pad(labels[box] == label, 1), _LEVEL)
        to_patient = LPS @ affine @ placed(np.eye(3), [side.start - 1 for side in box])
        # Seen from outside, a triangle's corners go anticlockwise.
        corners = moved(to_patient, points)[faces[:, :: -1 if np.linalg.det(to_patient) > 0 else 1]]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        triangles = np.zeros(len(faces), _TRIANGLE)
        triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        triangles["corners"] = corners
        with (folder / name).open("wb") as file:
            file.writelines([_HEADER, len(faces).to_bytes(4, "little"), triangles.tobytes()])
