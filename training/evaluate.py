"""Prints the scores of the brain model's card. None of these scans or maps is trained on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.pipelines.brain.report import Assessment

from . import references
from .anatomy import prepare
from .contrast import FAMILIES
from .data import HELD_OUT, read_map
from .references import Array, Volume
from .scoring import LARGER, NAMES, Model, compare, compare_regions, read_arguments, truth_of
from .synthesis import draw_scan
from .tissues import PAIRED, T

Case = tuple[str, Array, Array, Assessment]  # a name, our labels, the reference's, and our report
_NUCLEUS_KINDS = [T(kind) for kind in range(T.THALAMUS, T.ACCUMBENS + 1)]
_NUCLEI = np.array([PAIRED[kind - 1] for kind in _NUCLEUS_KINDS])


def labelled(model: Model, scans: Iterable[tuple[str, Volume, Array]]) -> Iterable[Case]:
    for name, scan, truth in scans:
        labels, report = model(scan)
        yield name, labels, truth, report


def against_t1(model: Model, folders: list[Path], kind: str) -> Iterable[Case]:
    """Yield cases whose reference is the model's own result on the same person's T1."""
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
        if truth.max() > 1000 and labels.max() > 1000:
            print(f"68 regions {compare_regions(labels, truth).mean():.3f}", end=" ")
        print(report.findings(), *report.warnings())
    if results:
        dices, errors = np.mean(results, axis=0)
        print(f"  mean of 17: {dices.mean():.3f}; of the 12 larger: {dices[LARGER].mean():.3f}")
        print("  " + ", ".join(map("{} {:.2f} {:+.0f}%".format, NAMES, dices, errors)))


def show_repeatability(model: Model, scans: Iterable[tuple[str, Volume, Array]]) -> None:
    """Print how each nucleus's volume changes when the head is moved and the scan resampled."""
    print("\nThe same head, moved by a few degrees and millimetres: changes of volume in %")
    rng, changes = np.random.default_rng(0), []
    for name, scan, _ in scans:
        turn = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix()
        middle = np.array(scan.data.shape) / 2
        moved = ndimage.affine_transform(
            scan.data, turn, middle - turn @ middle + rng.normal(0, 2, 3)
        )
        before, after = (
            np.bincount(model(Volume(data, scan.affine))[0].ravel())[_NUCLEI].sum(1)
            for data in (scan.data, moved.clip(0))
        )
        changes.append(100 * np.abs(after / before - 1))
        print(f"  {name}: {np.round(changes[-1], 1)}")
    if not changes:
        return
    for kind, column in zip(_NUCLEUS_KINDS, np.transpose(changes), strict=True):
        print(f"  {kind.name.lower()}: mean {column.mean():.1f}, most {column.max():.1f}")


def main() -> None:
    args = read_arguments("python -m training.evaluate", __doc__)
    model = Model(args.weights)
    if args.scans:
        with_regions = Model(args.weights, regions=True)
        show("T1 against FreeSurfer", labelled(with_regions, references.by_freesurfer(args.scans)))
        show_repeatability(model, references.by_freesurfer(args.scans))
        show("T1 against manual labels", labelled(model, references.by_hand(args.scans)))
        for kind in ("flair", "pd", "t2"):
            show(f"{kind.upper()} against the T1", against_t1(model, args.scans, kind))
    for family in FAMILIES if args.maps else ():
        show(f"Held-out maps, {family}", labelled(model, held_out(args.maps, family)))


if __name__ == "__main__":
    main()
