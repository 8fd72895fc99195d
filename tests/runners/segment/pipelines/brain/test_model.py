"""The shipped weights on real scans, against labels from other programs."""

import csv
import json
import re

import nibabel as nib
import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from training import references
from training.scoring import LARGER, PARCELS, Model, compare, compare_regions, dice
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
from voxwarp.runners.segment.results.colours import viewer_labels
from voxwarp.runners.segment.results.record import RECORD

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
    assert mean_dice(labels, load("brain/seeg_aseg")[0]) > 0.765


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


@pytest.fixture(scope="module")
def small_head(model, load):
    scan, affine = load("people/nichart_04_t1")
    return scan, affine, *model(scan, affine)


TURNS = {
    "back to front": (0, 0, 180),
    "upside down": (0, 180, 0),
    "a quarter about the vertical": (0, 0, 90),
}


@pytest.mark.parametrize("turn", TURNS)
def test_a_header_that_is_off_by_quarter_turns_changes_no_label(model, small_head, turn):
    scan, affine, expected, plain = small_head
    wrong = np.eye(4)
    wrong[:3, :3] = Rotation.from_rotvec(TURNS[turn], degrees=True).as_matrix().round()
    labels, report = model(scan, wrong @ affine)
    np.testing.assert_array_equal(labels, expected)
    (warning,) = report.warnings()
    assert "left and right may be swapped" in warning and not any(plain.warnings())


def test_a_cavity_that_opens_into_a_ventricle_is_left_out_and_named(model, head):
    scan, affine, plain, _ = head
    atrium = np.argwhere(plain == 43)
    atrium = atrium[atrium[:, 2] < np.quantile(atrium[:, 2], 0.2)].mean(0)  # The axes are LIA.
    offsets = np.ix_(*(np.arange(256) - centre for centre in np.add(atrium, (-14, -20, 0))))
    cavity = sum(offset**2 for offset in offsets) < 24**2
    fluid = np.random.default_rng(0).normal(np.median(scan[plain == 43]), 2, scan.shape)
    labels, report = model(np.where(cavity, fluid, scan).astype(np.float32), affine)
    assert (labels == 43).sum() == pytest.approx((plain == 43).sum(), rel=0.3)
    assert (labels[cavity & (plain != 43)] > 0).mean() < 0.1
    (warning,) = report.warnings()
    assert "a cavity of about" in warning and "on the right" in warning


def test_a_tumour_is_left_out_and_named(model, head):
    """Its core is dark and its rim bright, as in a glioblastoma with a contrast agent."""
    scan, affine, plain, _ = head
    white = np.median(scan[plain == 2])
    centre = np.argwhere(plain == 11).mean(0) + np.array((18, -28, 10))  # The axes are LIA.
    offsets = np.ix_(*(np.arange(256) - along for along in centre))
    radius = np.sqrt(sum(offset**2 for offset in offsets))
    tumour = white * np.where(radius < 14, 0.45, 1.4) + np.random.default_rng(0).normal(0, 3, 256)
    labels, report = model(np.where(radius < 19, tumour, scan).astype(np.float32), affine)
    assert (labels[radius < 18] > 0).mean() < 0.1
    (warning,) = report.warnings()
    assert "a mass of about" in warning and "on the left" in warning


def test_the_regions_match_freesurfers_and_add_up_to_the_cortex(model, shared, tmp_path, capsys):
    path = shared / "volumes/people/visualqc_t1.mgz"
    out = tmp_path / "parcels.nii.gz"
    arguments = ["--model", "brain-parcels", "--precision", "fp32", "--device", "cpu"]
    assert main(["segment", str(path), "-o", str(out), *arguments]) == 0
    scan, labels = references.Volume.load(path), np.asarray(nib.load(out).dataobj)
    plain = model(scan.data, scan.affine)[0]
    np.testing.assert_array_equal(references.from_freesurfer(labels), plain)
    assert np.unique(labels[labels > 255]).tolist() == PARCELS
    truth = references.Volume.load(path.with_name("visualqc_aparc+aseg.mgz")).data.astype(int)
    assert compare_regions(labels, truth).mean() > 0.65

    record = RECORD.read(tmp_path / "parcels_volumes.json")
    shown = {label["name"]: label["colour"] for label in viewer_labels(record.volumes)}
    assert shown["ctx-lh-precentral"] == shown["ctx-rh-precentral"] == "#3c14dc"

    ml = dict(re.findall(r"(left_\w+_cortex) +([\d.]+)", capsys.readouterr().out))
    lobes = ("frontal", "parietal", "temporal", "occipital", "cingulate", "insular")
    left = [float(ml[f"left_{lobe}_cortex"]) for lobe in lobes]
    assert sum(left) == pytest.approx((plain == 3).sum() / 1000, abs=0.05)
    assert left[0] > left[1] > left[3] > left[4] > left[5]


def test_a_stripped_and_z_scored_brain_is_labelled_as_before(model, shared):
    scan, mask = (
        references.Volume.load(shared / f"volumes/people/visualqc_{name}.mgz")
        for name in ("t1", "aparc+aseg")
    )
    brain = scan.data[mask.data > 0]
    scores = np.where(mask.data > 0, (scan.data - brain.mean()) / brain.std(), 0)
    labels, report = model(scores, scan.affine)
    assert (report.contrast, *report.warnings()) == ("T1",)
    assert np.count_nonzero(labels) == pytest.approx(len(brain), rel=0.05)
    assert compare(labels, references.from_freesurfer(mask.data))[0].mean() > 0.82


@pytest.mark.parametrize(("maker", "least"), [("by_freesurfer", 0.83), ("by_hand", 0.805)])
def test_a_real_t1_against_its_reference_labels(model, shared, maker, least):
    _, scan, truth = next(getattr(references, maker)([shared / "volumes/people"]))
    assert compare(model(scan.data, scan.affine)[0], truth)[0].mean() > least


def test_a_scan_without_a_brain_gets_a_warning(shared, tmp_path, capsys):
    scan = shared / "volumes/body/mr_small.nii.gz"
    assert (
        main(
            ["segment", str(scan), "-o", str(tmp_path / "out.nii.gz"), "--model", "brain", "--json"]
        )
        == 0
    )
    assert "not a plausible brain" in capsys.readouterr().out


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
    assert LOW < report.signs.score < t1_report.quality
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
    scan, affine, labels, whole = head
    first = np.argwhere(labels)[:, 1].min() + 25  # the second axis runs downwards
    cut = np.pad(scan[:, first:], [(0, 0), (first * padded, 0), (0, 0)])
    _, report = model(cut, affine)
    assert any("touches the edge" in warning for warning in report.warnings())
    assert report.findings()["intracranial_absent"] == "the brain is cut off"
    assert report.quality < 0.85 * whole.quality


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


def test_no_layer_is_dead_or_ignored_or_near_float16s_limit(load, monkeypatch):
    inputs, start = {}, Sessions.start

    def record(sessions, graph, x):
        if x.ndim == 2:  # A head is given the brain piece by piece.
            inputs[graph] = np.hstack([inputs.get(graph, x[:, :0]), x[:, ::16]])
        inputs.setdefault(graph, np.array(x))
        return start(sessions, graph, x)

    monkeypatch.setattr(Sessions, "start", record)
    model = Model(fetch(load_config("brain"))["brain.npz"], regions=True)
    for name in ("nichart_04_t1", "nichart_04_flair", "niivue_pd"):
        model(references.Volume(*load(f"people/{name}")))
    assert len(inputs) == 9
    for graph, x in inputs.items():
        network = onnx.load(graph)
        layers = [node.output[0] for node in network.graph.node if node.op_type == "Relu"]
        joins = [node.input for node in network.graph.node if node.op_type == "Add" and x.ndim == 5]
        names = list({*layers, *(name for join in joins for name in join)})
        network.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        session = onnxruntime.InferenceSession(
            network.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        middle = x[:, :, 8:40, 24:72, 16:64] if x.ndim == 5 and x.shape[2] >= 80 else x
        values = dict(zip(names, session.run(names, {"x": middle}), strict=True))
        for layer in layers:
            peaks = values[layer].max((0, 2, 3, 4) if x.ndim == 5 else 1)
            assert (peaks > 0).mean() > 0.9, (graph.name, layer)
            assert peaks.max() < 1000, (graph.name, layer)
        assert joins or x.ndim == 2
        for join in joins:  # A coarse level may be live and yet too faint to change any answer.
            fine, coarse = (values[name].std((0, 2, 3, 4)).mean() for name in join)
            assert coarse > 0.3 * fine, graph.name
