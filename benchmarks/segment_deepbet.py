"""`segment --model deepbet` against deepbet's own command, as whole processes.

    pip install deepbet  # in an environment of its own
    python -m benchmarks.segment_deepbet [--peer PATH/deepbet-cli] [SCAN]

Fails below 3 times its speed, or if the masks differ by more than Dice 0.995.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from .segment_process import SEGMENT, VOLUMES, measure, voxels

TARGET = 3


def compare(scan, peer, repeats):
    """Median seconds of ours and of the peer, after a first run of each, and the masks' Dice."""
    with tempfile.TemporaryDirectory() as name:
        ours, theirs, brain = (Path(name, f"{n}.nii.gz") for n in ("ours", "theirs", "brain"))
        commands = (
            (*SEGMENT, scan, "--model", "deepbet", "--device", "cpu", "-o", ours),
            (peer, "-i", scan, "-o", brain, "--no_gpu"),  # it can't write less than one file
        )
        measure(*commands[0])
        measure(*commands[1], "-m", theirs)
        times = [[measure(*command).seconds for command in commands] for _ in range(repeats)]
        a, b = voxels(ours) > 0, voxels(theirs) > 0
    return *map(statistics.median, zip(*times, strict=True)), 2 * (a & b).sum() / (
        a.sum() + b.sum()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", nargs="?", type=Path, default=VOLUMES / "brain/colin27_t1.nii.gz")
    parser.add_argument("--peer", default="deepbet-cli")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    ours, theirs, dice = compare(given.scan, given.peer, given.repeats)
    print(f"segment {ours:.2f} s, deepbet {theirs:.2f} s: {theirs / ours:.1f}x; Dice {dice:.5f}")
    return int(theirs / ours < TARGET or dice < 0.995)


if __name__ == "__main__":
    sys.exit(main())
