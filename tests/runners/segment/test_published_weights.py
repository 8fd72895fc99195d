"""The models whose weights can be had, against their original programs' masks."""

import nibabel as nib
import numpy as np
import pytest

from voxwarp.runners import Segmenter

from .phantoms import least_dice, voxels


@pytest.mark.parametrize(
    ("model", "answer", "least"),
    [
        ("deepbet", "deepbet", 0.999),
        ("hippodeep-head", "hippodeep_brain", 0.999),
        ("hippodeep", "hippodeep_hippocampi", 1),
    ],
)
def test_matches_the_original_program(shared, model, answer, least):
    weights = None if model == "deepbet" else shared / "weights/hippodeep"
    segmenter = Segmenter(model, weights=weights, precision="fp32")
    for subject in ("colin27", "brainchop"):
        scan = nib.load(shared / f"volumes/brain/{subject}_t1.nii.gz")
        expected = voxels(shared / f"volumes/brain/{subject}_{answer}.nii.gz")
        result = segmenter.segment(scan.get_filename())
        assert result.warnings == []
        np.testing.assert_array_equal(result.image.affine, scan.affine)
        assert least_dice(result.labels, expected) >= least
    assert least_dice(Segmenter(model, weights=weights).segment(scan).labels, expected) >= 0.995
    # Left stays left when the scan is stored mirrored, with its axes in another order.
    turn = [[2, -1], [0, 1], [1, 1]]
    turned = segmenter.segment(scan.as_reoriented(turn)).labels
    assert least_dice(turned, nib.apply_orientation(result.labels, turn)) > 0.9999


def test_a_ct_for_a_brain_model_gets_a_warning_that_names_a_better_one(shared, segment):
    weights = shared / "weights/hippodeep"
    done = segment(shared / "volumes/body/ct.nii.gz", "-m", "hippodeep-head", "--weights", weights)
    assert "looks like a CT" in done.err and "--model totalseg-fast" in done.err
