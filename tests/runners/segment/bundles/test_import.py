"""Importing small bundles of our own. The expected labels come from MONAI's own parser."""

import copy
import json

import numpy as np
import pytest

from voxwarp.runners import Segmenter
from voxwarp.runners.cli import main

from .. import phantoms, toys

torch, yaml = pytest.importorskip("torch"), pytest.importorskip("yaml")
pytest.importorskip("monai")
pytestmark = pytest.mark.filterwarnings("ignore")


def step(name, keys="@key", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


SOFTMAX, ARGMAX = (
    step("Activationsd", "pred", softmax=True),
    step("AsDiscreted", "pred", argmax=True),
)
NEAREST = step("Invertd", "pred", transform="@preprocessing", orig_keys="@key")
LINEAR = NEAREST | {"nearest_interp": False}
CONFIG = {
    "key": "image",
    "sizes": {"voxel": [1.5, 1.5, 2.0]},
    "device": "$torch.device('cpu')",
    "network_def": {
        "_target_": "UNet",
        "spatial_dims": 3,
        "in_channels": 1,
        "out_channels": 3,
        "channels": [4, 4],
        "strides": [2],
    },
    "network": "$@network_def.to(@device)",
    "preprocessing": {
        "_target_": "Compose",
        "transforms": [
            step("LoadImaged", ensure_channel_first=True),
            step("monai.transforms.OrientationD", axcodes="RAS"),
            step("Spacingd", pixdim="@sizes::voxel", mode=["bilinear"]),
            step("ScaleIntensityRanged", a_min=100, a_max=700, b_min=-3, b_max=3),
        ],
    },
    "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [16, 16, 24]},
    "postprocessing": {"_target_": "Compose", "transforms": [SOFTMAX, LINEAR, ARGMAX]},
    "loader": {"_target_": "CheckpointLoader", "load_path": "$@bundle_root + '/models/model.pt'"},
    "run": ["$open('ran', 'w')"],
}
NAMES = {"2": "spleen", "0": "background", "1": "liver"}
METADATA = {"network_data_format": {"outputs": {"pred": {"channel_def": NAMES}}}}


def bundle_of(folder, changes, suffix="json"):
    """`changes` go by MONAI's ids. One that ends in "+" adds to a list."""
    config = copy.deepcopy(CONFIG)
    for key, value in changes.items():
        *parents, name = key.removesuffix("+").split("#")
        holder = config
        for parent in parents:
            holder = holder[int(parent) if parent.isdigit() else parent]
        holder[name] = holder[name] + value if key.endswith("+") else value
    (folder / "configs").mkdir(parents=True)
    dump = json.dumps if suffix == "json" else yaml.safe_dump
    (folder / f"configs/inference.{suffix}").write_text(dump(config))
    (folder / "configs/metadata.json").write_text(json.dumps(METADATA), "utf-8-sig")
    return folder


@pytest.fixture
def run(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        code = main(["models", "import", "bundle", "-o", "model/", "--quiet", *arguments])
        out, err = capfd.readouterr()
        assert not (tmp_path / "ran").exists() and (tmp_path / "model").exists() == (code == 0)
        return err if code else out

    return run


AFTER, BEFORE = "postprocessing#transforms", "preprocessing#transforms+"
CASES = {
    "probabilities return": {},
    "logits return, gaussian, edges repeated": {
        AFTER: [LINEAR, SOFTMAX, ARGMAX],
        "inferer#mode": "gaussian",
        "inferer#overlap": 0.5,
        "inferer#padding_mode": "replicate",
    },
    "labels return by the nearest voxel": {
        AFTER: [ARGMAX, NEAREST, step("KeepLargestConnectedComponentd", "pred", applied_labels=1)],
        BEFORE: [step("NormalizeIntensityd", nonzero=True), step("ScaleIntensityd", minv=-1)],
    },
    "labels are cleaned and interpolated": {
        AFTER: [ARGMAX, step("KeepLargestConnectedComponentd", "pred"), LINEAR]
    },
    "a sigmoid, padded and whole": {
        "network_def#out_channels": 1,
        "inferer": {"_target_": "SimpleInferer"},
        BEFORE: [step("DivisiblePadd", k=4)],
        AFTER: [
            step("Activationsd", "pred", sigmoid=True),
            LINEAR,
            step("AsDiscreted", "pred", threshold=0.51),
        ],
    },
    "slices": {
        "network_def#spatial_dims": 2,
        BEFORE: [step("CropForegroundd", source_key="image")],
        "inferer": {"_target_": "SliceInferer", "roi_size": [16, 12], "spatial_dim": 1},
    },
}


@pytest.mark.parametrize("case", CASES)
def test_the_labels_are_monais(tmp_path, run, case):
    from . import reference

    bundle = bundle_of(tmp_path / "bundle", CASES[case], "yaml" if case == "slices" else "json")
    scan = phantoms.saved(
        tmp_path / "scan.nii", phantoms.mri((40, 36, 20), (1.13, 1.31, 1.73), "PIL")
    )
    parser = reference.parsed(bundle)
    network = reference.seed_weights(bundle, parser, scan)
    summary = json.loads(run("--json"))
    assert summary["lowest_dice"] > 0.999 and summary["score_difference"] < 1e-4
    result, expected = (
        Segmenter(tmp_path / "model").segment(scan),
        reference.monai_output(parser, network, scan)[0],
    )
    assert result.names == dict(enumerate(["liver", "spleen"][: len(result.names)], 1))
    assert (
        expected.max() == len(result.names)
        and phantoms.least_dice(result.labels, expected) >= 0.999
    )


def test_a_bundles_own_onnx_file_with_channels_in_order(tmp_path, run):
    keys = ["t2", "flair"]
    transforms = [step("LoadImaged", keys), step("ConcatItemsd", keys[::-1]) | {"name": "image"}]
    changes = {"network_def#_target_": "scripts.Net", "preprocessing#transforms": transforms}
    bundle = bundle_of(tmp_path / "bundle", changes)
    assert "scripts.Net is not one of monai.networks.nets" in run()
    toys.model_folder(bundle / "models", graph=toys.band_graph(shape=(1, 2, "d", "h", "w")))
    report = run()
    assert "flair, t2" in report and "100.000% of voxels" in report
    images = [phantoms.mri(seed=seed) for seed in range(2)]
    labels = Segmenter(tmp_path / "model").segment(images).labels
    np.testing.assert_array_equal(labels, toys.bands(images[1].get_fdata()))


def test_an_expression_is_named_and_set_gives_its_value(tmp_path, run):
    bundle = bundle_of(tmp_path / "bundle", {"sizes#voxel": "$open('ran', 'w') and [2, 2, 2]"})
    assert "--set sizes#voxel=VALUE" in run()
    assert "did you mean 'sizes'" in run("--set", "size=1")
    assert "model.pt: is missing" in run("--set", "sizes#voxel=2,2,2")
    toys.model_folder(bundle / "models")
    assert "agreement" in run("--set", "sizes::voxel=[2, 2, 3]")
    assert Segmenter(tmp_path / "model", grid="model").segment(phantoms.mri()).affine[2, 2] == 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({AFTER + "+": [step("Lambdad", "pred", func="$open('ran', 'w')")]}, "no equal of Lambdad"),
        ({BEFORE: [step("GaussianSmoothd")]}, "no equal of GaussianSmoothd"),
        ({BEFORE: [step("scripts.Spacingd", pixdim=1)]}, "scripts.Spacingd"),
        ({BEFORE: [step("Spacingd", pixdim=1, diagonal=True)]}, "diagonal = True"),
        ({BEFORE: [step("CastToTyped", dtype="$np.int16")]}, "int16"),
        ({BEFORE: [step("Resized", spatial_size=32)]}, "mode = 'area'"),
        ({AFTER: [SOFTMAX | {"keys": "Pred"}]}, "gives the key 'pred'"),
        ({"inferer#sigma_scale": 0.3}, "sigma_scale"),
        ({"inferer#_target_": "PatchInferer"}, "PatchInferer"),
        ({"key": "@sizes#voxel", "sizes#voxel": "@key"}, "circle"),
        ({"key": "@nothing"}, "has no entry 'nothing'"),
        ({"network_def#_target_": "os.system"}, "never run"),
        ({"network_def#_target_": "monai.networks.nets.get_mednext"}, "not a class"),
        ({"network_def#depth": 3}, "can't build"),
        ({}, "does not fit the UNet"),
    ],
)
def test_what_has_no_equal_is_refused_by_name(tmp_path, run, changes, cause):
    (bundle_of(tmp_path / "bundle", changes) / "models").mkdir()
    torch.save({"weight": torch.zeros(1)}, tmp_path / "bundle/models/model.pt")
    message = run()
    assert cause in message and message.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


class RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_checkpoint_runs_no_code(tmp_path, run):
    (bundle_of(tmp_path / "bundle", {}) / "models").mkdir()
    torch.save({"model": RunsCode()}, tmp_path / "bundle/models/model.pt")
    assert "never run" in run()


def test_the_check_notices_a_wrong_translation(tmp_path, run, monkeypatch):
    from voxwarp.runners.segment.bundles import transforms

    def wrong(pixdim, mode):
        return transforms._spacing(pixdim, mode) | {"align": "edges"}

    monkeypatch.setitem(transforms._STEPS, "Spacingd", wrong)
    toys.model_folder(bundle_of(tmp_path / "bundle", {}) / "models")
    assert "don't give MONAI's labels" in run()
