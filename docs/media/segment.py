"""Draws segment.png: the labels of `brain-parcels` on a synthetic scan.

Run `python -m docs.media.segment MAPS`, where MAPS is the folder of SynthSeg's label maps.
"""

import sys
from pathlib import Path

import cv2
import nibabel
import numpy as np

from training.anatomy import prepare
from training.data import HELD_OUT, read_map
from training.synthesis import draw_scan
from voxwarp.configs import load_config
from voxwarp.runners import Segmenter

config = load_config("brain-parcels")
head = prepare(read_map(Path(sys.argv[1]), HELD_OUT[1]))
scan = draw_scan(head, "t1", (1, 1, 1), np.random.default_rng([HELD_OUT[1], 0])).numpy()
labels = Segmenter("brain-parcels").segment(nibabel.Nifti1Image(scan, np.eye(4))).labels

colours = np.zeros((labels.max() + 1, 3))
for number, colour in config.tables["segment"]["colours"].items():
    colours[int(number)] = list(bytes.fromhex(colour[1:]))[::-1]
_, y, z = np.argwhere(labels == 13).mean(0).astype(int)
inside = np.argwhere(labels)
centre = (inside.min(0) + inside.max(0)) // 2
planes = []
for axis, index, half in ((0, centre[0] - 6, 112), (1, y - 8, 88), (2, z + 3, 88)):
    u, v = np.delete(centre, axis) + 112
    grey, names = (
        np.rot90(np.pad(volume.take(index, axis), 112)[u - half : u + half, v - 106 : v + 106])
        for volume in (np.clip(scan * 200, 0, 255), labels)
    )
    grey, names = grey[..., None], names[..., None]
    planes.append(np.where(names > 0, 0.4 * grey + 0.6 * colours[names[..., 0]], grey))
picture = np.hstack(planes).astype(np.uint8).repeat(2, 0).repeat(2, 1)
cv2.imwrite(str(Path(__file__).with_suffix(".png")), picture, [cv2.IMWRITE_PNG_COMPRESSION, 9])
