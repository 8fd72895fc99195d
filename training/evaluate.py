"""Prints the scores of the brain model's card. None of these scans or maps is trained on."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import PlacedField
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain.pipeline import BrainModel

from .anatomy import CLASS_OF, MIDLINE, PAIRED, Anatomy, prepare
from .data import HELD_OUT, read_map
from .synthesis import draw_scan

Array = NDArray[Any]
Segment = Callable[[Array, Array], Array]
STRUCTURES = sorted([*np.ravel(PAIRED).tolist(), *MIDLINE])


def dice(a: Array, b: Array) -> float:
    return 2 * int((a & b).sum()) / max(int(a.sum() + b.sum()), 1)


def scores(labels: Array, truth: Array) -> dict[int, float]:
    either = (labels > 0) | (truth > 0)
    labels, truth = labels[either], truth[either]
    return {number: dice(labels == number, truth == number) for number in STRUCTURES}


def truth_of(head: Anatomy) -> Array:
    numbers = np.array([(0, 0), *PAIRED, *zip(MIDLINE, MIDLINE, strict=True)], np.uint8)
    return numbers[CLASS_OF[head.tissue], head.right.astype(np.uint8)]


def held_out(segment: Segment, maps: Path, draws: int) -> None:
    results = []
    for number in HELD_OUT:
        head = prepare(read_map(maps, number))
        for draw in range(draws):
            scan = draw_scan(head, np.random.default_rng([number, draw])).numpy()
            results.append(scores(segment(scan, np.eye(4)), truth_of(head)))
    _report(f"held-out maps, {len(results)} synthetic scans", results)


def real(segment: Segment, folder: Path) -> None:
    def run(name: str) -> Array:
        return segment(*_load(folder, name))

    _report("seeg_aseg", [scores(run("seeg_t1_stripped"), _load(folder, "seeg_aseg")[0])])
    labels = run("icbm152_t1")
    grey = np.isin(labels, (3, 42, 8, 47, 10, 49, 11, 50, 12, 51, 17, 53, 18, 54, 26, 58))
    white = np.isin(labels, (2, 41, 7, 46, 13, 52, 16, 28, 60))
    for tissue, ours in (("gm", grey), ("wm", white)):
        print(f"icbm152_{tissue}: {dice(ours, _load(folder, f'icbm152_{tissue}')[0] > 127):.3f}")
    for name in ("colin27", "brainchop"):
        labels, theirs = run(f"{name}_t1"), _load(folder, f"{name}_hippodeep_hippocampi")[0]
        left, right = dice(labels == 17, theirs == 1), dice(labels == 53, theirs == 2)
        print(f"{name}, hippodeep's hippocampi: {left:.3f} left, {right:.3f} right")


def stability(segment: Segment, folder: Path) -> None:
    """Agreement with the result on the unchanged scan, on the changed scan's grid."""
    scan, affine = _load(folder, "brainchop_t1")
    plain = segment(scan, affine)
    for name, changed, to_scan in _changes(scan, affine, _load(folder, "brainchop_deepbet")[0] > 0):
        labels = segment(changed, affine @ to_scan if "tilt" not in name else affine)
        expected = ndimage.affine_transform(plain, to_scan, output_shape=labels.shape, order=0)
        print(f"{name}: {np.mean(list(scores(labels, expected).values())):.3f}")


def _changes(scan: Array, affine: Array, brain: Array) -> Iterator[tuple[str, Array, Array]]:
    """A name, the changed scan, and the map from its voxels to those of `scan`."""
    yield "stripped", scan * brain, np.eye(4)
    yield "times 1000, minus 5000", scan * 1000 - 5000, np.eye(4)
    for voxel in ((0.7, 0.7, 0.7), (1, 1, 3), (2, 2, 2), (3, 3, 3)):
        sizes, matrix = np.array(voxel), np.diag([*voxel, 1.0])
        smooth = ndimage.gaussian_filter(scan, 0.29 * np.sqrt(np.maximum(sizes**2 - 1, 0)))
        shape = (scan.shape / sizes).astype(int)
        yield f"{voxel} mm", ndimage.affine_transform(smooth, matrix, 0, shape, order=1), matrix
    for degrees in ((15, 0, 0), (-40, 0, 0), (20, 25, 25)):
        turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        matrix, centre = np.eye(4), np.argwhere(brain).mean(0)
        matrix[:3, :3] = np.linalg.inv(affine[:3, :3]) @ turn @ affine[:3, :3]
        matrix[:3, 3] = centre - matrix[:3, :3] @ centre
        yield f"tilt {degrees}", ndimage.affine_transform(scan, matrix, order=1), matrix


def _load(folder: Path, name: str) -> tuple[Array, Array]:
    image = nib.Nifti1Image.from_filename(folder / f"{name}.nii.gz")
    return image.get_fdata(dtype=np.float32), image.affine


def _report(title: str, results: list[dict[int, float]]) -> None:
    means = [np.mean(list(result.values())) for result in results]
    print(f"{title}: {np.mean(means):.3f} ({min(means):.3f} to {max(means):.3f})")
    for group in (*PAIRED, *zip(MIDLINE)):
        value = np.mean([result[number] for result in results for number in group])
        print(f"  {group[0]}: {value:.2f}", end="")
    print()


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.evaluate", description=__doc__)
    parser.add_argument("weights", type=Path, help="a brain.npz")
    parser.add_argument("--maps", type=Path, help="folder of SynthSeg's label maps")
    parser.add_argument("--draws", type=int, default=5, help="synthetic scans a held-out map")
    parser.add_argument("--scans", type=Path, help="folder of the real scans that the card names")
    args = parser.parse_args()
    if not (args.maps or args.scans):
        parser.error("give --maps, --scans or both")
    model, context = BrainModel(args.weights), RunContext(Sessions("cpu", "fp32"))

    def segment(scan: Array, affine: Array) -> Array:
        labels, doubts = model(PlacedField(Stored(scan), affine), context)
        if doubts:
            print("warning:", "; ".join(doubts))
        return labels

    if args.maps:
        held_out(segment, args.maps, args.draws)
    if args.scans:
        real(segment, args.scans)
        stability(segment, args.scans)


if __name__ == "__main__":
    main()
