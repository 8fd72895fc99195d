"""Prints the scores of the brain model's card. None of these scans or maps is trained on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import ndimage

from voxwarp.runners.segment.pipelines.brain.report import Assessment

from . import references
from .anatomy import prepare
from .contrast import FAMILIES
from .data import HELD_OUT, read_map
from .references import Array, Volume
from .scoring import LARGER, NAMES, Model, compare, read_arguments, truth_of
from .synthesis import draw_scan

Case = tuple[str, Array, Array, Assessment]  # a name, our labels, the reference's, and our report


def labelled(model: Model, scans: Iterable[tuple[str, Volume, Array]]) -> Iterable[Case]:
    for name, scan, truth in scans:
        labels, report = model(scan)
        yield name, labels, truth, report


def against_t1(model: Model, folders: list[Path], kind: str) -> Iterable[Case]:
    """The reference is the model's own result on the person's T1, where both scans reach."""
    for name, scan, t1 in references.pairs(folders, kind):
        (labels, report), (of_t1, _) = model(scan), model(t1)
        to_t1 = references.align(scan, labels > 0, t1, of_t1 > 0)
        yield name, labels, ndimage.affine_transform(of_t1, to_t1, 0, labels.shape, order=0), report


def held_out(maps: Path, family: str) -> Iterable[tuple[str, Volume, Array]]:
    for number in HELD_OUT:
        head = prepare(read_map(maps, number))
        for draw in range(2):
            scan = draw_scan(head, family, (1, 1, 1), np.random.default_rng([number, draw]))
            yield f"map {number}", Volume(scan.numpy(), np.eye(4)), truth_of(head)


def show(title: str, cases: Iterable[Case]) -> None:
    print(f"\n{title}")
    results = []
    for name, labels, truth, report in cases:
        dices, errors = compare(labels, truth)
        results.append((dices, 100 * errors))
        print(f"  {name}: {dices.mean():.3f}, larger {dices[LARGER].mean():.3f}", end=" ")
        print(report.findings(), *report.warnings())
    if results:
        dices, errors = np.mean(results, axis=0)
        print(f"  mean of 17: {dices.mean():.3f}; of the 12 larger: {dices[LARGER].mean():.3f}")
        print("  " + ", ".join(map("{} {:.2f} {:+.0f}%".format, NAMES, dices, errors)))


def main() -> None:
    args = read_arguments("python -m training.evaluate", __doc__)
    model = Model(args.weights)
    if args.scans:
        show("T1 against FreeSurfer", labelled(model, references.by_freesurfer(args.scans)))
        show("T1 against manual labels", labelled(model, references.by_hand(args.scans)))
        for kind in ("flair", "pd", "t2"):
            show(f"{kind.upper()} against the T1", against_t1(model, args.scans, kind))
    for family in FAMILIES if args.maps else ():
        show(f"Held-out maps, {family}", labelled(model, held_out(args.maps, family)))


if __name__ == "__main__":
    main()
