"""Ordinary input that broke other tools. Memory is in test_sliding.py, DICOM in files/."""

import functools
import hashlib
import http.server
import itertools
import os
import subprocess
import sys
import threading

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from voxwarp.models.graph import GraphBuilder
from voxwarp.ops.backends import open_device
from voxwarp.runners import Segmenter, VoxwarpError

from . import phantoms, toys

VALUES = np.asarray(phantoms.mri((24, 22, 20)).dataobj)
TO_2MM = 'before = [{ step = "orient", axes = "LIA" }, { step = "resample", spacing = 2 }]'


def test_oblique_and_sheared_affines_are_taken(bands):
    for degrees, warned in ((10, False), (35, True)):
        affine = np.eye(4)
        affine[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
        affine[0, 1] += 0.05
        result = Segmenter(bands).segment(nib.Nifti1Image(VALUES, affine))
        np.testing.assert_allclose(result.image.affine, affine, atol=1e-6)
        np.testing.assert_array_equal(result.labels, toys.bands(VALUES))
        assert any("tilted by 35" in warning for warning in result.warnings) == warned


def test_differing_qform_and_sform_are_both_copied(tmp_path, segment, bands):
    image = phantoms.image(VALUES)
    image.header.set_qform(phantoms.affine(codes="LPS"), code=1)
    image.header.set_sform(image.affine, code=4)
    done = segment(phantoms.saved(tmp_path / "a.nii", image), "-m", bands, "-o", "b.nii.gz")
    assert "qform and sform differ" in done.err and "RAS" in done.err
    before, after = (nib.load(tmp_path / name).header for name in ("a.nii", "b.nii.gz"))
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(after, form)(coded=True), getattr(before, form)(coded=True))


def test_all_48_orientations_give_the_same_anatomy(tmp_path):
    graph = toys.band_graph(centred=True, lopsided=True)
    model = toys.model_folder(tmp_path, segment=TO_2MM, network="window = [8, 8, 8]", graph=graph)
    segmenter, scan = Segmenter(model), phantoms.image(VALUES, (1.1, 1.3, 1.7))
    expected = segmenter.segment(scan).labels
    assert len(np.unique(expected)) == 3 and np.mean(expected != expected[::-1]) > 0.1
    for axes, signs in itertools.product(itertools.permutations(range(3)), np.ndindex(2, 2, 2)):
        turn = np.column_stack([axes, 1 - 2 * np.array(signs)])
        turned = scan.as_reoriented(turn)
        result = segmenter.segment(turned)
        np.testing.assert_array_equal(result.image.affine, turned.header.get_best_affine())
        np.testing.assert_array_equal(result.labels, nib.apply_orientation(expected, turn))


def test_absent_orientation_and_an_empty_result_get_warnings(tmp_path, segment, bands):
    done = segment(
        phantoms.saved(tmp_path / "a.nii", nib.Nifti1Image(VALUES // 9, None)), "-m", bands
    )
    assert done.code == 0
    assert (
        "no orientation" in done.err and "mm, LAS" in done.err and "nothing was found" in done.err
    )


def test_slope_and_intercept_apply_and_other_units_get_a_warning(tmp_path):
    graph = toys.band_graph((-500, 40.5))
    segmenter = Segmenter(toys.model_folder(tmp_path, segment='modality = "ct"', graph=graph))
    units = np.asarray(phantoms.ct().dataobj)
    stored = phantoms.image((2 * (units + 1024)).astype(np.uint16))
    stored.header.set_slope_inter(0.5, -1024)
    path = phantoms.saved(tmp_path / "ct.nii.gz", stored)
    for result in map(segmenter.segment, (path, nib.load(path))):
        np.testing.assert_array_equal(result.labels, toys.bands(units, (-500, 40.5)))
        assert result.warnings == []
    for wrong in ((units + 1000) / 1300, (units + 1000) / 5.1, units + 1024):
        assert "not Hounsfield units" in segmenter.segment(phantoms.image(wrong)).warnings[0]


def test_trailing_singletons_are_dropped_and_other_shapes_named(tmp_path, refused, bands):
    result = Segmenter(bands).segment(phantoms.image(VALUES[..., None, None]))
    np.testing.assert_array_equal(result.labels, toys.bands(VALUES))
    colour = np.zeros(VALUES.shape, [("R", "u1"), ("G", "u1"), ("B", "u1")])
    for array, named in (
        (np.stack([VALUES] * 3, axis=-1), "24x22x20x3"),
        (colour, "24x22x20 RGB"),
        (VALUES.astype(np.complex64), "complex64"),
        (VALUES[..., 0], "2D"),
    ):
        assert named in refused(
            phantoms.saved(tmp_path / "a.nii", phantoms.image(array)), "-m", bands
        )


@pytest.mark.parametrize("slices", [1, 3])
def test_scans_smaller_than_a_window(tmp_path, slices):
    model = toys.model_folder(tmp_path, network="window = [32, 16, 16]")
    thin = VALUES[:, :, 9 : 9 + slices]
    np.testing.assert_array_equal(
        Segmenter(model).segment(phantoms.image(thin)).labels, toys.bands(thin)
    )


def test_the_inputs_grid_by_default_and_the_models_on_request(tmp_path):
    model, scan = toys.model_folder(tmp_path, segment=TO_2MM), phantoms.image(VALUES, codes="PSR")
    assert Segmenter(model).segment(scan).labels.shape == VALUES.shape
    result = Segmenter(model, grid="model").segment(scan)
    means = VALUES.reshape(12, 2, 11, 2, 10, 2).mean(axis=(1, 3, 5))
    assert np.mean(result.labels == toys.bands(means)) > 0.999
    coarse = nib.affines.from_matvec(2 * np.eye(3), [0.5] * 3)
    np.testing.assert_allclose(result.image.affine, scan.affine @ coarse)
    assert result.save(tmp_path / "out.nii", preview=True)["preview"].stat().st_size


@pytest.mark.parametrize("order", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("align", ["edges", "corners", "origin", "start"])
def test_a_constant_volume_stays_constant(tmp_path, order, align):
    step = f'step = "resample", spacing = 1.5, order = "{order}", align = "{align}"'
    graph = toys.band_graph((699.5, 700.5))
    model = toys.model_folder(
        tmp_path, segment=f"before = [{{ {step}, whole_numbers = true }}]", graph=graph
    )
    segmenter, random = Segmenter(model), np.random.default_rng(0)
    for _ in range(10):
        scan = phantoms.image(
            np.full(random.integers(1, 30, 3), 700, np.int16), random.uniform(0.4, 5, 3)
        )
        assert (segmenter.segment(scan).labels == 1).all()


def test_logits_beyond_float16_blend_and_infinite_ones_are_an_error(tmp_path):
    segmenter = Segmenter(
        toys.model_folder(tmp_path / "a", network="window = [16, 16, 16]"), probabilities=True
    )
    result = segmenter.segment(phantoms.image(VALUES * 1e6))
    np.testing.assert_array_equal(result.labels, 2 * (VALUES > 0))
    np.testing.assert_allclose(result.probabilities.get_fdata().sum(axis=-1), 1, atol=1e-5)
    g = GraphBuilder("reciprocal")
    g.output(g.op("Reciprocal", g.input("x", toys.SHAPE)), "y")
    with pytest.raises(VoxwarpError, match="NaN or infinite"):
        Segmenter(toys.model_folder(tmp_path / "b", graph=g.model(), labels="")).segment(
            phantoms.mri()
        )


def test_a_rough_crop_grows_until_the_structure_is_whole(tmp_path):
    values = np.zeros((150, 150, 12), np.int16)
    values[10:125, 70:76, 3:9], values[10:14, 70:76, 3:9], values[60:70, 130:140] = 700, 900, 400
    guide = toys.model_folder(tmp_path / "guide", graph=toys.band_graph((300, 800)))  # sees one end
    network = "window = [16, 16, 12]"
    model = toys.model_folder(tmp_path / "m", segment=f"guide = '{guide}'", network=network)
    totals = []
    for labels in (None, "bright"):
        steps = []
        scan = phantoms.image(values, (2, 2, 2))
        result = Segmenter(model, labels=labels).segment(scan, progress=lambda *s: steps.append(s))  # noqa: B023
        totals.append(steps[-1][2])
    np.testing.assert_array_equal(result.labels, 2 * (values > 600))
    assert totals[1] < totals[0] / 2


def test_an_unguarded_script_runs_once_and_starts_no_process(tmp_path, bands, scan):
    script = f"""
import sys
sys.addaudithook(lambda event, _: event in ("os.fork", "subprocess.Popen") and print(event))
from voxwarp.runners import Segmenter
print(len(Segmenter({str(bands)!r}, device="cpu").segment_many([{str(scan)!r}], "out").results))
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "1\n", done.stderr


def test_weights_are_fetched_once_and_then_need_no_network(tmp_path, bands, monkeypatch):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.fspath(bands))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        digest = hashlib.sha256((bands / "net.onnx").read_bytes()).hexdigest()
        source = f'url = "http://127.0.0.1:{server.server_port}/net.onnx"\nsha256 = "{digest}"'
        config = tmp_path / "remote.toml"
        config.write_text(f'{(bands / "model.toml").read_text()}[files."net.onnx"]\n{source}')
        first = Segmenter(config).segment(phantoms.mri())
        server.shutdown()
    assert Segmenter(config).segment(phantoms.mri()).volumes == first.volumes
    assert first.summary()["model"]["weights_sha256"] == {"net.onnx": digest}


def test_the_device_is_named_and_a_missing_gpu_is_an_error(segment, refused, bands, scan):
    assert "bands on cpu" in segment(scan, "-m", bands, "--device", "cpu").err
    if open_device("auto").name == "cpu":
        assert "cuda" in refused(scan, "-m", bands, "--device", "cuda").lower()


def test_a_wrong_output_is_refused_before_the_model_is_loaded(refused, scan, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "the output must end in" in refused(
        scan, "-m", "deepbet", "--weights", "empty", "-o", "a.txt", code=2
    )
