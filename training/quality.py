"""Fits the quality score on synthetic scans of the held-out maps, and checks it on real ones.

Most scans are spoiled first, so that the true Dice runs from good to useless.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage, stats

from voxwarp.runners.segment.pipelines.brain.quality import Signs

from . import references
from .anatomy import prepare
from .contrast import FAMILIES
from .data import HELD_OUT, read_map
from .fields import smooth_field
from .references import Array, Volume
from .scoring import Model, compare, read_arguments, truth_of
from .synthesis import draw_scan

FAULTS = ("none", "noise", "blur", "slices", "ghosts", "bias")


def spoiled(scan: Array, brain: Array, fault: str, rng: Generator) -> Array:
    """A 1 mm scan with a fault of random strength, up to one that ruins it."""
    strength, axis = rng.uniform(0.15, 1), int(rng.integers(3))
    if fault == "noise":
        noise = rng.standard_normal((2, *scan.shape), np.float32)
        noise *= 0.5 * strength * np.median(scan[brain])
        return np.hypot(scan + noise[0], noise[1])
    if fault == "blur":
        return ndimage.gaussian_filter(scan, 3.5 * strength)
    if fault == "slices":
        mm = 2 + round(12 * strength)
        centres = np.minimum(np.arange(scan.shape[axis]) // mm * mm + mm // 2, scan.shape[axis] - 1)
        return ndimage.uniform_filter1d(scan, mm, axis).take(centres, axis)
    if fault == "ghosts":
        return scan + 0.6 * strength * np.roll(scan, rng.integers(4, 30), axis)
    if fault == "bias":
        field = smooth_field(max(scan.shape), 5, rng).numpy()[tuple(map(slice, scan.shape))]
        return scan * np.exp(0.8 * strength * field)
    return scan


def synthetic(maps: Path) -> Iterator[tuple[str, Volume, Array]]:
    rng = np.random.default_rng(0)
    heads = [prepare(read_map(maps, number)) for number in HELD_OUT]
    for index, (family, fault) in enumerate(itertools.product(FAMILIES, FAULTS)):
        head = heads[(index + index // len(FAULTS)) % len(heads)]
        scan, truth = draw_scan(head, family, (1, 1, 1), rng).numpy(), truth_of(head)
        yield f"{family}, {fault}", Volume(spoiled(scan, truth > 0, fault, rng), np.eye(4)), truth


def real(folders: list[Path]) -> Iterator[tuple[str, Volume, Array]]:
    rng, faults = np.random.default_rng(1), itertools.cycle(FAULTS[1:])
    for name, scan, truth in (*references.by_freesurfer(folders), *references.by_hand(folders)):
        for fault in ("none", next(faults)):
            data = spoiled(scan.data, truth > 0, fault, rng)
            yield f"{name}, {fault}", Volume(data, scan.affine), truth


def measure(model: Model, scans: Iterable[tuple[str, Volume, Array]]) -> tuple[Array, Array, Array]:
    """Each scan's signs with a 1 after them, its score, and its true mean Dice."""
    rows = []
    for name, scan, truth in scans:
        labels, report = model(scan)
        signs, dice = astuple(report.signs or Signs(0, 0)), compare(labels, truth)[0].mean()
        print(f"  {name}: Dice {dice:.3f}, score {report.quality:.3f}, signs {np.round(signs, 3)}")
        rows.append((*signs, 1, report.quality, dice))
    table = np.array(rows)
    return table[:, :3], table[:, 3], table[:, 4]


def main() -> None:
    args = read_arguments("python -m training.quality", __doc__)
    model = Model(args.weights)
    if args.maps:
        signs, _, dice = measure(model, synthetic(args.maps))
        line = np.linalg.lstsq(signs, dice)[0]
        print(f"best line: {np.round(line, 3)}; with it, {_agreement(signs @ line, dice)}")
    if args.scans:
        _, scores, dice = measure(model, real(args.scans))
        print(f"real scans, with the score as it is: {_agreement(scores, dice)}")


def _agreement(scores: Array, dice: Array) -> str:
    r, miss = stats.pearsonr(scores, dice).statistic, scores - dice
    return f"r {r:.2f}, mean error {np.abs(miss).mean():.3f}, mean excess {miss.mean():+.3f}"


if __name__ == "__main__":
    main()
