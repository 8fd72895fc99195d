"""`segment --model brain` against deepbet's own command making a mere mask, as whole processes.

    pip install deepbet  # in an environment of its own
    python -m benchmarks.segment_brain [--peer PATH/deepbet-cli] [SCAN]

Fails if it is slower, needs over 1.5 GB, or puts over 2 % of its labels outside deepbet's mask.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from .segment_process import SEGMENT, VOLUMES, measure, voxels


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", nargs="?", type=Path, default=VOLUMES / "brain/colin27_t1.nii.gz")
    parser.add_argument("--peer", default="deepbet-cli")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        labels, mask, brain = (Path(name, f"{n}.nii.gz") for n in ("labels", "mask", "brain"))
        ours = (*SEGMENT, given.scan, "--model", "brain", "--device", "cpu", "-o", labels)
        theirs = (given.peer, "-i", given.scan, "-o", brain, "--no_gpu")
        cache = Path(name, "cache")
        first = measure(*ours, VOXWARP_CACHE=cache)
        measure(*theirs, "-m", mask)
        runs = [
            (measure(*ours, VOXWARP_CACHE=cache), measure(*theirs)) for _ in range(given.repeats)
        ]
        inside = (voxels(mask)[voxels(labels) > 0] > 0).mean()
    own, peer = (statistics.median(run[i].seconds for run in runs) for i in (0, 1))
    peak = max(first.peak_bytes, *(run[0].peak_bytes for run in runs))
    print(f"segment {own:.2f} s, deepbet {peer:.2f} s: {peer / own:.1f}x; {peak / 1e9:.2f} GB")
    print(f"with an empty cache {first}; {inside:.1%} of the labels lie in deepbet's mask")
    return int(own > peer or peak > 1.5e9 or inside < 0.98)


if __name__ == "__main__":
    sys.exit(main())
