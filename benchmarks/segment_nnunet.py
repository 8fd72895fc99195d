"""`segment` against `nnUNetv2_predict` on a CPU, as whole processes.

    pip install nnunetv2  # in an environment of its own
    python -m benchmarks.segment_nnunet [--peer PATH/nnUNetv2_predict] [--mirror] [SCAN]

The network is nnU-Net's usual one (six stages, 32 to 320 features, a 128^3 window) with seeded
weights, 25 classes and one fold. The default scan is a 3 mm CT, interpolated to a scanner's 512x512
slices. Fails below 3 times the speed, above a third of the memory, or with under 99.9 % of the
voxels equal in `fp32`. Seeded weights leave classes nearly tied, so `fp16` is held to 99 %.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from .segment_process import SEGMENT, VOLUMES, measure, voxels

WIDTHS = (32, 64, 128, 256, 320, 320)
ENLARGE = """
import sys, nibabel, numpy, scipy.ndimage
image = nibabel.load(sys.argv[1])
factors = [512 / image.shape[0], 512 / image.shape[1], 2]
values = scipy.ndimage.zoom(numpy.asarray(image.dataobj, "i2"), factors, order=1)
nibabel.Nifti1Image(values, image.affine / [*factors, 1]).to_filename(sys.argv[2])
"""


def seeded_model(folder, **arguments):
    """In a process of its own: a child's peak memory starts from its parent's."""
    call = f"nnunet_folder(pathlib.Path({str(folder)!r}), **{arguments!r})"
    code = f"import pathlib; from tests.runners.segment.parity.seeded import *; {call}"
    measure(sys.executable, "-c", code, PYTHONPATH=Path(__file__).parents[1])
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", nargs="?", type=Path)
    parser.add_argument("--peer", default="nnUNetv2_predict")
    parser.add_argument("--spacing", type=float, default=2.0, help="the model's, in mm")
    parser.add_argument("--mirror", action="store_true", help="average 8 mirrorings")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        model = seeded_model(
            root / "Dataset001_Seeded/nnUNetTrainer__nnUNetPlans__3d_fullres",
            labels=25,
            widths=WIDTHS,
            window=(128,) * 3,
            spacing=(given.spacing,) * 3,
            mirror=(0, 1, 2) if given.mirror else None,
        )
        (root / "in").mkdir()
        scan = root / "in/scan_0000.nii.gz"
        if given.scan:
            shutil.copy(given.scan, scan)
        else:
            measure(sys.executable, "-c", ENLARGE, VOLUMES / "body/ct.nii.gz", scan)
        command = (*SEGMENT, scan, "--model", model, "--device", "cpu")
        half = (*command, "-o", root / "fp16.nii.gz")
        single = (*command, "--precision", "fp32", "-o", root / "fp32.nii.gz")
        print("segment, converting the checkpoint:", measure(*half, VOXWARP_CACHE=root))
        print("segment:", ours := measure(*half, VOXWARP_CACHE=root))
        measure(*single, VOXWARP_CACHE=root)
        options = "-d 1 -c 3d_fullres -f 0 -device cpu -npp 1 -nps 1"  # its leanest setting
        places = {f"nnUNet_{kind}": root for kind in ("results", "raw", "preprocessed")}
        theirs = measure(
            given.peer, "-i", root / "in", "-o", root / "out", *options.split(), **places
        )
        print("nnUNetv2_predict:", theirs)
        labels = voxels(root / "out/scan.nii.gz")
        equal = {p: (voxels(root / f"{p}.nii.gz") == labels).mean() for p in ("fp16", "fp32")}
    speed, memory = theirs.seconds / ours.seconds, ours.peak_bytes / theirs.peak_bytes
    classes = len(set(labels.ravel()[::7]))
    print(f"{speed:.1f}x at {memory:.2f} of the memory; {classes} classes")
    print(*(f"{share:.3%} equal in {precision}" for precision, share in equal.items()), sep=", ")
    return int(speed < 3 or memory > 1 / 3 or equal["fp32"] < 0.999 or equal["fp16"] < 0.99)


if __name__ == "__main__":
    sys.exit(main())
