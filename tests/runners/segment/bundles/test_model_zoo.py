"""The real configs of MONAI's model zoo, with seeded weights, against MONAI itself.

It takes minutes, and runs only if VOXWARP_MODEL_ZOO names a clone of Project-MONAI/model-zoo.
"""

import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from voxwarp._common.progress import Monitor
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.bundles import import_bundle

from ..phantoms import least_dice

ZOO = os.environ.get("VOXWARP_MODEL_ZOO")
pytestmark = [
    pytest.mark.skipif(not ZOO, reason="needs VOXWARP_MODEL_ZOO"),
    pytest.mark.filterwarnings("ignore"),
]
# The scan's voxel size, and the values of `--set`.
BUNDLES = {
    "spleen_ct_segmentation": ((1.83, 1.41, 2.7), {}),
    "wholeBody_ct_segmentation": ((1.83, 1.41, 2.71), {"pixdim": [1.5, 1.5, 1.5]}),
    "swin_unetr_btcv_segmentation": ((1.83, 1.41, 2.7), {}),
    "prostate_mri_anatomy": ((0.61, 0.47, 1.13), {}),
    "pediatric_abdominal_ct_segmentation": ((1.83, 1.41, 2.7), {"spatial_dims": 3}),
    "ventricular_short_axis_3label": ((1.5, 1.5, 8), {}),
    "segmentation_template": ((1, 1, 1), {}),
}


@pytest.mark.parametrize("name", BUNDLES)
def test_every_label_is_monais(tmp_path, shared, name):
    from . import reference

    spacing, settings = BUNDLES[name]
    bundle, scan = tmp_path / name, tmp_path / "scan.nii"
    shutil.copytree(Path(ZOO, "models", name, "configs"), bundle / "configs")
    real = "mr_small" if "_ct_" not in name and "btcv" not in name else "ct_small"
    values = nib.load(shared / f"volumes/body/{real}.nii.gz").get_fdata(dtype="f4")[
        10:106, 5:85, :16
    ]
    nib.save(nib.Nifti1Image(np.tile(values, 2), np.diag([*spacing, 1]) * [-1, -1, 1, 1]), scan)
    parser = reference.parsed(bundle, settings)
    parser["network_def"].pop("img_size", None)  # which MONAI no longer takes
    first = (
        parser["transforms"]
        if "transforms" in parser.config
        else parser["preprocessing"]["transforms"]
    )
    first[0].pop("reader", None)  # ITK is not installed
    file = "dynunet_FT.pt" if "pediatric" in name else "model.pt"
    network = reference.seed_weights(bundle, parser, scan, file, side=64)
    made = import_bundle(bundle, tmp_path / "model", settings, Monitor())
    expected = reference.monai_output(parser, network, scan)[0]
    found = Segmenter(made.folder).segment(scan).labels
    counts = np.unique(expected, return_counts=True)[1]
    assert len(counts) > len(made.labels) / 3 + 0.7 and least_dice(found, expected) >= 0.999
