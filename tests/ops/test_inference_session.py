"""The stand-in for ONNX Runtime's class, against that class."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from voxwarp.models.graph import GraphBuilder
from voxwarp.ops import InferenceSession, Session, inference_session
from voxwarp.ops.compile.source import ModelSource

CPU = ["CPUExecutionProvider"]


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def network(shape=(1, 4, 6, 6, 6)):
    g, ones = GraphBuilder("net"), [1] * (len(shape) - 2)
    x = g.op("Conv", g.input("x", shape), noise(8, 4, *[3] * len(ones)), pads=ones * 2)
    g.output(g.op("Relu", x), "y")
    g.output(g.op("Neg", x), "z")
    model = g.model()
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    return model


@pytest.fixture(autouse=True)
def work(monkeypatch, tmp_path):
    """Lists what our side compiles and runs. Whatever the clock says, it counts as the faster."""
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(inference_session, "_LEAST_GAIN", 0)
    done = []
    for owner, name in [(Session, "run"), (ModelSource, "compile")]:

        def counted(*arguments, name=name, real=getattr(owner, name)):  # noqa: B008
            done.append(name)
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)
    return done


def both(model, options=None):
    data = model.SerializeToString()
    return InferenceSession(data, options, CPU), onnxruntime.InferenceSession(data, options, CPU)


def agree(ours, theirs, feed, names=None):
    for found, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("form", [bytes, str, "path"])
def test_it_answers_as_the_original_does_on_our_kernels(work, tmp_path, form):
    onnx.save(network(), path := tmp_path / "net.onnx")
    model = {bytes: path.read_bytes(), str: str(path), "path": path}[form]
    ours, theirs = (
        kind(model, providers=CPU) for kind in (InferenceSession, onnxruntime.InferenceSession)
    )
    for side in ("get_inputs", "get_outputs"):
        assert [*map(str, getattr(ours, side)())] == [*map(str, getattr(theirs, side)())]
    assert ours.get_providers() == CPU
    assert ours.get_modelmeta().custom_metadata_map == {"names": "cat, dog"}
    feed = {"x": noise(1, 4, 6, 6, 6)}
    first = ours.run(None, feed)
    kept = [array.copy() for array in first]
    for names in (None, [], ["z"], ["z", "y"]):
        work.clear()
        agree(ours, theirs, {"x": np.asfortranarray(-feed["x"])}, names)
        assert work == ["run"]
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (["nonesuch"], {"x": noise(1, 4, 6, 6, 6)}),
        (None, {}),
        (None, {"x": noise(1, 4, 6, 6, 5)}),
        (None, {"x": noise(1, 4, 6, 6, 6).astype(float)}),
        (None, {"x": noise(1, 4, 6, 6, 6), "other": noise(1)}),
    ],
)
def test_a_wrong_call_fails_as_in_the_original_and_costs_no_speed(work, names, feed):
    ours, theirs = both(network())
    with pytest.raises(Exception) as expected:
        theirs.run(names, feed)
    with pytest.raises(expected.type):
        ours.run(names, feed)
    agree(ours, theirs, {"x": noise(1, 4, 6, 6, 6)})
    assert "run" in work


def test_only_shapes_that_recur_are_compiled_and_not_too_often(work, monkeypatch):
    monkeypatch.setattr(inference_session, "_RUNNING_PER_TRIAL", 1e9)
    ours, theirs = both(network((1, 4, 6, 6, "width")))
    for width in [*range(3, 12), *range(3, 12)]:
        agree(ours, theirs, {"x": noise(1, 4, 6, 6, width)})
    assert work == []
    for width in [20] * 4 + [21] * 4:
        agree(ours, theirs, {"x": noise(1, 4, 6, 6, width)})
    assert work.count("compile") == 1
    work.clear()
    agree(ours, theirs, {"x": noise(1, 4, 6, 6, 20)})
    assert work == ["run"]


def test_a_model_of_sound_or_one_that_we_do_not_speed_up_is_left_alone(work, monkeypatch):
    agree(*both(network((1, 4, 50))), {"x": noise(1, 4, 50)})
    assert work == []
    monkeypatch.setattr(inference_session, "_LEAST_GAIN", np.inf)
    monkeypatch.setattr(inference_session, "_RUNNING_PER_TRIAL", 0)
    ours, theirs = both(network())
    for _ in range(3):
        work.clear()
        agree(ours, theirs, {"x": noise(1, 4, 6, 6, 6)})
    assert work == []


def test_weights_that_the_options_replace_are_not_ignored():
    model, options = network(), onnxruntime.SessionOptions()
    other = onnxruntime.OrtValue.ortvalue_from_numpy(-noise(8, 4, 3, 3, 3))
    options.add_initializer(model.graph.initializer[0].name, other)
    ours, theirs = both(model, options)
    feed = {"x": noise(1, 4, 6, 6, 6)}
    ours.run(None, {"x": 0 * feed["x"]})  # A warm-up on zeros can't tell the weights apart.
    agree(ours, theirs, feed)
    assert not np.allclose(ours.run(None, feed), both(model)[1].run(None, feed))


def test_run_options_and_a_file_that_changes_are_honoured(work, tmp_path):
    onnx.save(model := network(), path := tmp_path / "net.onnx")
    ours, theirs = InferenceSession(path, providers=CPU), both(model)[1]
    path.write_bytes(b"another model")
    agree(ours, theirs, feed := {"x": noise(1, 4, 6, 6, 6)})
    ours, stop = both(model)[0], onnxruntime.RunOptions()
    ours.run(None, feed, stop)
    assert "run" in work
    stop.terminate = True
    with pytest.raises(Exception, match="terminate"):
        ours.run(None, feed, stop)


def test_it_is_imported_only_when_it_is_asked_for():
    code = "import sys, voxwarp.ops; assert 'onnxruntime' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
