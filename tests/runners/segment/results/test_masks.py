"""Masks, the masked scan, and each label's intensities."""

import csv

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from voxwarp.runners import Segmenter, VoxwarpError
from voxwarp.runners.segment.geometry import fields

from .. import phantoms, toys
from ..cohort.test_cohort import make_cohort


def test_a_mask_for_each_structure_and_the_masked_scan(tmp_path, segment, bands):
    image = phantoms.mri(spacing=(1, 2, 3), codes="PIL")
    scan, values = phantoms.saved(tmp_path / "s.nii", image), np.asarray(image.dataobj)
    assert segment(scan, "-m", bands, "-o", "a.nii.gz", "--masks", "--masked").code == 0
    assert sorted(p.name for p in tmp_path.glob("a_masks/*")) == ["bright.nii.gz", "mid.nii.gz"]
    result = Segmenter(bands).segment(image)
    for label, name in ((1, "mid"), (2, "bright")):
        for mask in (nib.load(f"a_masks/{name}.nii.gz"), result.mask(name), result.mask(label)):
            np.testing.assert_array_equal(mask.dataobj, toys.bands(values) == label)
            np.testing.assert_array_equal(mask.affine, image.affine)
            assert mask.get_data_dtype() == np.uint8
    for masked in (nib.load("a_masked.nii.gz"), result.masked()):
        np.testing.assert_array_equal(masked.dataobj, values * (values > 300))
        assert masked.get_data_dtype() == np.int16
    with pytest.raises(VoxwarpError, match="did you mean 'bright'"):
        result.mask("brihgt")


def test_the_masked_scan_keeps_its_values_and_is_air_around_a_ct(tmp_path, bands, monkeypatch):
    monkeypatch.setattr(fields, "CHUNK_VOXELS", 5000)
    units = np.asarray(phantoms.ct().dataobj)
    stored = phantoms.image((2 * (units + 1024) + 1).astype(np.uint16))
    stored.header.set_slope_inter(0.5, -1024)
    model = toys.model_folder(tmp_path / "m", graph=toys.band_graph((0, 100)))
    result = Segmenter(model, masked=True).segment(phantoms.saved(tmp_path / "ct.nii", stored))
    masked = nib.load(result.save(tmp_path / "out.nii")["masked"])
    np.testing.assert_array_equal(masked.dataobj, np.where(units >= 0, units + 0.5, -1000))
    precise = phantoms.blobs((9, 8, 7)) * 900 + 1e-9
    masked = Segmenter(bands).segment(phantoms.image(precise)).masked()
    np.testing.assert_array_equal(masked.dataobj, precise * (precise > 300.5))


def test_every_channel_is_masked(tmp_path):
    model = toys.model_folder(tmp_path, graph=toys.band_graph(shape=(1, 2, "d", "h", "w")))
    images = [phantoms.mri(seed=seed) for seed in range(2)]
    values = np.stack([image.dataobj for image in images], -1)
    saved = Segmenter(model, masked=True).segment(images).save(tmp_path / "a.nii")
    np.testing.assert_array_equal(
        phantoms.voxels(saved["masked"]), values * (values[..., 1:] > 300)
    )


def test_any_name_gives_a_file_of_its_own_inside_the_folder(tmp_path):
    labels = '[segment.labels]\n1 = "../a/b"\n2 = "A b"\n3 = "nul"\n4 = "?"'
    model = toys.model_folder(tmp_path, labels=labels, graph=toys.band_graph((1, 2, 3, 4)))
    folder = Segmenter(model, masks=True).segment(phantoms.mri()).save(tmp_path / "a.nii")["masks"]
    stems = sorted(path.name.removesuffix(".nii.gz") for path in folder.iterdir())
    assert stems == ["2_A_b", "3_nul", "a_b", "label"]


def test_only_an_earlier_results_masks_are_replaced(tmp_path, segment, refused, bands, scan):
    call, folder = (scan, "-m", bands, "-o", "a.nii"), tmp_path / "a_masks"
    assert segment(*call, "--masks", "--masked").code == 0
    (folder / "edited.nii.gz").write_text("mine")
    assert segment(*call, "--masks", "--labels", "mid").code == 0
    assert sorted(path.name for path in folder.iterdir()) == ["edited.nii.gz", "mid.nii.gz"]
    assert not (tmp_path / "a_masked.nii.gz").exists()
    (folder / "bright.nii.gz").write_text("mine")
    assert "bright.nii.gz: is in the way" in refused(*call, "--masks")
    assert segment(*call).code == 0
    assert sorted(path.name for path in folder.iterdir()) == ["bright.nii.gz", "edited.nii.gz"]
    assert "a_masks: is in the way" in refused(*call, "--masks")
    assert "its own grid" in refused(*call, "--masked", "--grid", "model", code=2)


def test_a_cohort_gets_them_resumes_and_takes_none_for_a_scan(tmp_path, segment, bands):
    scans, call = make_cohort(tmp_path, 2), (".", "-m", bands, "-o", "./", "--json")
    assert segment(*call).code == 0
    assert segment(*call, "--masks", "--masked").json["kept"] == []
    (tmp_path / "sub-01/T1_bands_masks/mid.nii.gz").unlink()
    again = segment(*call, "--masks", "--masked").json
    assert (again["kept"], list(again["results"])) == (["sub-00/T1"], list(scans))
    for name, values in scans.items():
        mask = phantoms.voxels(f"{name}_bands_masks/mid.nii.gz")
        np.testing.assert_array_equal(mask, toys.bands(values) == 1)
        masked = phantoms.voxels(f"{name}_bands_masked.nii.gz")
        np.testing.assert_array_equal(masked, values * (values > 300))
    row = list(csv.DictReader((tmp_path / "measures.csv").read_text().splitlines()))[1]
    values = scans[row["scan"]]
    assert float(row["mean_intensity"]) == pytest.approx(values[values > 600].mean())
    assert float(row["sd_intensity"]) == pytest.approx(values[values > 600].std())


def test_intensities_are_scipys_and_an_absent_label_has_none(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "CHUNK_VOXELS", 5000)
    model = toys.model_folder(tmp_path, graph=toys.band_graph((300.5, 600.5, 5000)), labels="")
    scan = phantoms.mri(codes="SLP")
    result, values = Segmenter(model).segment(scan), scan.get_fdata()
    table = result.save(tmp_path / "a.nii")["volumes"].read_text().splitlines()
    assert table[0] == "label,name,voxels,ml,mean_intensity,sd_intensity,cut_off"
    assert table[3] == "3,label_3,0,0.0,,,False"
    for rows in (result.summary()["volumes"], list(csv.DictReader(table))):
        for label, row in enumerate(rows[:2], 1):
            where = (values, toys.bands(values), label)
            assert float(row["mean_intensity"]) == pytest.approx(ndimage.mean(*where))
            assert float(row["sd_intensity"]) == pytest.approx(ndimage.standard_deviation(*where))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("end", [0, -1])
def test_a_label_at_any_face_is_cut_off(bands, axis, end):
    values = np.zeros((9, 8, 7), np.int16)
    values[1:-1, 1:-1, 1:-1] = 400
    np.moveaxis(values, axis, 0)[end, 3, 3] = 700
    rows = Segmenter(bands).segment(phantoms.image(values)).summary()["volumes"]
    assert [row["cut_off"] for row in rows] == [False, True]
