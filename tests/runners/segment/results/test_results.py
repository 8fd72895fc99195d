"""What is written, under which names, and what is never replaced."""

import csv
import hashlib
import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import special

from voxwarp.runners import Cancelled, Segmenter
from voxwarp.runners.segment.inference import probabilities

from .. import phantoms, toys


def test_volumes_table_csv_and_record(tmp_path, segment, bands):
    image = phantoms.mri(spacing=(1, 2, 2.5))
    scan = phantoms.saved(tmp_path / "data" / "s.nii.gz", image)
    done = segment(scan, "-m", bands)
    counts = np.bincount(toys.bands(image.get_fdata()).ravel())
    assert done.out.split()[-3:] == ["2", "bright", f"{counts[2] * 0.005:.2f}"]
    rows = list(csv.DictReader((tmp_path / "s_bands_volumes.csv").read_text().splitlines()))
    assert [(r["name"], int(r["voxels"])) for r in rows] == [
        ("mid", counts[1]),
        ("bright", counts[2]),
    ]
    record = json.loads((tmp_path / "s_bands_volumes.json").read_text())
    assert record["volumes"][0]["ml"] == pytest.approx(counts[1] * 0.005)
    weights = hashlib.sha256((bands / "net.onnx").read_bytes()).hexdigest()
    assert record["model"]["weights_sha256"] == {"net.onnx": weights}
    assert record["input"]["sha256"] == hashlib.sha256(scan.read_bytes()).hexdigest()
    assert record["version"] == 2 and record["voxwarp"] and record["settings"]["grid"] == "input"


def test_awkward_names_stay_text_in_every_table(tmp_path):
    labels = '[segment.labels]\n1 = "=1+1"\n300 = "Große \\"V\\"\\nene"\n'
    labels += '[segment.colours]\n1 = "#0a0b0c"'
    result = Segmenter(toys.model_folder(tmp_path, labels=labels)).segment(phantoms.mri())
    files = result.save(tmp_path / "out.seg.nrrd")
    text = {
        kind: files[kind].read_text("utf-8-sig").splitlines()
        for kind in ("slicer", "itksnap", "volumes")
    }
    assert text["slicer"][2] == "1 =1+1 10 11 12 255" and len(text["slicer"][3].split()) == 6
    assert shlex.split(text["itksnap"][2]) == ["1", "10", "11", "12", "1", "1", "1", "=1+1"]
    assert shlex.split(text["itksnap"][3])[::7] == ["300", "Große 'V' ene"]
    assert text["volumes"][1].startswith("1,'=1+1,")
    saved = sitk.ReadImage(files["labels"])
    assert saved.GetMetaData("Segment1_LabelValue") == "300"
    assert np.unique(sitk.GetArrayFromImage(saved)).tolist() == [0, 1, 300]


def test_chosen_labels(segment, refused, bands, scan):
    for choice in ("Bright", " 2 ,"):
        done = segment(scan, "-m", bands, "--labels", choice, "-o", "out.nii", "--json")
        assert [row["name"] for row in done.json["volumes"]] == ["bright"]
        np.testing.assert_array_equal(phantoms.voxels("out.nii"), 2 * (phantoms.voxels(scan) > 600))
    assert "did you mean 'bright'" in refused(scan, "-m", bands, "--labels", "brihgt", code=2)


@pytest.mark.parametrize("in_memory", [0, 1 << 30])
def test_probabilities(tmp_path, segment, scan, monkeypatch, in_memory):
    monkeypatch.setattr(probabilities, "_IN_MEMORY", in_memory)
    steps = 'before = [{ step = "orient", axes = "SLP" }, { step = "crop" }]'
    model = toys.model_folder(tmp_path / "model", segment=steps)
    done = segment(scan, "-m", model, "--probabilities", "--json")
    found, values = nib.load(done.json["files"]["probabilities"]), phantoms.voxels(scan)
    expected = np.moveaxis(special.softmax(toys.band_logits(values), axis=0), 0, -1)
    np.testing.assert_allclose(found.get_fdata()[values > 0], expected[values > 0], atol=1e-5)
    assert found.dataobj[0, 0, 0].tolist() == [1, 0, 0]  # cropped away
    assert done.json["probability_labels"] == [0, 1, 2]


@pytest.mark.parametrize("codes", ["RAS", "ILP"])
def test_the_preview_shows_the_patients_right_on_the_left(tmp_path, codes):
    values = np.full((40, 40, 20), 100, np.int16)
    values[30:38, 30:38, 15:19] = 900  # right, front, top
    scan = phantoms.image(values, (1, 1, 2))
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", codes)))
    model = toys.model_folder(tmp_path, labels=toys.LABELS + '[segment.colours]\n2 = "#0000ff"')
    files = (
        Segmenter(model).segment(scan.as_reoriented(turn)).save(tmp_path / "a.nii", preview=True)
    )
    for panel in np.hsplit(cv2.imread(str(files["preview"])).astype(int), 3):
        rows, columns = np.nonzero(panel[..., 0] > panel[..., 2] + 40)
        assert len(rows) > 5000 and rows.max() < 200 and columns.max() < 200


def test_the_preview_shows_a_white_label_in_colour(tmp_path):
    values = np.full((40, 40, 20), 100, np.int16)
    values[10:30, 10:30, 5:15] = 900
    model = toys.model_folder(tmp_path, labels=toys.LABELS + '[segment.colours]\n2 = "#f5f5f5"')
    result = Segmenter(model).segment(phantoms.image(values, (1, 1, 2)))
    files = result.save(tmp_path / "a.nii", preview=True)
    assert np.ptp(cv2.imread(str(files["preview"]))[200, 200]) > 30
    assert "245 245 245" in files["slicer"].read_text()


@pytest.mark.parametrize("kind", [np.int64, np.float16, np.float32])
def test_an_array_with_an_affine(bands, kind):
    image, segmenter = phantoms.mri(spacing=(1, 2, 3), codes="PIL"), Segmenter(bands)
    values = np.asarray(image.dataobj).astype(kind)
    result = segmenter.segment(values, affine=image.affine.tolist())
    np.testing.assert_array_equal(result.labels, toys.bands(values))
    np.testing.assert_array_equal(result.image.affine, image.affine)
    assert result.volumes["bright"] == pytest.approx((values > 600).sum() * 0.006)
    for arguments, cause in (
        ((values,), "needs an affine"),
        ((values, np.eye(3)), "4x4"),
        ((values, np.diag([1, 0, 1, 1])), "singular"),
        ((values[0], np.eye(4)), "2D"),
        ((image, np.eye(4)), "goes with a NumPy array"),
    ):
        with pytest.raises(ValueError, match=cause):
            segmenter.segment(*arguments)


def test_a_default_name_replaces_nothing(tmp_path, segment, bands, scan):
    (tmp_path / "scan_bands_volumes.csv").write_text("mine")
    outputs = [segment(scan, "-m", bands, "--json").json["output"] for _ in range(2)]
    assert outputs == ["scan_bands-2.nii.gz", "scan_bands-3.nii.gz"]
    assert (tmp_path / "scan_bands_volumes.csv").read_text() == "mine"


def test_a_named_output_replaces_only_an_earlier_result(tmp_path, segment, refused, bands, scan):
    assert segment(scan, "-m", bands, "-o", "a.nii", "--preview").code == 0
    assert segment(scan, "-m", bands, "-o", "a.nii").code == 0
    assert not (tmp_path / "a_preview.png").exists()  # it would show other labels
    (tmp_path / "a_preview.png").write_text("mine")
    assert "a_preview.png: is in the way" in refused(scan, "-m", bands, "-o", "a.nii", "--preview")
    (tmp_path / "a_volumes.json").write_text('{"format": "voxwarp-segment", "version": 3}')
    assert "upgrade voxwarp" in refused(scan, "-m", bands, "-o", "a.nii")


def test_wrong_outputs(refused, bands, scan):
    assert "the scan itself" in refused(scan, "-m", bands, "-o", scan.name, code=2)
    assert "must end in" in refused(scan, "-m", bands, "-o", "labels.png", code=2)
    assert "not a folder" in refused(scan, "-m", bands, "-o", scan / "a.nii")
    assert "needs a folder" in refused(scan, scan, "-m", bands, "-o", "a.nii", code=2)
    stray = refused(scan, "-m", bands, "-o", "a.nii", "--preview", "a.png", code=2)
    assert "a.png: was taken for another scan" in stray


def test_a_call_that_waits_its_turn_can_be_cancelled(bands):
    segmenter, (running, release, cancel) = Segmenter(bands), [threading.Event() for _ in range(3)]

    def hold(stage, *_):
        if stage == "segmenting":
            running.set()
            assert release.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(segmenter.segment, phantoms.mri(), progress=hold)
        assert running.wait(60)
        cancel.set()
        with pytest.raises(Cancelled):
            segmenter.segment(phantoms.mri(), cancel=cancel)
        release.set()
        assert first.result().labels.max() == 2


def test_cancelling(tmp_path):
    segmenter = Segmenter(toys.model_folder(tmp_path, network="window = [8, 8, 8]"))
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        segmenter.segment(
            phantoms.mri(), cancel=cancel, progress=lambda _, n, __: n > 3 and cancel.set()
        )
    assert segmenter.segment(phantoms.mri()).labels.max() == 2
