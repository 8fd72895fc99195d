"""Against the reference programs' recorded answers; see record.py."""

from functools import partial

import numpy as np
import pytest

from voxwarp.ops.backends.cpu import storage
from voxwarp.runners import Segmenter

from ..phantoms import least_dice
from . import cases, seeded

FLOAT16_SUMS = 0.995  # nnU-Net sums in float16, which decides near-ties of random classes
SPARSE = (slice(2, None, 5),) * 3
in_float32 = partial(Segmenter, precision="fp32")  # as the reference programs ran


def check(result, name, classes, dice=1.0):
    """Equal labels, or else `dice` on every label and 99.9 % of all voxels."""
    with np.load(cases.ANSWERS / f"{name}.npz") as file:
        answer = dict(file)
    shares = np.bincount(answer["labels"].ravel()) / answer["labels"].size
    assert (shares > 0.005).sum() >= classes
    assert np.mean(result.labels == answer["labels"]) >= 0.999
    assert least_dice(result.labels, answer["labels"]) >= dice
    return answer


@pytest.mark.parametrize("name", cases.NNUNET)
def test_nnunet(name, tmp_path):
    arguments, scan = cases.NNUNET[name]
    folder = seeded.nnunet_results(tmp_path, **arguments)
    result = in_float32(folder, probabilities=True).segment(scan())
    answer = check(result, f"nnunet-{name}", classes=3, dice=FLOAT16_SUMS)
    if "probabilities" in answer:
        error = np.abs(result.probabilities.get_fdata()[SPARSE] - answer["probabilities"])
        assert np.percentile(error, 99) < 0.01


@pytest.mark.parametrize("configuration", cases.CONFIGURATIONS)
def test_models_that_nnunet_trained(configuration):
    folder = cases.TRAINED / f"nnUNetTrainer__nnUNetPlans__{configuration}"
    result = in_float32(folder).segment(cases.unseen_organs())
    classes = 2 if configuration == "2d" else 3
    answer = check(result, f"trained-{configuration}", classes, dice=0.998)
    assert result.names == {1: "organ", 2: "core"}
    cleaned = in_float32(folder, postprocess=True).segment(cases.unseen_organs()).labels
    agreed = result.labels == answer["labels"]
    assert (answer["postprocessed"] != answer["labels"]).any() or configuration == "3d_lowres"
    np.testing.assert_array_equal(cleaned[agreed], answer["postprocessed"][agreed])


def test_a_trained_nnunet_in_sixteen_bits(monkeypatch):
    monkeypatch.setattr(storage, "_WORTH_BYTES", 0)
    folder = cases.TRAINED / "nnUNetTrainer__nnUNetPlans__3d_lowres"
    rough, exact = (
        make(folder, device="cpu").segment(cases.unseen_organs())
        for make in (Segmenter, in_float32)
    )
    assert (rough._counted.precision, exact._counted.precision) == ("fp16", "fp32")
    check(rough, "trained-3d_lowres", classes=3, dice=0.995)


@pytest.mark.parametrize("model", cases.TOTALSEG)
def test_totalsegmentator(model, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_WORTH_BYTES", 0)
    seeded.totalseg_weights(tmp_path, model)
    result = Segmenter(model, weights=tmp_path).segment(cases.TOTALSEG[model]())
    assert result._counted.precision == "fp32"  # whatever the default is
    answer = check(result, model, classes=5, dice=FLOAT16_SUMS)
    assert result.names == dict(enumerate(answer["names"], 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("blend", ["gaussian", "constant"])
def test_monai_sliding_window_on_an_exported_module(blend, tmp_path):
    import torch

    window = torch.zeros(1, 1, 24, 16, 48)
    torch.onnx.export(seeded.small_module(), (window,), tmp_path / "unet.onnx", dynamo=False)
    (tmp_path / "model.toml").write_text(cases.MONAI_TOML.format(blend=blend))
    check(in_float32(tmp_path).segment(cases.monai_scan()), f"monai-{blend}", classes=4)


@pytest.mark.filterwarnings("ignore")
def test_monai_slice_inferer_on_an_exported_2d_module(tmp_path):
    import torch

    window = torch.zeros(1, 1, 24, 16)
    torch.onnx.export(seeded.small_module(rank=2), (window,), tmp_path / "unet.onnx", dynamo=False)
    config = cases.MONAI_TOML.format(blend="gaussian").replace(", 2]", "]").replace(", 48]", "]")
    (tmp_path / "model.toml").write_text(config)
    check(in_float32(tmp_path).segment(cases.monai_scan()), "monai-slices", classes=4)


@pytest.mark.parametrize("name", cases.SYNTH)
def test_synthstrip(name, tmp_path):
    seeded.synthstrip_file(tmp_path / "synthstrip.1.pt")
    result = in_float32("synthstrip", weights=tmp_path).segment(cases.SYNTH[name]())
    check(result, f"synthstrip-{name}", classes=2)


@pytest.mark.parametrize(("model", "name"), [("synthseg", "thick"), ("synthseg-2", "1mm")])
def test_synthseg_on_its_own_grid(model, name, tmp_path):
    seeded.synthseg_file(tmp_path / "synthseg_1.0.h5")
    seeded.synthseg_file(tmp_path / "synthseg_2.0.h5", classes=33)
    result = in_float32(model, weights=tmp_path, grid="model").segment(cases.SYNTH[name]())
    dice = 0.9999 if model == "synthseg" else 0.999
    answer = check(result, f"{model}-{name}", classes=4, dice=dice)
    np.testing.assert_allclose(result.affine, answer["affine"], atol=1e-4)
