"""Whether `--max-memory` holds on a head of 0.3 mm voxels, at the least limit that is accepted.

    python -m benchmarks.segment_limits [--models brain deepbet] [SCAN]

Fails if a run takes more than its limit.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np

from .segment_process import SEGMENT, VOLUMES

VOXEL_MM = 0.3
# Linux's own count, which unlike `getrusage` holds nothing of the parent process.
REPORT = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "


def write_fine(source, target):
    image = nibabel.load(source)
    steps = VOXEL_MM / np.array(image.header.get_zooms())
    rows = [np.arange(0, n, step).astype(int) for n, step in zip(image.shape, steps, strict=True)]
    values = np.asarray(image.dataobj).astype(np.int16)[np.ix_(*rows)]
    nibabel.Nifti1Image(values, image.affine @ np.diag([*steps, 1])).to_filename(target)


def least_limit(arguments):
    """Raises the limit to what each refusal asks for. Returns it and the run's peak, in GB."""
    limit = 0.6
    while True:
        command = [*SEGMENT[:2], REPORT + SEGMENT[2], *arguments, "--max-memory", f"{limit}G"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            return limit, int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
        needed = re.search(r"(?:at least|take) ([\d.]+) GB", done.stderr) or sys.exit(done.stderr)
        limit = max(float(needed[1]), limit + 0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", nargs="?", type=Path, default=VOLUMES / "brain/colin27_t1.nii.gz")
    parser.add_argument("--models", nargs="+", default=["brain", "deepbet"])
    given, overruns = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        write_fine(given.scan, scan := Path(folder, "fine.nii"))
        for model in given.models:
            options = ["-m", model, "-o", Path(folder, "out.nii.gz"), "--device", "cpu"]
            limit, peak = least_limit([scan, *options, "--preview", "--masked"])
            print(f"{model}: {peak:.2f} GB within a limit of {limit:.2f} GB")
            overruns += peak > limit
    return int(overruns > 0)


if __name__ == "__main__":
    sys.exit(main())
