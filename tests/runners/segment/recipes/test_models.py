"""Finding, configuring and refusing models."""

import hashlib
import json
import os
import pickle
import shutil

import nibabel as nib
import numpy as np
import onnx
import pytest
from scipy import ndimage

from voxwarp.configs import config_names, load_config
from voxwarp.models.graph import GraphBuilder
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.recipes.config import SegmentConfig
from voxwarp.runners.segment.steps.cleaning import LargestPart

from .. import phantoms, toys
from ..parity import seeded

TINY = {"widths": (4, 4), "window": (16, 16, 16), "spacing": (2, 2, 2)}


@pytest.mark.parametrize("name", config_names("segment"))
def test_built_in_configs_are_valid(name):
    config = load_config(name)
    spec = config.table("segment", SegmentConfig)
    assert len(spec.before) == len(config.tables["segment"].get("before", ()))
    assert {file for network in spec.networks for file in network.files} <= set(config.files)
    assert spec.labels and set(spec.colours) <= set(spec.labels)


def test_a_model_goes_by_its_folder_toml_or_onnx_file(bands):
    for path in (bands, bands / "model.toml", str(bands / "net.onnx")):
        assert Segmenter(path).segment(phantoms.mri()).names == {1: "mid", 2: "bright"}


def test_a_fixed_input_size_is_the_window(tmp_path):
    model = toys.model_folder(tmp_path, graph=toys.band_graph(shape=(1, 1, 16, 12, 8)), labels="")
    result = Segmenter(model).segment(scan := phantoms.mri())
    np.testing.assert_array_equal(result.labels, toys.bands(scan.get_fdata()))
    assert result.names == {1: "label_1", 2: "label_2"}


def test_channels_as_files_or_as_one_4d_file(tmp_path, segment, refused):
    model = toys.model_folder(tmp_path / "m", graph=toys.band_graph(shape=(1, 2, "d", "h", "w")))
    images = [phantoms.mri(seed=seed) for seed in range(2)]
    files = [phantoms.saved(tmp_path / f"in/case_000{i}.nii", x) for i, x in enumerate(images)]
    both = phantoms.saved(tmp_path / "both.nii", nib.concat_images(images))
    expected = toys.bands(images[1].get_fdata())
    for inputs in (files, [both]):
        assert segment(*inputs, "-m", model, "-o", "out.nii").code == 0
        np.testing.assert_array_equal(phantoms.voxels("out.nii"), expected)
    results = segment("in", "-m", model, "--json").json["results"]
    np.testing.assert_array_equal(phantoms.voxels(results["case"]), expected)
    assert "the model takes 2" in refused(files[0], "-m", model)
    phantoms.saved(files[1], phantoms.mri(codes="LAS"))
    assert "not on the same grid" in refused(*files, "-m", model, "-o", "other.nii")


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"segment": 'before = [{ step = "resampel" }]'}, "did you mean 'resample'"),
        ({"segment": 'before = [{ step = "resample", spacing = [1, 0, 1] }]'}, "above 0"),
        ({"segment": 'before = [{ step = "resample", spacing = 0.001 }]'}, "voxel size"),
        ({"segment": 'before = [{ step = "orient", axes = "RAR" }]'}, "such as RAS"),
        ({"segment": 'before = [{ step = "clip", range = [5, 1] }]'}, "low below high"),
        ({"segment": 'before = [{ step = "resample" }]'}, "a number; or a list of 3"),
        ({"segment": 'after = [{ step = "largest_part", background = 300 }]'}, "background 300"),
        ({"network": 'back = "labels"\nclean = [{ step = "fill_holes", label = 9 }]'}, "label 9"),
        ({"network": "window = [8, 8]"}, "a list of 3"),
        ({"network": "window = [8, 8, 8]\noverlap = 50"}, "overlap must be"),
        ({"network": "windows = [8, 8, 8]"}, "did you mean 'window'"),
        ({"network": 'builder = "os.system"'}, "unknown builder"),
        ({"labels": '[segment.labels]\n1 = "one"'}, "gives 3 channels"),
        ({"labels": '[segment.labels]\n1 = "a"\n2 = "A"'}, "a name of its own"),
        (
            {"graph": toys.band_graph(shape=(1, 1, 8, 8, 8)), "network": "window = [9, 9, 9]"},
            "takes",
        ),
        ({"graph": toys.band_graph(shape=(4, 1, 8, 8, 8))}, "batch of 1"),
    ],
)
def test_wrong_configs(tmp_path, refused, scan, parts, cause):
    assert cause in refused(scan, "-m", toys.model_folder(tmp_path / "m", **parts))


def test_a_size_that_the_network_cant_take_gets_a_remedy_that_works(tmp_path, segment, refused):
    g = GraphBuilder("halving")
    x = g.input("x", toys.SHAPE)
    g.output(g.concat([x, g.upsample(g.max_pool(x, (2, 2, 2)), (2, 2, 2))]), "y")
    scan = phantoms.saved(tmp_path / "odd.nii", phantoms.mri((9, 8, 7)))
    model, remedy = {"graph": g.model(), "labels": ""}, '{ step = "pad", multiple = 32 }'
    assert remedy in refused(scan, "-m", toys.model_folder(tmp_path / "a", **model))
    padded = toys.model_folder(tmp_path / "b", segment=f"before = [{remedy}]", **model)
    assert segment(scan, "-m", padded).code == 0


def test_wrong_models_and_options(tmp_path, refused, bands, scan):
    assert "did you mean 'deepbet'" in refused(scan, "-m", "deepbett", code=2)
    assert "does not exist" in refused(scan, "-m", "gone/model.toml")
    assert "needs net.toml beside it" in refused(
        scan, "-m", shutil.copy(bands / "net.onnx", tmp_path)
    )
    for option in (
        ("--folds", "0"),
        ("--postprocess",),
        ("--overlap", "0.3"),
        ("--grid", "model"),
        ("--grid", "x"),
    ):
        refused(scan, "-m", bands, *option, code=2)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nnUNet_results") / "Dataset007_Toy" / "nnUNetTrainer__p__3d"
    return seeded.nnunet_folder(folder, folds=(0, 1, "all"), mirror=(0,), **TINY)


def test_nnunet_folds_and_mirroring_can_be_chosen(results):
    def run(path, **options):
        result = Segmenter(path, **options).segment(phantoms.ct())
        network = result.summary()["settings"]["networks"][0]
        return result.model, network["folds"], network["mirror"], result.labels.tobytes()

    assert run(results.parent)[:3] == ("Dataset007_Toy", ["0", "1"], [0])
    one = run(results, folds=[1], mirror=False)
    assert one[1:3] == (["1"], []) and one[3] != run(results, folds=[1])[3]
    assert one == run(results / "fold_1", mirror=False)
    assert one == run(results / "fold_1/checkpoint_final.pth", mirror=False)


def test_nnunet_can_be_told_its_training_orientation(results):
    scan, turn = phantoms.ct(codes="LPS"), [[1, -1], [2, 1], [0, 1]]
    stored = Segmenter(results, folds=[1]).segment(scan).labels
    turned = Segmenter(results, folds=[1], orientation="lps").segment(scan.as_reoriented(turn))
    np.testing.assert_array_equal(turned.labels, nib.apply_orientation(stored, turn))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("unet.PlainConvUNet", "primus.Primus", "primus.Primus"),
        ('"patch_size": [16, 16, ', '"patch_size": [', "patch size [16]"),
        (
            '"batch_dice"',
            '"previous_stage": "3d_lowres", "batch_dice"',
            "needs the results of its stage '3d_lowres'",
        ),
        ("CTNormalization", "MyNormalization", "MyNormalization"),
        ("DefaultPreprocessor", "MyPreprocessor", "MyPreprocessor"),
        ("resample_data_or_seg_to_shape", "my_resampler", "my_resampler"),
        ("torch.nn.LeakyReLU", "torch.nn.Mish", "Mish"),
        ('"conv_bias"', '"block": "x.BottleneckD", "conv_bias"', "BottleneckD"),
        ("SimpleITKIO", "Tiff3DIO", "Tiff3DIO"),
        ('"spacing"', '"spaces"', "'spacing'"),
        ("[2, 2, 2]]", "[1, 2, 2]]", "transpconvs.0.weight"),
        ("{", "", "not valid JSON"),
    ],
)
def test_what_nnunet_plans_cant_run_is_refused_by_name(
    tmp_path, refused, scan, results, old, new, named
):
    plans = shutil.copytree(results, tmp_path / "results") / "plans.json"
    plans.write_text(plans.read_text().replace(old, new))
    assert named in refused(scan, "-m", "results")


def test_incomplete_nnunet_folders(tmp_path, refused, scan, results):
    folder = shutil.copytree(results, tmp_path / "results")
    assert "has no fold_4" in refused(scan, "-m", folder, "--folds", "4")
    dataset = json.loads((folder / "dataset.json").read_text())
    (folder / "dataset.json").write_text(
        json.dumps(dataset | {"labels": {"background": 0, "a": 1}})
    )
    assert "seg_layers" in refused(scan, "-m", folder)
    (folder / "fold_0/checkpoint_final.pth").rename(folder / "fold_0/checkpoint_best.pth")
    assert "give its file as the model" in refused(scan, "-m", folder, "--folds", "0")


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def postprocessing(*arguments):
    """The pickle that nnU-Net writes, which names its function by module and name."""
    name = "nnunetv2.postprocessing.remove_connected_components\n"
    name += "remove_all_but_largest_component_from_segmentation"
    data = pickle.dumps(([len] * len(arguments), list(arguments)), protocol=3)
    return data.replace(b"builtins\nlen", name.encode())


def test_postprocessing_keeps_the_largest_parts_on_request(tmp_path, segment, refused, results):
    folder = shutil.copytree(results, tmp_path / "results")
    scan = phantoms.saved(tmp_path / "ct.nii", phantoms.ct())
    call = (scan, "-m", folder, "--folds", "0", "--no-mirror", "-o", "out.nii")
    assert "nnUNetv2_find_best_configuration" in refused(*call, "--postprocess")
    file = folder / "crossval_results_folds_0_1_2_3_4/postprocessing.pkl"
    file.parent.mkdir()
    groups = ([np.int64(1), (2, 3)], 1, (2, 3))
    file.write_bytes(postprocessing(*({"labels_or_regions": group} for group in groups)))
    assert segment(*call).code == 0
    plain = phantoms.voxels("out.nii").copy()
    expected = plain.copy()
    for group in ((1, 2, 3), (1,), (2, 3)):
        parts = ndimage.label(np.isin(expected, group), np.ones((3, 3, 3)))[0]
        sizes = np.bincount(parts.ravel())
        expected[(parts > 0) & (sizes[parts] < sizes[1:].max())] = 0
    record = segment(*call, "--postprocess", "--json").json
    np.testing.assert_array_equal(phantoms.voxels("out.nii"), expected)
    assert (plain != expected).any() and record["settings"]["postprocess"]
    file.write_bytes(pickle.dumps(([RunsCode()], [{}])))
    assert "mkdir" in refused(*call, "--postprocess")
    file.write_bytes(pickle.dumps({"a": 1}))
    assert "is not nnU-Net's list" in refused(*call, "--postprocess")


def test_postprocessing_keeps_parts_that_are_equally_large():
    labels = np.array([[[1, 1, 0, 2, 1, 0, 1, 3]]], np.uint8)
    LargestPart((1, 2), ties=True).apply(labels)
    assert labels.tolist() == [[[1, 1, 0, 2, 1, 0, 0, 3]]]


def slice_graph(shape):
    """Each pixel's band after adding its slice's mean, so that the slices' direction shows."""
    g = GraphBuilder("slices")
    x = g.input("x", shape)
    x = g.op("Add", x, g.op("ReduceMean", x, [2, 3]))
    slopes, offsets = np.arange(3.0).reshape(3, 1, 1) / 100, toys.band_logits(np.zeros((1, 1)))
    g.output(g.op("Add", g.op("Mul", x, slopes), offsets), "y")
    return g.model()


@pytest.mark.parametrize("shape", [("n", 1, "h", "w"), (1, 1, 40, 36)])
def test_a_2d_network_takes_slices_along_the_last_axis(tmp_path, shape):
    model = toys.model_folder(tmp_path, graph=slice_graph(shape), network="mirror = [0, 1]")
    values = phantoms.mri().get_fdata()
    result = Segmenter(model, probabilities=True).segment(phantoms.mri())
    expected = toys.bands(values + values.mean(axis=(0, 1)))
    np.testing.assert_array_equal(result.labels, expected)
    np.testing.assert_array_equal(result.probabilities.get_fdata().argmax(-1), expected)


def test_a_2d_network_on_coronal_slices_of_a_fixed_size(tmp_path):
    steps = '{ step = "orient", axes = "RSA" }, '
    steps += '{ step = "resize", shape = [80, 60], order = "nearest" }'
    graph = slice_graph((1, 1, 80, 60))
    model = toys.model_folder(tmp_path, segment=f"before = [{steps}]", graph=graph)
    values = phantoms.mri().get_fdata()
    expected = toys.bands(values + values.mean(axis=(0, 2), keepdims=True))
    np.testing.assert_array_equal(Segmenter(model).segment(phantoms.mri()).labels, expected)


def test_bundles_and_checkpoints_are_pointed_to_the_recipe(tmp_path, refused, scan):
    for name in ("spleen/configs/inference.json", "spleen/models/model.pt", "best.ckpt", "m/a.pth"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    (tmp_path / "m/m.toml").write_text('version = 1\n[segment.network]\nfile = "a.pth"')
    for model in ("spleen", "spleen/models/model.pt", "best.ckpt", "m"):
        message = refused(scan, "-m", model)
        assert ("MONAI bundle" if model == "spleen" else "is a checkpoint") in message
        assert (
            "models import" if model == "spleen" else "ONNX"
        ) in message and "docs/own-models.md" in message


def identity(model):
    return Segmenter(model).segment(phantoms.ct((16, 16, 16))).summary()["model"]


def test_an_identity_is_the_hash_of_the_configs_data(tmp_path):
    data = b'[{"labels": {"1": "mid", "2": "bright"}, "network": {"file": "net.onnx"}}, [null], '
    expected = hashlib.sha256(data + b'[[1, "mid"], [2, "bright"]]]').hexdigest()
    reordered = "# A comment.\n[segment.labels]\n2 = 'bright'\n1 = 'mid'"
    for labels in (toys.LABELS, reordered):
        assert identity(toys.model_folder(tmp_path, labels=labels))["config_sha256"] == expected
    changed = toys.model_folder(tmp_path, network="mirror = [0]")
    assert identity(changed)["config_sha256"] != expected


def test_an_nnunets_identity_follows_the_data_of_its_plans(tmp_path):
    folder = seeded.nnunet_folder(tmp_path / "Dataset007_Toy/results", **TINY)
    first, plans = identity(folder), folder / "plans.json"
    assert list(first["weights_sha256"]) == ["Dataset007_Toy/results/fold_0/checkpoint_final.pth"]
    plans.write_text(json.dumps(json.loads(plans.read_text()), indent=3, sort_keys=True))
    assert identity(folder) == first
    plans.write_text(plans.read_text().replace("CTNormalization", "NoNormalization"))
    assert identity(folder)["config_sha256"] != first["config_sha256"]


def test_a_cohort_notices_new_external_weights(tmp_path, scan):
    folder = toys.model_folder(tmp_path / "m")
    for cuts in ((300.5, 600.5), (100.5, 200.5)):
        (folder / "weights.bin").unlink(missing_ok=True)
        how = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        onnx.save(toys.band_graph(cuts), folder / "net.onnx", **how)
        results = Segmenter(folder).segment_many(scan, tmp_path / "out").results
        expected = toys.bands(phantoms.voxels(scan), cuts)
        np.testing.assert_array_equal(phantoms.voxels(results["scan"]), expected)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["unet_v1.0", "unet_v1.1"], ["unet_v1.0", "unet_v1.1"]),
        (["a/unet", "b/unet"], ["unet", "unet_2"]),
        (["a/model.toml", "b/model.toml"], ["model", "model_2"]),
    ],
)
def test_two_models_never_take_each_others_results(tmp_path, scan, paths, names):
    cuts = ((300.5, 600.5), (100.5, 200.5))
    for again in (False, True):
        for path, name, own in zip(paths, names, cuts, strict=True):
            toys.model_folder(
                tmp_path / path.removesuffix("model.toml"), graph=toys.band_graph(own)
            )
            cohort = Segmenter(tmp_path / path).segment_many(scan, tmp_path / "out")
            assert (
                cohort.results["scan"].name == f"scan_{name}.nii.gz" and bool(cohort.kept) == again
            )
            expected = toys.bands(phantoms.voxels(scan), own)
            np.testing.assert_array_equal(phantoms.voxels(cohort.results["scan"]), expected)
    moved = shutil.move(
        tmp_path / paths[1].split("/")[0], tmp_path / "moved" / paths[1].split("/")[0]
    )
    assert Segmenter(moved.parent / paths[1]).segment_many(scan, tmp_path / "out").kept == ("scan",)


def test_chosen_labels_need_only_their_parts_of_totalsegmentator(tmp_path):
    seeded.totalseg_weights(tmp_path, "totalseg", widths=(4, 4), window=(16, 16, 16))
    for other in tmp_path.glob("Dataset29[2-5]*"):
        shutil.rmtree(other)
    organs = Segmenter("totalseg", weights=tmp_path, labels=range(1, 25)).segment(phantoms.ct())
    commonest = max(organs.names, key=lambda label: (organs.labels == label).sum())
    two = Segmenter("totalseg", weights=tmp_path, labels=[organs.names[commonest], "liver"])
    expected = organs.labels * np.isin(organs.labels, [commonest, 5])
    np.testing.assert_array_equal(two.segment(phantoms.ct()).labels, expected)
    assert expected.any()


def test_the_brain_model_takes_its_weights_from_the_folder_given(tmp_path, refused, scan):
    (tmp_path / "weights").mkdir()
    assert ".npz" in refused(scan, "-m", "brain", "--weights", "weights")
