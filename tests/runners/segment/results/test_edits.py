"""A file that differs from what voxwarp wrote is the user's."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from voxwarp.runners import Segmenter, VoxwarpError
from voxwarp.runners.segment import rebuild_tables

from .. import phantoms, releases, toys
from ..cohort.test_cohort import make_cohort, table_rows


def edit(path, change=None):
    """Change a file as an editor would, by default by erasing half of it. Returns its voxels."""
    image = nib.load(path, mmap=False)
    values = np.asarray(image.dataobj).copy()
    if change is None:
        values[: len(values) // 2] = 0
    else:
        values = change(values)
    nib.Nifti1Image(values, image.affine, image.header).to_filename(path)
    return values


@pytest.fixture
def labelled(tmp_path, bands):
    """Two scans, and the path of the first one's labels."""
    scans = make_cohort(tmp_path / "in", 2, (12, 10, 8))
    Segmenter(bands, masks=True, masked=True).segment_many(tmp_path / "in", tmp_path / "out")
    return scans, tmp_path / "out/sub-00/T1_bands.nii.gz"


def test_corrected_labels_are_kept_and_measured_whatever_else_changes(
    tmp_path, labelled, segment, bands
):
    (scans, path), out = labelled, tmp_path / "out"
    pictures = [path.with_name("T1_bands_preview.png"), *out.glob("review/*")]
    before = [picture.read_bytes() for picture in pictures]
    values, saved = edit(path), path.read_bytes()
    shutil.copytree(bands, model := tmp_path / "bands")
    assert segment("in", "-m", model, "-o", "out/", "--json").json["edited"] == ["sub-00/T1"]
    assert (
        sum(old != picture.read_bytes() for old, picture in zip(before, pictures, strict=True)) == 2
    )
    toys.model_folder(model, graph=toys.band_graph((100, 200)))
    done = segment("in", "-m", model, "-o", "out/", "--labels", "mid", "--json")
    assert done.json["kept"] == ["sub-00/T1"] and path.read_bytes() == saved
    assert "mix weights of bands" in done.err
    row, measures = table_rows(out)[0], table_rows(out, "measures.csv")[0]
    assert (row["status"], row["mid"]) == ("edited", f"{(values == 1).sum() / 1000:.3f}")
    scan = scans["sub-00/T1"]
    assert float(measures["mean_intensity"]) == pytest.approx(scan[values == 1].mean())
    mask = phantoms.voxels(path.with_name("T1_bands_masks") / "bright.nii.gz")
    np.testing.assert_array_equal(mask, values == 2)
    masked = phantoms.voxels(path.with_name("T1_bands_masked.nii.gz"))
    np.testing.assert_array_equal(masked, scan * (values > 0))
    assert segment("in", "-m", model, "-o", "out/", "--overwrite", "--json").json["edited"] == []
    np.testing.assert_array_equal(phantoms.voxels(path), toys.bands(scan, (100, 200)))


def test_a_corrected_mask_is_kept_and_measured(tmp_path, labelled, bands):
    mask = labelled[1].with_name("T1_bands_masks") / "mid.nii.gz"
    values, saved = edit(mask), mask.read_bytes()
    Segmenter(bands, labels="bright").segment_many(tmp_path / "in", tmp_path / "out")
    row = table_rows(tmp_path / "out")[0]
    assert (row["status"], row["mid"]) == ("edited", f"{values.sum() / 1000:.3f}")
    labelled[1].unlink()
    cohort = Segmenter(bands).segment_many(tmp_path / "in", tmp_path / "out")
    assert "--overwrite" in cohort.failed["sub-00/T1"] and mask.read_bytes() == saved


def test_the_table_takes_edits_without_the_scans_and_a_later_run_completes_them(
    tmp_path, labelled, bands
):
    values = edit(labelled[1], lambda values: np.where(values == 2, 9, values).astype(np.uint8))
    (tmp_path / "in").rename(tmp_path / "away")
    assert rebuild_tables(tmp_path / "out")["statuses"] == {"edited": 1, "ok": 1}
    row, preview = table_rows(tmp_path / "out")[0], labelled[1].with_name("T1_bands_preview.png")
    assert (row["bright"], row["label_9"]) == ("0.000", f"{(values == 9).sum() / 1000:.3f}")
    assert not table_rows(tmp_path / "out", "measures.csv")[0]["mean_intensity"]
    assert not preview.exists()
    Segmenter(bands).segment_many(tmp_path / "away", tmp_path / "out")
    assert table_rows(tmp_path / "out", "measures.csv")[0]["mean_intensity"] and preview.exists()


def test_labels_as_editors_save_them(tmp_path, labelled):
    path, expected = labelled[1], table_rows(tmp_path / "out", "measures.csv")[0]
    image = nib.Nifti1Image(phantoms.voxels(path).astype(np.float32), nib.load(path).affine)
    for saved in (image.as_reoriented([[2, -1], [0, 1], [1, -1]]), image.slicer[:, :-1]):
        saved.to_filename(path)
        rebuild_tables(tmp_path / "out")
        row = table_rows(tmp_path / "out", "measures.csv")[0]
        assert [row[key] for key in ("status", "ml", "mean_intensity")] == [
            "edited", expected["ml"], expected["mean_intensity"],
        ]  # fmt: skip


@pytest.mark.parametrize("damage", ["affine", "truncated", "record", "no record"])
def test_what_cant_be_measured_fails_and_is_not_replaced(tmp_path, labelled, bands, damage):
    path, record = labelled[1], labelled[1].with_name("T1_bands_volumes.json")
    if damage == "affine":
        nib.Nifti1Image(phantoms.voxels(path), np.diag([2, 2, 2, 1])).to_filename(path)
    elif damage == "truncated":
        path.write_bytes(path.read_bytes()[:60])
    elif damage == "record":
        record.write_text(json.dumps(json.loads(record.read_text()) | {"volumes": 3}))
    else:
        record.unlink()
    saved, call = path.read_bytes(), (tmp_path / "in", tmp_path / "out")
    assert list(Segmenter(bands).segment_many(*call).failed) == ["sub-00/T1"]
    assert path.read_bytes() == saved
    assert [row["status"] for row in table_rows(tmp_path / "out")] == ["failed", "ok"]
    assert not Segmenter(bands).segment_many(*call, overwrite=True).failed
    assert [row["status"] for row in table_rows(tmp_path / "out")] == ["ok", "ok"]


def test_a_single_result(tmp_path, segment, refused, bands, scan):
    call, path = ("-m", bands, "-o", "a.nii", "--json"), tmp_path / "a.nii"
    segment(scan, *call)
    values, saved = edit(path), path.read_bytes()
    done = segment(scan, *call)
    assert done.json["volumes"][0]["voxels"] == (values == 1).sum() and "was edited" in done.err
    other = phantoms.saved(tmp_path / "other.nii", phantoms.mri(seed=1))
    assert "--overwrite" in refused(other, *call[:-1])
    with pytest.raises(VoxwarpError, match="was edited"):
        Segmenter(bands).segment(scan).save(path)
    assert path.read_bytes() == saved
    assert segment(other, *call, "--overwrite").code == 0 and path.read_bytes() != saved


@pytest.mark.parametrize(
    ("release", "scan", "labels"),
    [
        ("0.1.0", "study", "cohort/sub-01/T1_bands.nii.gz"),
        ("0.2.0", "study/p1/T1.nii.gz", "single/out.nii"),
    ],
)
def test_an_edit_is_seen_in_a_release_that_kept_no_hash(tmp_path, segment, release, scan, labels):
    """The compressed labels are only shifted, so they keep the counts that the record has."""
    path = releases.unpacked(release, tmp_path) / labels
    edit(path, (lambda values: np.roll(values, 1, 0)) if labels.endswith("gz") else None)
    saved, output = path.read_bytes(), "cohort/" if scan == "study" else labels
    done = segment(scan, "-m", "bands", "-o", output, "--json")
    assert done.code == 0 and path.read_bytes() == saved
    assert done.json.get("edited") == ["sub-01/T1"] or done.json["status"] == "edited"


def test_a_releases_edited_mask_and_masked_scan_are_kept(tmp_path, segment):
    folder = releases.unpacked("0.2.0", tmp_path) / "single"
    paths = [folder / "out_masks/mid.nii.gz", folder / "out_masked.nii.gz"]
    mask, _ = map(edit, paths)
    saved = [path.read_bytes() for path in paths]
    done = segment("study/p1/T1.nii.gz", "-m", "bands", "-o", "single/out.nii", "--json")
    assert [path.read_bytes() for path in paths] == saved
    assert done.json["volumes"][0]["voxels"] == mask.sum() and "probabilities" in done.json["files"]
