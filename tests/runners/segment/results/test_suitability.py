import nibabel as nib
import numpy as np
import pytest

from voxwarp.runners import Segmenter
from voxwarp.runners.segment.files import read_scan
from voxwarp.runners.segment.results.suitability import ScanTraits

from .. import phantoms, toys
from ..parity import seeded


def is_ct(source):
    return ScanTraits.of(read_scan(source)).hounsfield


def test_real_scans_are_told_apart(shared):
    volumes = shared / "volumes"
    for name in ("ct.nii.gz", "ct_small.nii.gz", "ct_dicom"):
        assert is_ct(volumes / "body" / name)
    assert is_ct(nib.load(volumes / "body/ct.nii.gz").slicer[35:85, 30:65])  # no air in view
    assert is_ct(nib.load(volumes / "body/ct_small.nii.gz").slicer[40:80, 30:70, :20])  # some gas
    for name in ("body/mr_small", "spine/t2", "brain/colin27_t1", "brain/seeg_t1_stripped"):
        values = nib.load(volumes / f"{name}.nii.gz").get_fdata()[::2, ::2, ::2]
        standard = (values - values.mean()) / values.std()
        for scaled in (values, standard, standard * 100, values * 40 - 1024, values / values.max()):
            assert not is_ct(phantoms.image(scaled))


@pytest.mark.parametrize(
    ("name", "warned"),
    [("body/mr_small", True), ("spine/t2", True), ("brain/icbm152_t1", False)],
)
def test_a_head_model_warns_about_other_parts(shared, tmp_path, name, warned):
    model = toys.model_folder(tmp_path, segment='modality = "mr"\nregion = "head"')
    warnings = Segmenter(model).segment(shared / f"volumes/{name}.nii.gz").warnings
    assert any("totalseg-mr" in warning for warning in warnings) == warned


def test_an_implausible_volume_gets_a_warning(tmp_path):
    model = toys.model_folder(tmp_path, segment="plausible_ml = [900, 2000]")
    assert "900 to 2000 is plausible" in Segmenter(model).segment(phantoms.mri()).warnings[0]


def test_a_blank_scan_is_refused_by_a_head_model(tmp_path, refused):
    model = toys.model_folder(tmp_path / "model", segment='region = "head"')
    scan = phantoms.saved(tmp_path / "a.nii", phantoms.image(np.zeros((9, 9, 9), np.int16)))
    assert "is blank" in refused(scan, "-m", model)


def test_auto_takes_totalseg_for_a_ct_and_says_so(tmp_path, segment):
    weights = seeded.totalseg_weights(
        tmp_path / "w", "totalseg-fast", widths=(4, 4), window=(8, 8, 8)
    )
    done = segment(
        phantoms.saved(tmp_path / "a.nii", phantoms.ct()), "--weights", weights, "--json"
    )
    assert "chose the model totalseg-fast" in done.err
    assert done.json["model"]["name"] == "totalseg-fast"


def test_auto_keeps_its_choice_when_the_weights_cant_be_had(tmp_path, refused):
    scan = phantoms.saved(tmp_path / "ct.nii", phantoms.ct())
    assert "Dataset297" in refused(scan, "--weights", tmp_path)


def test_auto_takes_the_body_model_for_an_mri_that_is_larger_than_a_head(tmp_path, segment):
    weights = seeded.totalseg_weights(
        tmp_path / "w", "totalseg-mr", widths=(4, 4), window=(8, 8, 8)
    )
    slab = phantoms.image(np.pad(np.full((40, 8, 2), 500, np.int16), 1), (9, 3, 3))
    phantoms.saved(tmp_path / "bids/sub-1/anat/sub-1_T1w.nii", slab)
    call = ("bids", "--bids", "--weights", weights, "--json")
    (labels,) = segment(*call).json["results"].values()
    assert labels.endswith("sub-1_desc-totalsegmr_dseg.nii.gz")
    assert segment(*call, "-m", "totalseg-mr").json["kept"] == ["sub-1_T1w"]
    (labels,) = segment("bids/sub-1", "-o", "plain/", *call[2:]).json["results"].values()
    named = segment("bids/sub-1", "-o", "plain/", *call[2:], "-m", "totalseg-mr").json
    assert labels.endswith("_seg.nii.gz") and named["results"] == {"sub-1_T1w": labels}


def test_auto_refuses_a_scan_in_which_it_finds_no_brain(segment, scan):
    done = segment(scan)
    assert done.code == 1 and "no brain was found in it" in done.err
