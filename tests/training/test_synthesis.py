import nibabel as nib
import numpy as np
import pytest
import torch

from training import data
from training.anatomy import MIDLINE, PAIRED, T
from training.evaluate import truth_of
from training.synthesis import draw_overview, draw_patch


def test_finer_tissues_keep_the_maps_labels(toy_map, toy_head):
    brain = np.isin(toy_map, [*np.ravel(PAIRED), *MIDLINE])
    assert toy_head.tissue.max() > T.STEM
    np.testing.assert_array_equal(truth_of(toy_head), toy_map * brain)


@pytest.mark.parametrize("draw", [draw_patch, draw_overview])
def test_a_seed_fixes_the_sample(toy_head, draw):
    a, b, c = (draw(toy_head, 32, np.random.default_rng(seed)).image for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_image_sides_and_positions_agree_with_the_labels_also_when_mirrored(toy_head):
    for seed in range(8):
        sample = draw_patch(toy_head, 96, np.random.default_rng(seed), hard=False)
        white, cortex = sample.classes == T.WHITE, sample.classes == T.CORTEX
        assert sample.image[white].mean() > sample.image[cortex].mean()
        assert (sample.position[0].diff(dim=0) > 0).all()
        across, right = sample.position[0], sample.right[::2, ::2, ::2]
        assert ((across > 0) == right)[white[::2, ::2, ::2]].float().mean() > 0.85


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
