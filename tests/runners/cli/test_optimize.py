import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.ops.graphs import Graph, assert_same, stock
from tests.ops.passes.test_rules import unet
from voxwarp.models.graph import GraphBuilder
from voxwarp.ops import Session, VoxwarpError
from voxwarp.ops.optimize import optimizer
from voxwarp.ops.passes import weights
from voxwarp.runners.cli import main


@pytest.fixture
def g(tmp_path, monkeypatch):
    """A U-Net in `in.onnx`, in a folder of its own."""
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    g = Graph()
    y = g.Resize(unet(g, (2, 2), g.batch_norm), None, [1.0, 1, 2, 2], mode="cubic")
    g.whole = g.model(y, g.GridSample(y, g.input(1, 3, 3, 2), mode="cubic"))
    g.expected = stock(g.whole, g.feeds)
    onnx.save(g.whole, "in.onnx")
    return g


def files():
    return sorted(path.name for path in Path().iterdir())


def test_it_says_what_it_did_and_refused(g, capsys):
    assert main(["optimize", "in.onnx"]) == 0
    printed = capsys.readouterr()
    assert "3  done     batch norm" in printed.out and "its mode is cubic" in printed.out
    assert "outputs are within" in printed.err
    assert files() == ["in.onnx", "in.optimized.onnx"]
    for optimize in (True, False):
        assert_same(Session("in.optimized.onnx", optimize=optimize).run(g.feeds), g.expected)
    assert main(["optimize", "in.onnx"]) == 1
    assert main(["optimize", "in.optimized.onnx", "-o", "again.onnx"]) == 0


def test_a_portable_result_runs_in_stock_onnx_runtime(g, capsys):
    assert main(["optimize", "in.onnx", "-o", "out.onnx", "--portable", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["applied"]["upsampling folded into a transposed convolution"] == 1
    assert_same(stock("out.onnx", g.feeds), g.expected)


def test_large_weights_go_beside_the_model(g, monkeypatch, capsys):
    monkeypatch.setattr(optimizer, "_PROTOBUF_BYTES", 1000)
    for _ in range(2):
        assert main(["optimize", "in.onnx", "-o", "out.onnx"]) == 0
    assert files() == ["in.onnx", "out.onnx", "out.onnx.data"]
    assert_same(Session("out.onnx").run(g.feeds), g.expected)
    Path("mine.onnx.data").write_text("mine")
    assert main(["optimize", "in.onnx", "-o", "mine.onnx"]) == 1
    assert Path("mine.onnx.data").read_text() == "mine" and "mine.onnx" not in files()


def test_a_wrong_rewrite_is_caught_before_anything_is_written(g, monkeypatch, capsys):
    right = weights.AffineIntoConv.rewrite

    def wrong(self, editor, node, match):
        right(self, editor, node, (match[0], match[1] * 1.05, match[2]))

    monkeypatch.setattr(weights.AffineIntoConv, "rewrite", wrong)
    Path("out.onnx").write_text("old")
    assert main(["optimize", "in.onnx", "-o", "out.onnx"]) == 1
    assert "nothing was written" in capsys.readouterr().err
    assert files() == ["in.onnx", "out.onnx"] and Path("out.onnx").read_text() == "old"


def test_dynamic_axes_and_shapes_that_depend_on_values_are_kept(g):
    g = Graph()
    x = g.conv(g.input(2, 3, 9, 7, declared=["n", 3, "h", "w"]), 3, 4)
    rows = g.Reshape(g.NonZero(g.Relu(g.ReduceMax(x, [0, 1, 3], keepdims=0))), [-1])
    model = g.model(g.conv(g.Gather(x, rows, axis=2), 4, 2))
    onnx.save(model, "in.onnx")
    assert main(["optimize", "in.onnx", "-o", "out.onnx"]) == 0
    assert_same(Session("out.onnx").run(g.feeds), stock(model, g.feeds))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.onnx"], 1, "absent.onnx: No such file"),
        (["notes.txt"], 1, "notes.txt: not an ONNX model"),
        (["."], 1, "directory"),
        (["in.onnx", "-o", "in.onnx"], 2, "is part of the input"),
        (["in.onnx", "-o", "notes.txt/out.onnx"], 1, "can't be written"),
        (["in.onnx", "--precision", "fp16"], 2, "needs --device cuda"),
        (["in.onnx", "--device", "tpu"], 2, "cpu or cuda"),
        (["in.onnx", "--shape", "x0"], 2, "write it like"),
        (["in.onnx", "--shape", "y=1x2"], 2, "has no input 'y'"),
        (["in.onnx", "--shape", "x0=1x2"], 1, "has shape (1, 2)"),
    ],
)
def test_bad_input_gets_one_line(g, capsys, arguments, status, message):
    Path("notes.txt").write_text("some notes")
    assert main(["optimize", *arguments]) == status
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert files() == ["in.onnx", "notes.txt"]


def test_a_later_format_is_refused(g):
    main(["optimize", "in.onnx", "-o", "out.onnx"])
    model = onnx.load("out.onnx")
    next(each for each in model.opset_import if each.domain == "voxwarp").version = 2
    with pytest.raises(VoxwarpError, match="later voxwarp"):
        Session(model)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_graphs_stored_in_format_1_still_run(g, device):
    """Never regenerate these files. `y` is stock ONNX Runtime's result for the original."""
    folder = Path(__file__).with_name("stored")
    run = dict(np.load(folder / "format1.npz"))
    expected = {"y": run.pop("y")}
    # The file for CUDA has its weights rounded to float16, by up to 2**-11 each.
    tolerance = {"cpu": 1e-5, "cuda": 2**-11}[device]
    assert_same(Session(folder / f"format1_{device}.onnx").run(run), expected, tolerance)


def test_bench(g, capsys):
    assert main(["bench", "in.onnx", "--runs", "2", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    times = summary["seconds"]
    assert summary["speedup"] == times["onnxruntime"] / times["voxwarp"]
    assert summary["difference"] < 1e-4 and "Conv" in {step["op"] for step in summary["heaviest"]}
    main(["optimize", "in.onnx", "-o", "out.onnx"])
    assert main(["bench", "out.onnx", "--runs", "1"]) == 0
    assert "heaviest" in capsys.readouterr().out


@pytest.fixture
def picky(g):
    """`picky.onnx` reshapes an image to the size that it is given, which no made-up size fits."""
    b = GraphBuilder("picky")
    x = b.op("Reshape", b.input("x", (1, 2, 6, 4)), "size")
    b.output(b.op("Relu", b.op("Conv", x, np.ones((3, 2, 1, 1)))), "y")
    b.output(b.op("Mul", x, 0.0), "nothing")
    model = b.model()
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("size", onnx.TensorProto.INT64, [4])
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("allowzero", 1))
    onnx.save(model, "picky.onnx")
    np.save("size.npy", np.int32([1, 2, 4, 6]))
    return lambda *flags: main(["optimize", "picky.onnx", "-o", "out.onnx", *flags])


def test_real_inputs_serve_where_made_up_ones_do_not(picky, capsys):
    assert picky() == 1 and "out.onnx" not in files()
    assert "could not be checked on made-up inputs" in capsys.readouterr().err
    np.savez("both.npz", x=np.arange(48.0).reshape(1, 2, 6, 4), size=[1, 2, 4, 6])
    for given in ("size=size.npy", "both.npz"):
        assert picky("--input", given, "--json") == 0
        out, err = capsys.readouterr()
        assert list(json.loads(out)["check"]["unchecked"]) == ["nothing"]
        assert "warning: could not check the output 'nothing'" in err
    assert main(["bench", "picky.onnx", "--input", "both.npz", "--runs", "1"]) == 0


@pytest.mark.parametrize(
    ("given", "status", "message"),
    [
        ("size=gone.npy", 1, "gone.npy: can't be read"),
        ("size=in.onnx", 1, "in.onnx: is not a whole .npy"),
        ("size=pickled.npy", 1, "pickled.npy: is not a whole .npy"),
        ("size.npy", 2, "say which input it is"),
        ("shape=size.npy", 2, "has no input 'shape'"),
        ("x=size.npy", 1, "input 'x' is int32, not float32"),
    ],
)
def test_a_bad_file_of_inputs_gets_one_line(picky, capsys, given, status, message):
    np.save("pickled.npy", np.array([{}]))
    assert picky("--input", given) == status
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and "out.onnx" not in files()
