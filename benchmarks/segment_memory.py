"""Peak memory on a made-up CT of 512x512 slices, with nnU-Nets of TotalSegmentator's size.

    python -m benchmarks.segment_memory [--slices 400 800] [--voxel 0.8 0.8 1.5] [--max-memory 2G]

Fails at 4 GB, or above `--max-memory`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from voxwarp.runners.segment.memory import parse_size

from .segment_nnunet import WIDTHS, seeded_model
from .segment_process import SEGMENT, measure

MODELS = {
    "118 classes at 3 mm": (118, 3.0, (112, 112, 128), WIDTHS[:5]),
    "27 classes at 1.5 mm": (27, 1.5, (128, 128, 128), WIDTHS),
}
MAKE_SCAN = """
import sys, numpy
from tests.runners.segment import phantoms
values = numpy.asarray(phantoms.ct((128, 128, 100)).dataobj).repeat(4, 0).repeat(4, 1)
values = values[..., numpy.linspace(0, 99, int(sys.argv[2])).astype(int)]
phantoms.image(values, list(map(float, sys.argv[3:])), "LPS").to_filename(sys.argv[1])
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slices", type=int, nargs="+", default=[400, 800])
    parser.add_argument("--voxel", type=float, nargs=3, default=[0.8, 0.8, 1.5])
    parser.add_argument("--classes", type=int, nargs="+", default=[118, 27])
    parser.add_argument("--max-memory")
    given = parser.parse_args()
    limit = ["--max-memory", given.max_memory] if given.max_memory else []
    worst = 0
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for title, (labels, spacing, window, widths) in MODELS.items():
            if labels not in given.classes:
                continue
            shape = {"labels": labels, "spacing": (spacing,) * 3, "window": window}
            model = seeded_model(root / str(labels), widths=widths, **shape)
            for slices in given.slices:
                scan = root / "scan.nii"
                measure(sys.executable, "-c", MAKE_SCAN, scan, slices, *given.voxel)
                options = ("--overlap", 0.2, "--device", "cpu", "-o", root / "out.nii.gz", *limit)
                cost = measure(*SEGMENT, scan, "--model", model, *options, VOXWARP_CACHE=root)
                beyond = (cost.peak_bytes - 3 * 512 * 512 * slices) / 1e9
                print(f"{title}, {slices} slices: {cost}; {beyond:.2f} GB beyond scan and labels")
                worst = max(worst, cost.peak_bytes)
    return int(worst > parse_size(given.max_memory or "4G"))


if __name__ == "__main__":
    sys.exit(main())
