"""Reads a DICOM Segmentation into a label map, on the grid of its scan or on its own."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import InputError, UsageError
from ...geometry.affines import Grid, Matrix, moved, placed
from ...geometry.image import MAX_VOXELS
from ..itk import LPS
from ..scan import library

_OUR_NUMBER = re.compile(r"label (\d{1,5})\b")  # in a segment's description
_ON_GRID = 0.1  # of a voxel


@dataclass(frozen=True)
class SegFrames:
    """A SEG holds only the slices that show something, so it has no grid of its own."""

    path: Path
    frames: NDArray[Any]  # frame, row, column
    labels: list[int | None]  # of each frame; None where its pixels are segment numbers
    steps: Matrix  # from one column, row and slice to the next, in RAS millimetres
    corners: Matrix  # of each frame
    numbers: dict[int, int]  # the label of each segment
    names: dict[int, str]  # by label

    def on(self, grid: Grid) -> NDArray[np.uint16]:
        """Return the labels on a grid whose voxels are the frames' pixels."""
        to_grid, labels = np.linalg.inv(grid.affine), np.zeros(grid.shape, np.uint16, order="F")
        table = np.zeros(65536, np.uint16)
        table[list(self.numbers)] = list(self.numbers.values())
        for frame, label, corner in zip(self.frames, self.labels, self.corners, strict=True):
            rows, columns = np.nonzero(frame)
            at = moved(to_grid, corner + np.column_stack([columns, rows]) @ self.steps[:, :2].T)
            index = np.rint(at).astype(np.intp)
            if (np.abs(at - index) > _ON_GRID).any() or ((index < 0) | (index >= grid.shape)).any():
                raise InputError(f"{self.path}: its frames are not on the other file's grid")
            labels[tuple(index.T)] = table[frame[rows, columns]] if label is None else label
        in_plane = np.linalg.norm(to_grid[:3, :3] @ self.steps[:, :2], axis=0)
        if not np.allclose(in_plane, 1, atol=1e-2):
            raise InputError(f"{self.path}: its pixels have another size than the other file's")
        return labels


def grid_around(segs: list[SegFrames]) -> Grid:
    """Return the smallest grid that holds the frames of some SEGs of one scan."""
    affine = placed(segs[0].steps, segs[0].corners[0])
    firsts = [moved(np.linalg.inv(affine), seg.corners) for seg in segs]
    sizes = [(seg.frames.shape[2] - 1, seg.frames.shape[1] - 1, 0) for seg in segs]
    lasts = list(map(np.add, firsts, sizes))
    low, high = np.rint(np.vstack(firsts).min(0)), np.rint(np.vstack(lasts).max(0))
    if np.prod(high - low + 1) > MAX_VOXELS:
        raise InputError(f"{segs[0].path}: its frames lie too far apart to be of one scan")
    return Grid(tuple(int(n) for n in high - low + 1), affine @ placed(np.eye(3), low))


def read_seg(path: Path) -> SegFrames:
    """A segment has the number that voxwarp noted in its description, or else its own."""
    pydicom = library("pydicom", f"{path}: DICOM", UsageError)
    try:
        dataset = pydicom.dcmread(path, force=True)
        if dataset.get("Modality") == "SEG":
            return _frames(path, dataset)
    except Exception as error:  # pydicom raises many kinds
        raise InputError(f"{path}: can't be read as a DICOM SEG: {error}") from error
    raise InputError(f"{path}: is not a DICOM SEG")


def _frames(path: Path, dataset: Any) -> SegFrames:
    def group(frame: Any, name: str) -> Any:
        return (frame.get(name) or dataset.SharedFunctionalGroupsSequence[0][name])[0]

    numbers, names = {}, {}
    for segment in filter(lambda segment: segment.SegmentNumber, dataset.SegmentSequence):
        noted = _OUR_NUMBER.match(str(segment.get("SegmentDescription") or ""))
        numbers[segment.SegmentNumber] = label = int(noted[1] if noted else segment.SegmentNumber)
        names[label] = str(segment.get("SegmentLabel") or "")
    each = dataset.PerFrameFunctionalGroupsSequence
    frames = dataset.pixel_array.reshape(len(each), dataset.Rows, dataset.Columns)
    labels: list[int | None] = [None] * len(each)
    if dataset.SegmentationType != "LABELMAP":
        segments = (group(frame, "SegmentIdentificationSequence") for frame in each)
        labels = [numbers[segment.ReferencedSegmentNumber] for segment in segments]
    if dataset.SegmentationType == "FRACTIONAL":
        frames = frames > dataset.MaximumFractionalValue / 2
    places = [group(frame, "PlanePositionSequence").ImagePositionPatient for frame in each]
    corners = moved(LPS, np.array(places, float))
    measures = group(each[0], "PixelMeasuresSequence")
    directions = np.array(group(each[0], "PlaneOrientationSequence").ImageOrientationPatient, float)
    spacing = np.array(measures.PixelSpacing, float)[::-1, None]
    across, down = directions.reshape(2, 3) @ LPS[:3, :3] * spacing
    normal = np.cross(across, down) / np.linalg.norm(np.cross(across, down))
    depths = corners @ normal
    gaps = np.diff(np.unique(depths.round(3)))
    stated = abs(float(measures.get("SpacingBetweenSlices") or 0))
    gap = stated or (gaps.min() if len(gaps) else float(measures.get("SliceThickness") or 1))
    step = normal * gap
    if count := round(np.ptp(depths) / gap):  # A tilted gantry shifts each slice sideways.
        step = (corners[depths.argmax()] - corners[depths.argmin()]) / count
    steps = np.column_stack([across, down, step])
    return SegFrames(path, frames, labels, steps, corners, numbers, names)
