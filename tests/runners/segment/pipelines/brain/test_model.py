"""The shipped weights on real scans, against labels from other programs."""

import csv
import json

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from training import references
from training.scoring import LARGER, compare, dice
from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners.cli import main
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import PlacedField
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain import pipeline
from voxwarp.runners.segment.pipelines.brain.pipeline import BrainModel
from voxwarp.runners.segment.pipelines.brain.plausibility import doubts
from voxwarp.runners.segment.pipelines.brain.quality import LOW

STRUCTURES = [2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 14, 15, 16, 17, 18, 26, 28]
STRUCTURES += [41, 42, 43, 44, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60]


def mean_dice(labels, truth):
    return np.mean([dice(labels == number, truth == number) for number in STRUCTURES])


@pytest.fixture(scope="module")
def model():
    brain, context = (
        BrainModel(fetch(load_config("brain"))["brain.npz"]),
        RunContext(Sessions("cpu", "fp32")),
    )
    return lambda scan, affine, *store: brain(PlacedField(Stored(scan), affine), context, *store)


@pytest.fixture(scope="module")
def load(shared):
    def read(name):
        image = nib.load(shared / f"volumes/{name}.nii.gz")
        return image.get_fdata(dtype=np.float32), image.affine

    return read


@pytest.fixture(scope="module")
def head(model, load):
    scan, affine = load("brain/brainchop_t1")
    return scan, affine, *model(scan, affine)


def test_a_head_gets_every_structure_on_its_side_and_nothing_outside(head, load):
    _, _, labels, report = head
    assert (report.contrast, *report.warnings()) == ("T1",)
    assert np.unique(labels).tolist() == [0, *STRUCTURES]
    hippocampi = load("brain/brainchop_hippodeep_hippocampi")[0]
    assert dice(labels == 17, hippocampi == 1) > 0.82
    assert dice(labels == 53, hippocampi == 2) > 0.82
    assert ndimage.label(labels)[1] == 1
    assert (load("brain/brainchop_deepbet")[0][labels > 0] > 0).mean() > 0.99


def test_a_stripped_and_saturated_scan_against_freesurfer(model, load):
    labels, report = model(*load("brain/seeg_t1_stripped"))
    assert (report.contrast, *report.warnings()) == ("T1",)
    assert report.findings()["intracranial_absent"] == "the skull has been stripped"
    assert mean_dice(labels, load("brain/seeg_aseg")[0]) > 0.76


def test_a_coarse_tilted_rescaled_head_on_a_long_neck(model, head):
    scan, affine, labels, _ = head
    scan, labels, affine = scan[::2, ::2, ::2], labels[::2, ::2, ::2], affine * (2, 2, 2, 1)
    neck = np.argwhere(scan > 0)[:, 1].max() - 1  # the second axis runs downwards
    rows = np.minimum(np.arange(neck + 100), neck)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec((30, 15, -15), degrees=True).as_matrix()
    stored = {}

    def store(number, box, values):
        stored.setdefault(number, np.zeros(scan[:, rows].shape, np.float32))[box] = values

    result, report = model(scan[:, rows] * 900 - 4000, turn @ affine, store)
    assert not report.doubts and "header" not in "".join(report.warnings())
    assert not result[:, neck + 5 :].any()  # the scan ends inside the brain stem
    assert mean_dice(result[:, :neck], labels[:, :neck]) > 0.8

    assert sorted(stored) == [0, *STRUCTURES]
    total = sum(stored.values())
    np.testing.assert_allclose(total[(total > 0) | (result > 0)], 1, atol=0.01)
    for number in (10, 49, 16):
        assert dice(stored[number] > 0.5, result == number) > 0.95


def test_a_header_with_its_axes_mixed_up_gets_a_warning(model, load):
    scan, affine = load("people/nichart_04_t1")
    _, report = model(scan, affine[[2, 1, 0, 3]])  # a mirror image, lying on its side
    (warning,) = report.warnings()
    assert "left and right may be swapped" in warning
    assert report.turn_degrees == pytest.approx(90, abs=15)


def test_a_scan_without_a_brain_is_labelled_by_default_with_a_warning(shared, tmp_path, capsys):
    scan = shared / "volumes/body/mr_small.nii.gz"
    assert main(["segment", str(scan), "-o", str(tmp_path / "out.nii.gz"), "--json"]) == 0
    summary, messages = capsys.readouterr()
    assert "chose the model brain" in messages
    assert "not a plausible brain" in summary


@pytest.mark.parametrize("shape", [(40, 40, 40), (1, 1, 1)])
def test_a_blank_scan_has_no_brain(model, shape):
    labels, report = model(np.full(shape, 7, np.float32), np.eye(4))
    assert not labels.any()
    assert (report.doubts, report.quality) == (["no brain was found"], 0)


def test_each_kind_of_doubt(head):
    scan, _, labels, _ = head
    assert doubts(labels, scan, 0.001, 3) == []
    assert "like a mask" in doubts(labels, labels, 0.001, 3)[0]
    assert doubts(labels, scan, 0.001, 12) == ["its shape is unlike a brain's"]
    assert doubts(labels, scan, 0.008, 3)[0].startswith("its volume is")
    assert doubts(labels * (labels != 42), scan, 0.001, 3) == [
        "it lacks 1 of its structures",
        "its hemispheres differ in size by over a third",
    ]


@pytest.mark.parametrize(
    ("person", "kind", "contrast", "least"),
    [("nichart_04", "flair", "FLAIR", 0.78), ("niivue", "pd", "PD", 0.78)],
)
def test_another_contrast_agrees_with_the_persons_t1(model, load, person, kind, contrast, least):
    scan, t1 = (references.Volume(*load(f"people/{person}_{name}")) for name in (kind, "t1"))
    (labels, report), (of_t1, t1_report) = (model(v.data, v.affine) for v in (scan, t1))
    to_t1 = references.align(scan, labels > 0, t1, of_t1 > 0)
    expected = ndimage.affine_transform(of_t1, to_t1, 0, labels.shape, order=0)
    assert (report.contrast, t1_report.contrast) == (contrast, "T1")
    assert compare(labels, expected)[0][LARGER].mean() > least
    assert LOW < report.quality < t1_report.quality
    assert report.cut_off == (kind == "pd")  # its slices end below the top of the brain
    if kind == "flair":
        assert report.intracranial_ml == pytest.approx(t1_report.intracranial_ml, rel=0.05)


def test_the_noise_around_an_mp2rage_changes_little(model, head):
    """The scan's own contrast, as the ratio of two noisy signals that are weak in air and bone."""
    scan, affine, labels, plain = head
    level = scan / np.median(scan[labels == 2])
    angle = np.arcsin(np.interp(level, (0.25, 0.65, 1, 1.6), (-0.9, -0.15, 0.6, 0.95))) / 2
    strength = np.where(labels > 0, 1, np.clip(level / 0.22, 0, 1) ** 2)
    noise = 0.03 * np.random.default_rng(0).standard_normal((2, *scan.shape, 2), np.float32)
    a, b = noise.view(np.complex64)[..., 0] + strength * np.stack([np.sin(angle), np.cos(angle)])
    uniform = 0.5 + (a.conj() * b).real / (abs(a) ** 2 + abs(b) ** 2)
    result, report = model(uniform.astype(np.float32), affine)
    assert (report.contrast, *report.warnings()) == ("T1",)
    assert mean_dice(result, labels) > 0.85
    assert report.intracranial_ml == pytest.approx(plain.intracranial_ml, rel=0.06)


@pytest.mark.parametrize("padded", [False, True])
def test_a_brain_without_its_top_gets_a_warning_and_no_intracranial_volume(model, head, padded):
    scan, affine, labels, _ = head
    first = np.argwhere(labels)[:, 1].min() + 25  # the second axis runs downwards
    cut = np.pad(scan[:, first:], [(0, 0), (first * padded, 0), (0, 0)])
    _, report = model(cut, affine)
    assert any("touches the edge" in warning for warning in report.warnings())
    assert report.findings()["intracranial_absent"] == "the brain is cut off"


def test_a_mask_is_no_head(model, load):
    _, report = model(*load("brain/brainchop_deepbet"))
    assert report.quality < 0.5
    assert "not a plausible brain" in next(report.warnings())


def test_a_scan_drowned_in_noise_scores_as_low_as_it_is(model, head):
    scan, affine, labels, plain = head
    noise = np.random.default_rng(0).standard_normal(scan.shape, np.float32)
    result, report = model(scan + noise * 0.8 * np.median(scan[labels == 2]), affine)
    assert mean_dice(result, labels) < LOW
    assert report.quality < LOW < plain.quality
    assert any(report.warnings())


def test_weights_laid_out_as_the_first_releases_still_label_a_t1(head, tmp_path):
    scan, affine, labels, _ = head
    with np.load(fetch(load_config("brain"))["brain.npz"]) as archive:
        old = {name: archive[name] for name in archive if not name.startswith("labeller_")}
    old |= {name: values[:4] for name, values in old.items() if name.startswith("locator.out")}
    np.savez(tmp_path / "brain.npz", **old)
    context = RunContext(Sessions("cpu", "fp32"))
    result, report = BrainModel(tmp_path / "brain.npz")(PlacedField(Stored(scan), affine), context)
    assert mean_dice(result, labels) > 0.999
    assert "intracranial_ml" not in report.findings()


def test_the_findings_reach_the_record_and_the_tables(shared, tmp_path, capsys):
    scan = str(shared / "volumes/people/nichart_03_t1.nii.gz")
    assert main(["segment", scan, "-o", str(tmp_path / "one.nii.gz")]) == 0
    record = json.loads((tmp_path / "one_volumes.json").read_text())
    brain_ml = sum(row["ml"] for row in record["volumes"])
    assert 1.1 < record["intracranial_ml"] / brain_ml < 1.5
    assert (record["contrast"], record["warnings"]) == ("T1", [])
    assert f"{record['intracranial_ml']:.2f}" in capsys.readouterr().out

    assert main(["segment", scan, "-o", f"{tmp_path}/study/"]) == 0
    (row,) = csv.DictReader((tmp_path / "study/volumes.csv").read_text().splitlines())
    assert [float(row[key]) for key in ("intracranial_ml", "quality")] == [
        record["intracranial_ml"],
        record["quality"],
    ]


def test_thick_slices_that_end_at_the_cerebellums_tip_are_not_cut_off(model, load):
    _, report = model(*load("people/torchio_t2"))  # its fluid is dark, whatever its name says
    assert (report.contrast, *report.warnings()) == ("FLAIR",)


def test_a_wrong_first_guess_at_the_contrast_is_put_right(model, load, monkeypatch):
    scan = load("people/nichart_03_flair")
    expected, _ = model(*scan)
    monkeypatch.setattr(pipeline, "likely_families", lambda *_: ("t2", "flair"))
    labels, report = model(*scan)
    assert report.contrast == "FLAIR"
    np.testing.assert_array_equal(labels, expected)
