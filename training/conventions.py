"""Moves the borders that are a matter of convention from the label maps' to FreeSurfer's.

Only the labels move. A scan is still painted from the map as it is.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .tissues import T

Classes = NDArray[np.uint8]


@dataclass(frozen=True)
class Move:
    """How a structure differs in FreeSurfer, on its borders with `neighbours` alone."""

    kind: T
    neighbours: tuple[T, ...]
    gain: float = 0  # as a share of its volume
    shift_mm: tuple[float, float, float] = (0, 0, 0)  # outwards, forwards and up


MOVES = (
    Move(T.CORTEX, (T.WHITE,), -0.03),
    Move(T.CEREBELLAR_WHITE, (T.CEREBELLAR_CORTEX,), 0.05),
    Move(T.HORN, (T.HIPPOCAMPUS,), -0.1),
    Move(T.THIRD, (T.THALAMUS, T.DIENCEPHALON, T.AIR), 0.1, (0, 0, 0.3)),
    Move(T.THALAMUS, (T.WHITE, T.AIR), 0, (0, -0.5, -0.5)),
    Move(T.DIENCEPHALON, (T.WHITE,), -0.05, (-1, 0, -0.5)),
    Move(T.PALLIDUM, (T.WHITE,), 0.11, (0.5, -0.5, 0.5)),
    Move(T.CAUDATE, (T.WHITE, T.VENTRICLE), -0.08),
    Move(T.PUTAMEN, (T.WHITE,), -0.03),
    Move(T.STEM, (T.AIR, T.CEREBELLAR_WHITE), -0.03),
    Move(T.ACCUMBENS, (T.CAUDATE,), 0.03),
    Move(T.ACCUMBENS, (T.WHITE, T.CORTEX), -0.2),
    Move(T.HIPPOCAMPUS, (T.AIR, T.THALAMUS, T.DIENCEPHALON), -0.07),
    Move(T.AMYGDALA, (T.AIR, T.WHITE, T.CORTEX), -0.1),
    Move(T.AMYGDALA, (T.HIPPOCAMPUS,), 0.04),
)
STEM_END_MM = -65  # level with the lowest cerebellum; the maps follow the stem up to 10 mm further

LEANS: dict[str, dict[T, float]] = {
    "t1": {T.HORN: 0.5, T.CAUDATE: -0.5, T.HIPPOCAMPUS: -0.25, T.DIENCEPHALON: 1, T.FOURTH: -1},
    "t2": {},
    "flair": {
        T.AIR: -0.5, T.CEREBELLAR_WHITE: 0.5, T.THALAMUS: -0.5, T.CAUDATE: 1, T.PALLIDUM: -0.5,
        T.HIPPOCAMPUS: 0.5,
    },
}  # fmt: skip
"""Each labeller's logits learn to lie this far from the painted scans' true odds.

That brings its labels of real scans nearer to their references, which for a FLAIR are the T1's.
"""


def redraw(classes: Classes, to_atlas: NDArray[np.float64]) -> Classes:
    """`classes` are on a 1 mm grid, and `to_atlas` takes its indices to the atlas."""
    classes = classes.copy()
    for move in MOVES:
        _apply(move, classes, to_atlas)
    stem = np.argwhere(classes == T.STEM)
    classes[tuple(stem[stem @ to_atlas[2, :3] + to_atlas[2, 3] < STEM_END_MM].T)] = T.AIR
    return classes


def _apply(move: Move, classes: Classes, to_atlas: NDArray[np.float64]) -> None:
    """Gives the structure those voxels at its borders that its moved self covers most."""
    voxels = np.argwhere(classes == move.kind)
    corner = np.maximum(voxels.min(0) - 5, 0)
    part = classes[tuple(map(slice, corner, voxels.max(0) + 6))]
    own = part == move.kind
    reach, nearest = ndimage.distance_transform_edt(
        ~np.isin(part, move.neighbours), return_indices=True
    )
    open_ = np.argwhere((reach == 0) | (own & (reach < 2.5)))
    shifts = np.tile(np.array(move.shift_mm, float), (len(open_), 1))
    shifts[:, 0] *= np.sign((open_ + corner) @ to_atlas[0, :3] + to_atlas[0, 3])
    origins = open_ - shifts @ np.linalg.inv(to_atlas[:3, :3]).T
    # Only these neighbours count against a voxel, so that its other borders stay where they are.
    inside, outside = (
        ndimage.map_coordinates(ndimage.gaussian_filter(mask * 1.0, 0.8), origins.T, order=1)
        for mask in (own, reach == 0)
    )
    cover = inside / (inside + outside + 0.05)
    count = int(own[tuple(open_.T)].sum() + move.gain * own.sum())
    part[tuple(open_.T)] = part[tuple(nearest[:, *open_.T])]
    part[tuple(open_[np.argsort(-cover, kind="stable")[:count]].T)] = move.kind
