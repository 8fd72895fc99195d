import json

import nibabel as nib
import numpy as np
import pytest

from voxwarp.runners import Segmenter, VoxwarpError
from voxwarp.runners.cli import main
from voxwarp.runners.segment import compare

from . import phantoms, toys
from .cohort.test_cohort import make_cohort
from .files import series
from .parity import cases


def cube(path, label=1, side=4, **placement):
    values = np.zeros((10, 10, 10), np.float32)
    values[1 : 1 + side, 1:5, 1:5] = label
    image = phantoms.image(values, **placement)
    return phantoms.saved(
        path, nib.MGHImage(values, image.affine) if path.suffix == ".mgz" else image
    )


@pytest.mark.parametrize("turn", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]])
def test_the_figures_are_monais_however_the_axes_are_stored(tmp_path, capsys, turn):
    ours, truth = cases.label_pair()
    first = phantoms.saved(tmp_path / "a.nii", ours.as_reoriented(turn))
    second = phantoms.saved(tmp_path / "b.nii.gz", truth)
    assert main(["compare", str(first), str(second), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["labels"]
    for key, expected in json.loads((cases.ANSWERS / "monai-metrics.json").read_text()).items():
        np.testing.assert_allclose([row[key] for row in rows], expected, rtol=1e-5)
    own, true = (np.bincount(np.ravel(image.dataobj))[1:] for image in (ours, truth))
    differences = [(row["difference_ml"], row["difference_percent"]) for row in rows]
    expected = np.column_stack([(own - true) * 0.8 * 1.1 * 2.5 / 1000, 100 * (own / true - 1)])
    np.testing.assert_allclose(differences, expected, atol=1e-5)


def test_a_label_that_one_side_lacks(tmp_path, capsys):
    assert main(["compare", str(cube(tmp_path / "a.nii", 7)), str(cube(tmp_path / "b.nii"))]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert lines[0] == ["mean", "-"] and lines[-2:] == [
        ["1", "0.00", "0.06"],
        ["7", "0.06", "0.00"],
    ]


def test_the_mean_is_of_shared_labels_and_a_missed_one_counts(tmp_path, bands):
    scan, truth = np.zeros((2, 10, 10, 10), np.int16)
    scan[1:5, 1:5, 1:5], truth[1:5, 1:5, 1:3], truth[7], truth[9] = 400, 1, 2, 77
    Segmenter(bands).segment(phantoms.image(scan)).save(tmp_path / "ours.nii")
    found = compare(
        tmp_path / "ours.nii", phantoms.saved(tmp_path / "b.nii", phantoms.image(truth))
    )
    assert found["mean_dice"] == pytest.approx((2 / 3 + 0) / 2, abs=1e-5)
    assert (found["only_predicted"], found["only_reference"]) == ([], [77])


def test_parcels_count_as_cortex_where_the_other_side_has_only_cortex(tmp_path):
    def saved(name, *numbers):
        values = np.broadcast_to(np.array(numbers, np.int16), (4, 4, 6)).copy()
        return phantoms.saved(tmp_path / name, phantoms.image(values))

    plain = saved("aseg.nii", 2, 3, 3, 42, 42, 41)
    parcels = saved("aparc.nii", 2, 1001, 1035, 2001, 2035, 41)
    for pair in ((plain, parcels), (parcels, plain)):
        assert {r["label"]: r["dice"] for r in compare(*pair)["labels"]} == {
            2: 1,
            3: 1,
            41: 1,
            42: 1,
        }
    assert [row["label"] for row in compare(parcels, parcels)["labels"]][2:4] == [1001, 1035]


def test_bids_names_and_freesurfers_folders_are_paired(tmp_path):
    for subject, side in (("01", 2), ("010", 4)):
        cube(tmp_path / f"ours/sub-{subject}/anat/sub-{subject}_desc-brain_dseg.nii.gz", side=side)
        cube(tmp_path / f"manual/sub-{subject}_desc-manual_T1w_dseg.nii.gz", side=side)
        for name in ("aseg", "T1", "orig/001"):
            cube(tmp_path / f"fs/sub-{subject}/mri/{name}.mgz", side=side if name == "aseg" else 1)
    for reference in ("manual", "fs"):
        found = compare(tmp_path / "ours", tmp_path / reference)
        assert (found["mean_dice"], len(found["scans"]), found["failed"]) == (1, 2, {})


def test_labels_are_brought_to_freesurfers_conformed_grid(tmp_path):
    values = np.zeros((9, 12, 7), np.uint8)
    values[1:4, 2:9, 1:3], values[5:9, 3:5, 2:7] = 17, 53
    ours = phantoms.saved(tmp_path / "ours.nii", phantoms.image(values, (2, 2, 2), "PSL"))
    # The same labels, at 1 mm, inside a cube that is stored as FreeSurfer stores it.
    finer = np.pad(np.kron(values, np.ones((2, 2, 2), np.uint8)), [(5, 9), (3, 5), (10, 8)])
    to_ours = nib.affines.from_matvec(np.eye(3) / 2, np.multiply((5.5, 3.5, 10.5), -0.5))
    truth = nib.Nifti1Image(finer, nib.load(ours).affine @ to_ours)
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("PSL", "LIA")))
    truth = truth.as_reoriented(turn)
    nib.MGHImage(np.asarray(truth.dataobj), truth.affine).to_filename(tmp_path / "aseg.mgz")
    rows = compare(ours, tmp_path / "aseg.mgz")["labels"]
    assert [(row["label"], row["dice"], row["hd95_mm"]) for row in rows] == [(17, 1, 0), (53, 1, 0)]


def test_a_dicom_seg_is_read_with_its_label_numbers(tmp_path):
    pytest.importorskip("highdicom")
    folder = series.save(tmp_path / "dicom", series.slices())
    labels = '[segment.labels]\n17 = "mid"\n53 = "bright"'
    result = Segmenter(toys.model_folder(tmp_path / "m", labels=labels)).segment(folder)
    result.save(seg := tmp_path / "a.dcm")["record"].unlink()
    turned = result.image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    nifti = phantoms.saved(tmp_path / "b.nii", turned)
    for pair in ((seg, nifti), (nifti, seg), (seg, seg)):
        rows = compare(*pair)["labels"]
        assert [(row["label"], row["dice"]) for row in rows] == [(17, 1), (53, 1)]
        assert rows[0]["predicted_ml"] == pytest.approx(result.volumes["mid"], rel=1e-4)
    with pytest.raises(VoxwarpError, match="not on the other file's grid"):
        compare(seg, cube(tmp_path / "c.nii"))
    with pytest.raises(VoxwarpError, match="is not a DICOM SEG"):
        compare(next(folder.iterdir()), nifti)


def test_what_cant_be_compared(tmp_path):
    good = cube(tmp_path / "a.nii")
    for other, cause in (
        (cube(tmp_path / "b.nii", spacing=(1, 1, 1.5)), "up to 4.5 mm apart"),
        (cube(tmp_path / "c.nii", 0.5), "the value 0.5"),
        (cube(tmp_path / "d.nii", -3), "the value -3"),
        (phantoms.saved(tmp_path / "e.nii", phantoms.mri()), "40x36x30 against 10x10x10"),
        (tmp_path, "two files or two folders"),
        (tmp_path / "gone.nii", "does not exist"),
    ):
        with pytest.raises(VoxwarpError, match=cause):
            compare(other, good)


def test_a_cohorts_results_find_their_references(tmp_path, bands):
    scans = make_cohort(tmp_path / "in", 3)
    extras = {"masks": True, "masked": True, "probabilities": True}
    Segmenter(bands, **extras).segment_many(tmp_path / "in", tmp_path / "out")
    for name, values in scans.items():
        labels = phantoms.image(toys.bands(values).astype(np.uint8))
        phantoms.saved(tmp_path / f"truth/{name}_labels.nii.gz", labels)
    found = compare(tmp_path / "out", tmp_path / "truth")
    assert (found["mean_dice"], found["failed"], found["unmatched"]) == (1, {}, [])
    assert [(row["name"], row["scans"]) for row in found["labels"]] == [("mid", 3), ("bright", 3)]
    masks = [tmp_path / f"out/sub-0{n}/T1_bands_masks" for n in range(2)]
    assert list(compare(*masks)["scans"]) == ["bright.nii.gz", "mid.nii.gz"]


def test_no_file_is_paired_by_guesswork(tmp_path, capsys):
    for name in ("case_1_0000_seg", "case_10_seg", "case_3_t1", "case_3_t2", "case_5"):
        cube(tmp_path / f"ours/{name}.nii", side=2 if name == "case_10_seg" else 4)
    for number in (1, 10, 3, 4):
        cube(tmp_path / f"truth/case_{number}.nii.gz")
    assert main(["compare", str(tmp_path / "ours"), str(tmp_path / "truth"), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    dice = {name: scan["mean_dice"] for name, scan in found["scans"].items()}
    assert dice == {"case_1.nii.gz": 1, "case_10.nii.gz": pytest.approx(2 / 3)}
    assert list(found["failed"]) == ["case_3.nii.gz", "case_4.nii.gz"]
    assert len(found["unmatched"]) == 3
