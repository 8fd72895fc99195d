"""Where the checkpoints come from, and what is said about wrong ones."""

import json

import numpy as np
import pytest

from tests.liveportrait import seeded_weights
from tests.liveportrait.seeded import MANIFEST
from voxwarp._common.errors import ModelError
from voxwarp.configs import load_config
from voxwarp.models.checkpoint import read_checkpoint
from voxwarp.models.liveportrait import appearance, generator, motion, retargeting, warping

CHECKPOINTS = json.loads(MANIFEST.read_text())["checkpoints"]
BUILDERS = [
    (appearance.appearance, "appearance_feature_extractor.pth", "second.bias"),
    (motion.motion, "motion_extractor.pth", "detector.stages.0.1.grn.beta"),
    (warping.warping_frame, "warping_module.pth", "dense_motion_network.occlusion.weight"),
    (generator.generator_folded, "spade_generator.pth", "G_middle_0.conv_1.weight_u"),
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(("build", "file", "tensor"), BUILDERS, ids=[b[1] for b in BUILDERS])
def test_a_missing_extra_or_misshapen_tensor_is_named(build, file, tensor):
    state = dict(read_checkpoint(seeded_weights() / CHECKPOINTS[file]["path"]))
    with pytest.raises(ModelError, match=rf"{file}.*'{tensor}' is missing"):
        build({name: value for name, value in state.items() if name != tensor}, file)
    with pytest.raises(ModelError, match=rf"'{tensor}' has shape \(2, 3\)"):
        build(state | {tensor: np.zeros((2, 3), np.float32)}, file)
    with pytest.raises(ModelError, match=r"unexpected tensor 'stray\.weight'"):
        build(state | {"stray.weight": np.zeros(1, np.float32)}, file)


def test_the_nested_checkpoint_loads_with_or_without_its_prefix():
    path = seeded_weights() / CHECKPOINTS["stitching_retargeting_module.pth"]["path"]
    state = read_checkpoint(path)
    bare = {
        "retarget_eye": {k.removeprefix("module."): v for k, v in state["retarget_eye"].items()}
    }
    assert retargeting.eyes(bare | {"epoch": 3}, path) == retargeting.eyes(state, path)
    with pytest.raises(ModelError, match="'retarget_mouth' is missing"):
        retargeting.lips(bare, path)


def test_the_config_names_the_published_layout():
    files = load_config("liveportrait").files
    assert set(files) == {e["path"] for e in CHECKPOINTS.values()} | {"liveportrait/landmark.onnx"}
    assert {spec.hub for spec in files.values()} == {"KlingTeam/LivePortrait"}
