from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch

from training import data, synthesis
from training.contrast import FAMILIES, draw_palette
from training.masses import Blob
from training.painting import paint
from training.scanner import acquire
from training.scoring import truth_of
from training.synthesis import draw_overview, draw_patch
from training.tissues import CLASS_OF, MIDLINE, PAIRED, T


def test_finer_tissues_keep_the_maps_labels_but_for_two_widened_structures(toy_map, toy_head):
    brain = np.isin(toy_map, [*np.ravel(PAIRED), *MIDLINE])
    assert toy_head.tissue.max() > T.STEM
    truth = truth_of(replace(toy_head, classes=CLASS_OF[toy_head.tissue]))
    changed = truth != toy_map * brain
    assert set(toy_map[changed]) == {2, 41}
    assert set(truth[changed]) <= {10, 49, 13, 52}
    pallidum = [np.isin(labels, (13, 52)).sum() for labels in (toy_map, truth)]
    assert 1.08 < pallidum[1] / pallidum[0] <= 1.17


def test_each_family_orders_its_tissues_as_real_scans_do():
    for seed in range(200):
        t1, t2, flair = (draw_palette(f, np.random.default_rng(seed)).mean for f in FAMILIES)
        assert t1[T.VENTRICLE] < t1[T.CORTEX] < t1[T.WHITE]
        assert t2[T.WHITE] < t2[T.CORTEX] < 1.25 * t2[T.VENTRICLE]
        # In old people, white matter is as bright as cortex on a FLAIR, or a little brighter.
        assert 2 * flair[T.VENTRICLE] < 0.9 * flair[T.WHITE] < flair[T.CORTEX]


def test_thick_slices_blur_an_edge_but_do_not_move_it_on_average():
    step = (torch.arange(32) >= 16).float().expand(32, 32, 32)
    draws = [acquire(step, np.array([1, 1, 6]), np.random.default_rng(n), 0.005) for n in range(60)]
    profile = torch.stack(draws).mean((0, 1, 2))
    assert abs(profile[15:17].mean() / profile[22:26].mean() - 0.5) < 0.06
    assert 0.1 < profile[14] < 0.4


@pytest.mark.parametrize("draw", [draw_patch, draw_overview])
def test_a_seed_fixes_the_sample(toy_head, draw):
    a, b, c = (draw(toy_head, "t2", 32, np.random.default_rng(seed)).image for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_image_sides_and_positions_agree_with_the_labels_also_when_mirrored(toy_head, monkeypatch):
    monkeypatch.setattr(synthesis, "_BLOB_SHARE", 0)
    for seed in range(8):
        sample = draw_patch(toy_head, "t1", 96, np.random.default_rng(seed))
        white, cortex = sample.classes == T.WHITE, sample.classes == T.CORTEX
        assert sample.image[white].mean() > sample.image[cortex].mean()
        assert (sample.position[0].diff(dim=0) > 0).all()
        across, right = sample.position[0], sample.marked[::2, ::2, ::2]
        assert ((across > 0) == right)[white[::2, ::2, ::2]].float().mean() > 0.85


@pytest.mark.parametrize("kind", [T.CAVITY, T.MASS])
def test_a_blob_is_painted_where_it_is_labelled_and_spares_ventricles_and_skull(toy_head, kind):
    def painted(blob):
        rng, whole = np.random.default_rng(0), (slice(None),) * 3
        return paint(toy_head, whole, "t2", draw_palette("t2", rng), rng, variants=False, blob=blob)

    (plain, before), (picture, after) = (
        painted(None),
        painted(Blob(kind, np.array([22.0, 22, 24]), 12)),
    )
    blob = after == kind
    radius = np.linalg.norm(np.indices(blob.shape).T - (22, 22, 24), axis=-1).T
    oedema = (kind == T.MASS) & (radius > 12) & (before == T.WHITE)
    assert 0.4 < blob[~oedema].sum() / (4 / 3 * np.pi * 12**3) < 1.6
    assert picture[blob].mean() > 1.1 * plain[blob].mean()
    np.testing.assert_array_equal(after == T.VENTRICLE, before == T.VENTRICLE)
    assert torch.equal(picture[toy_head.tissue == T.BONE], plain[toy_head.tissue == T.BONE])


def test_other_label_maps_are_refused(toy_map, tmp_path):
    nib.Nifti1Image(toy_map, np.eye(4)).to_filename(tmp_path / "seg_03.nii.gz")
    with pytest.raises(SystemExit, match="not those of SynthSeg's map 3"):
        data.read_map(tmp_path, 3)


def test_a_missing_map_is_fetched_and_checked(shared, tmp_path, monkeypatch):
    original = shared / "volumes/synthseg_label_maps/seg_07.nii.gz"
    (tmp_path / "training_seg_07.nii.gz").write_bytes(original.read_bytes())
    monkeypatch.setattr(data, "SOURCE", tmp_path.as_uri())
    assert data.read_map(tmp_path / "maps", 7).shape == (256, 256, 256)
    with pytest.raises(SystemExit, match="download failed"):
        data.read_map(tmp_path / "maps", 8)
