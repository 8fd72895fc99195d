"""The shipped weights on real scans, against labels from other programs."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from training.evaluate import STRUCTURES, dice, scores
from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners.cli import main
from voxwarp.runners.segment.geometry.fields import Stored
from voxwarp.runners.segment.geometry.oblique import PlacedField
from voxwarp.runners.segment.inference.context import RunContext
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.pipelines.brain.pipeline import BrainModel
from voxwarp.runners.segment.pipelines.brain.plausibility import doubts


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
    _, _, labels, reasons = head
    assert not reasons
    assert np.unique(labels).tolist() == [0, *STRUCTURES]
    hippocampi = load("brain/brainchop_hippodeep_hippocampi")[0]
    assert dice(labels == 17, hippocampi == 1) > 0.82
    assert dice(labels == 53, hippocampi == 2) > 0.82
    assert ndimage.label(labels)[1] == 1
    assert (load("brain/brainchop_deepbet")[0][labels > 0] > 0).mean() > 0.99


def test_a_stripped_and_saturated_scan_against_freesurfer(model, load):
    labels, reasons = model(*load("brain/seeg_t1_stripped"))
    assert not reasons
    assert np.mean(list(scores(labels, load("brain/seeg_aseg")[0]).values())) > 0.76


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

    result, reasons = model(scan[:, rows] * 900 - 4000, turn @ affine, store)
    assert not reasons
    assert not result[:, neck + 5 :].any()  # the scan ends inside the brain stem
    assert np.mean(list(scores(result[:, :neck], labels[:, :neck]).values())) > 0.8

    assert sorted(stored) == [0, *STRUCTURES]
    total = sum(stored.values())
    np.testing.assert_allclose(total[(total > 0) | (result > 0)], 1, atol=0.01)
    for number in (10, 49, 16):
        assert dice(stored[number] > 0.5, result == number) > 0.95


def test_a_scan_without_a_brain_is_labelled_by_default_with_a_warning(shared, tmp_path, capsys):
    scan = shared / "volumes/body/mr_small.nii.gz"
    assert main(["segment", str(scan), "-o", str(tmp_path / "out.nii.gz"), "--json"]) == 0
    summary, messages = capsys.readouterr()
    assert "chose the model brain" in messages
    assert "not a plausible brain" in summary


@pytest.mark.parametrize("shape", [(40, 40, 40), (1, 1, 1)])
def test_a_blank_scan_has_no_brain(model, shape):
    labels, reasons = model(np.full(shape, 7, np.float32), np.eye(4))
    assert not labels.any()
    assert reasons == ["no brain was found"]


def test_each_kind_of_doubt(head):
    scan, _, labels, _ = head
    assert doubts(labels, -scan, 0.001, 3) == ["its contrast is not T1-weighted"]
    assert doubts(labels, scan, 0.001, 12) == ["its shape is unlike a brain's"]
    assert doubts(labels, scan, 0.008, 3)[0].startswith("its volume is")
    assert doubts(labels * (labels != 42), scan, 0.001, 3) == [
        "it lacks 1 of its structures",
        "its hemispheres differ in size by over a third",
    ]
