"""Find the brain in a scan, print its volume, and save the mask with a preview.

python segment_scan.py [SCAN]
"""

import sys

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import Segmenter

scan = (
    sys.argv[1] if sys.argv[1:] else fetch(load_config("samples"), ["scan.nii.gz"])["scan.nii.gz"]
)

result = Segmenter("deepbet").segment(scan)
for name, millilitres in result.volumes.items():
    print(f"{name}: {millilitres:.0f} ml")
for kind, path in result.save("mask.nii.gz", preview=True).items():
    print(f"{kind}: {path}")
