"""Surfaces are closed, face outwards, and lie where the structure lies in the patient."""

import collections

import nibabel as nib
import numpy as np
import pytest

from voxwarp.runners.segment.files.meshes import write_meshes

from .. import phantoms


def triangles(path):
    data = path.read_bytes()
    rows = np.frombuffer(data, np.uint8, offset=84).reshape(
        int.from_bytes(data[80:84], "little"), 50
    )
    return rows[:, :48].copy().view("<f4").reshape(-1, 4, 3)[:, 1:].astype(float)


def volume_and_centre(corners):
    parts = np.linalg.det(corners) / 6
    return parts.sum(), parts @ corners.sum(axis=1) / 4 / parts.sum()


@pytest.mark.parametrize("seed", range(6))
def test_any_mask_gives_a_closed_surface(tmp_path, seed):
    labels = (np.random.default_rng(seed).random((9, 8, 7)) < 0.15 * (seed + 1)).astype(np.uint8)
    write_meshes(tmp_path, labels, np.eye(4), {1: "a.stl"})
    corners = triangles(tmp_path / "a.stl")
    edges = collections.Counter(
        (tuple(a), tuple(b)) for t in corners for a, b in zip(t, np.roll(t, 1, 0), strict=True)
    )
    assert all(count == edges[b, a] == 1 for (a, b), count in edges.items())
    assert volume_and_centre(corners)[0] > 0


@pytest.mark.parametrize("codes", ["RAS", "LAS", "PIL"])
def test_a_surface_has_its_structures_volume_and_place(tmp_path, segment, bands, codes):
    values = np.zeros((30, 26, 22), np.int16)
    values[:14, 5:20, 4:18] = 700  # It touches the scan's edge.
    scan = phantoms.image(values, (1.2, 0.8, 2), codes)
    done = segment(phantoms.saved(tmp_path / "a.nii", scan), "-m", bands, "-o", "b.nii", "--meshes")
    assert done.code == 0 and [path.name for path in tmp_path.glob("b_meshes/*")] == ["bright.stl"]
    size, centre = volume_and_centre(triangles(tmp_path / "b_meshes/bright.stl"))
    assert size == pytest.approx(14 * 15 * 14 * 1.2 * 0.8 * 2, rel=0.01)
    ras = nib.affines.apply_affine(scan.affine, (6.5, 12, 10.5))
    np.testing.assert_allclose(centre, ras * (-1, -1, 1), atol=0.01)


def test_only_an_earlier_results_meshes_are_replaced(tmp_path, segment, refused, bands, scan):
    call = (scan, "-m", bands, "-o", "out.nii")
    (tmp_path / "out_meshes").mkdir()
    (tmp_path / "out_meshes/mid.stl").write_text("theirs")
    assert "in the way" in refused(*call, "--meshes")
    (tmp_path / "out_meshes/mid.stl").unlink()
    (tmp_path / "out_meshes").rmdir()
    assert segment(*call, "--meshes").code == 0
    (tmp_path / "out_meshes/notes.txt").write_text("theirs")
    assert segment(*call).code == 0
    assert [path.name for path in tmp_path.glob("out_meshes/*")] == ["notes.txt"]


def test_an_edited_mesh_is_kept_and_the_others_follow_corrected_labels(
    tmp_path, segment, bands, scan
):
    call = (scan, "-m", bands, "-o", "out.nii", "--meshes")
    assert segment(*call).code == 0
    (tmp_path / "out_meshes/mid.stl").write_text("smoothed")
    labels = np.zeros(nib.load(scan).shape, np.uint8)
    labels[5:15, 5:15, 5:15] = 2
    nib.save(nib.Nifti1Image(labels, affine := nib.load(scan).affine), tmp_path / "out.nii")
    assert "mid.stl was edited and is kept" in segment(*call).err
    assert (tmp_path / "out_meshes/mid.stl").read_text() == "smoothed"
    size, _ = volume_and_centre(triangles(tmp_path / "out_meshes/bright.stl"))
    assert size == pytest.approx(1000 * abs(np.linalg.det(affine)), rel=0.02)
