"""No picture of a head shows its face."""

import cv2
import numpy as np
import pytest

from voxwarp.runners import Segmenter

from .. import phantoms, toys


def head(codes):
    """A "brain" of 600 ml with a dark middle, a thin skull, and a bright ring of face around it."""
    made = phantoms.image(np.zeros((56, 56, 56), np.int16), (3, 3, 3), codes)
    ras = (np.indices(made.shape).T - 28) @ made.affine[:3, :3].T
    radius = np.linalg.norm(ras, axis=-1)
    values = np.select([radius < 25, radius < 54, radius < 59], [100, 700, 100], 0)
    values[(np.abs(radius - 78) < 3) & (ras[..., 1] > 10)] = 290
    return phantoms.image(values.T.astype(np.int16), (3, 3, 3), codes)


def shown(result):
    """Return the grey pixels of the middle axial slice, and each one's distance from its centre."""
    axial = result.planes()[0]
    rows, columns = np.indices(axial.grid.shape[1:])
    centre = np.argwhere(axial.labels(9)).mean(0)
    return axial.grey(9), np.hypot(rows - centre[0], columns - centre[1]) * axial.grid.spacing[1]


@pytest.mark.parametrize(
    ("region", "name", "codes"),
    [("head", "cortex", "RAS"), ("head", "cortex", "PIL"), ("body", "brain", "LPS")],
)
def test_what_lies_well_outside_the_brain_is_blank(tmp_path, region, name, codes):
    labels = f'[segment.labels]\n1 = "other"\n2 = "{name}"'
    model = toys.model_folder(tmp_path, segment=f'region = "{region}"', labels=labels)
    result = Segmenter(model).segment(head(codes))
    grey, radius = shown(result)
    assert not grey[radius > 68].any() and grey[radius < 56].all()
    panel = cv2.imread(str(result.save(tmp_path / "a.nii", preview=True)["preview"]))[:, :400]
    assert not panel[:22, 100:185].any()  # where the face would lie, left of the letter


def test_a_long_scan_loses_its_face_and_keeps_its_body(tmp_path):
    values = np.pad(np.asarray(head("RAS").dataobj), [(0, 0), (0, 0), (150, 0)])
    values[8:48, 8:54, :100] = 450
    labels = '[segment.labels]\n1 = "trunk"\n2 = "brain"'
    model = toys.model_folder(tmp_path, segment='region = "body"', labels=labels)
    sagittal = Segmenter(model).segment(phantoms.image(values, (3, 3, 3))).planes()[2]
    grey, marks = sagittal.grey(9), sagittal.labels(9)
    top, front = np.argwhere(marks == 2).min(0)
    assert grey[marks > 0].all() and (marks == 1).sum() > 3000
    assert not grey[: top + 60, : front - 5].any()


def test_a_body_is_shown_whole(tmp_path):
    model = toys.model_folder(tmp_path, segment='region = "body"')
    grey, radius = shown(Segmenter(model).segment(head("RAS")))
    assert grey[radius > 68].max() > 90
