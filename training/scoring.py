"""Runs a file of weights as the product does, and compares labels."""

import argparse
from pathlib import Path

import numpy as np

from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import PlacedField
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain import parcels
from voxwarp.runners.segment.pipelines.brain.pipeline import BrainModel
from voxwarp.runners.segment.pipelines.brain.report import Assessment

from .anatomy import Anatomy
from .references import Array, Volume
from .tissues import MIDLINE, PAIRED, STRUCTURES, T

CLASSES = 1 + STRUCTURES  # Results have no cavities or masses.
NAMES = [T(index).name.lower() for index in range(1, CLASSES)]
_SMALLEST = (T.HORN, T.ACCUMBENS, T.THIRD, T.FOURTH, T.AMYGDALA)
LARGER = [index - 1 for index in range(1, CLASSES) if index not in _SMALLEST]
"""The positions of the 12 larger structures among the 17."""

_NUMBERS = np.array([(0, 0), *PAIRED, *zip(MIDLINE, MIDLINE, strict=True)], np.uint8)
_CLASS = np.zeros(3000, np.uint8)
_CLASS[_NUMBERS.T] = np.arange(CLASSES)
_CLASS[1000:] = T.CORTEX
PARCELS = [first + int(region) for first in parcels.CORTEX.values() for region in parcels.REGIONS]


class Model:
    def __init__(self, weights: Path, *, regions: bool = False) -> None:
        self._model = BrainModel(weights, regions=regions)
        self._context = RunContext(Sessions("cpu", "fp32"))

    def __call__(self, scan: Volume) -> tuple[Array, Assessment]:
        return self._model(PlacedField(Stored(scan.data), scan.affine), self._context)


def read_arguments(program: str, description: str | None) -> argparse.Namespace:
    """Read from the command line which weights to score, and on what."""
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("weights", type=Path, help="a brain.npz")
    parser.add_argument("--maps", type=Path, help="folder of SynthSeg's label maps")
    parser.add_argument("--scans", type=Path, nargs="+", help="folders of real scans")
    args = parser.parse_args()
    if not (args.maps or args.scans):
        parser.error("give --maps, --scans or both")
    return args


def dice(a: Array, b: Array) -> float:
    return 2 * int((a & b).sum()) / max(int(a.sum() + b.sum()), 1)


def compare(labels: Array, truth: Array) -> tuple[Array, Array]:
    """Return the Dice and volume error of the 17 structures, each with its two sides together."""
    either = (labels > 0) | (truth > 0)
    ours, theirs = (_CLASS[x[either].astype(np.uint16)].astype(np.intp) for x in (labels, truth))
    table = np.bincount(ours * CLASSES + theirs, minlength=CLASSES**2).reshape(CLASSES, -1)
    found, true = table.sum(1)[1:], table.sum(0)[1:].clip(1)
    return 2 * table.diagonal()[1:] / (found + true), found / true - 1


def compare_regions(labels: Array, truth: Array) -> Array:
    """Return the Dice of each of the 68 regions of the cortex."""
    hits, ours, theirs = (
        np.bincount(x.ravel(), minlength=3000)[PARCELS]
        for x in (labels[labels == truth], labels, truth)
    )
    return 2 * hits / (ours + theirs).clip(1)


def truth_of(head: Anatomy) -> Array:
    return _NUMBERS[head.classes, head.right.astype(np.uint8)]
