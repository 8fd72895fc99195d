"""However a network ends, and wherever its channels lie, it gives the labels of its logits."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from scipy import special

from voxwarp.runners import Segmenter
from voxwarp.runners.cli import main

from .. import phantoms, toys

SCAN = phantoms.mri((20, 18, 14))
VALUES = SCAN.get_fdata()
BANDS = toys.bands(VALUES)
WEIGHTS = """
    float[3,1,1,1,1] w3 = {0, 0.01, 0.02}, float[3] b3 = {0, -3.005, -9.01},
    float[2,1,1,1,1] w2 = {0.01, 0.01}, float[2] b2 = {-3.005, -6.005},
    float[1,1,1,1,1] w1 = {0.01}, float[1] b1 = {-3.005}, float half = {0.5}, float zero = {0},
    float one = {1}, float white = {255}, int64[1] c = {1}, int64[1] end = {-1},
    float[3] numbers = {0, 1, 2}, int64[3] table = {0, 1, 2}
"""
TO_FIRST, TO_LAST = "Transpose<perm=[0,4,1,2,3]>", "Transpose<perm=[0,2,3,4,1]>"
FIRST, LAST = "float[1,1,D,H,W]", "float[N,D,H,W,1]"
KERAS = f"t = {TO_FIRST}(x) u = Conv(t, w3, b3) s = {TO_LAST}(u) "
S1, S2, S3 = (f"s = Conv(x, w{n}, b{n}) " for n in (1, 2, 3))
ONE = '[segment.labels]\n1 = "mid"\n'

# The input, the output, the nodes, and the probabilities that there are.
ENDINGS = {
    "softmax": (FIRST, "float[1,3,D,H,W]", S3 + "y = Softmax<axis=1>(s)", "softmax"),
    "softmax, cast": (
        FIRST,
        "double[1,3,D,H,W]",
        S3 + "p = Softmax<axis=1>(s) n = Shape(p) q = Reshape(p, n) y = Cast<to=11>(q)",
        "softmax",
    ),
    "log softmax": (FIRST, "float[1,3,D,H,W]", S3 + "y = LogSoftmax<axis=1>(s)", "softmax"),
    "argmax": (FIRST, "int64[1,D,H,W]", S3 + "y = ArgMax<axis=1, keepdims=0>(s)", "softmax"),
    "softmax, argmax with its axis": (
        FIRST,
        "uint8[1,1,D,H,W]",
        S3 + "p = Softmax<axis=1>(s) a = ArgMax<axis=-4>(p) y = Cast<to=2>(a)",
        "softmax",
    ),
    "labels from a table": (
        FIRST,
        "int64[1,D,H,W]",
        S3 + "a = ArgMax<axis=1, keepdims=0>(s) y = Gather(table, a)",
        None,
    ),
    "float labels from a table": (
        FIRST,
        "float[1,1,D,H,W]",
        S3 + "a = ArgMax<axis=1>(s) y = Gather(numbers, a)",
        None,
    ),
    "two sigmoids": (FIRST, "float[1,2,D,H,W]", S2 + "y = Sigmoid(s)", "sigmoid"),
    "two masks": (FIRST, "bool[1,2,D,H,W]", S2 + "y = Greater(s, zero)", None),
    "one-hot": (FIRST, "float[1,3,D,H,W]", S3 + "y = Hardmax<axis=1>(s)", None),
    "channels last": (LAST, "float[N,D,H,W,3]", KERAS + "y = Identity(s)", "softmax"),
    "Keras' softmax": (
        LAST,
        "float[N,D,H,W,3]",
        KERAS + "e = Exp(s) z = ReduceSum(e, end) y = Div(e, z)",
        "softmax",
    ),
    "channels last, argmax": (
        LAST,
        "int64[N,D,H,W]",
        KERAS + "y = ArgMax<axis=-1, keepdims=0>(s)",
        "softmax",
    ),
    "only the output last": (FIRST, "float[1,D,H,W,3]", S3 + f"y = {TO_LAST}(s)", "softmax"),
    "a fixed size, channels last": (
        "float[1,8,8,8,1]",
        "float[1,8,8,8,3]",
        KERAS + "y = Softmax<axis=-1>(s)",
        "softmax",
    ),
}
SINGLE = {
    "sigmoid": ("float[1,1,D,H,W]", "y = Sigmoid(s)"),
    "sigmoid without its axis": ("float[1,D,H,W]", "p = Sigmoid(s) y = Squeeze(p, c)"),
    "mean of sigmoids": ("float[1,1,D,H,W]", "p = Sigmoid(s) q = Add(p, p) y = Mul(q, half)"),
    "log sigmoid": ("float[1,1,D,H,W]", "p = Sigmoid(s) y = Log(p)"),
    "mask": ("uint8[1,1,D,H,W]", "p = Sigmoid(s) m = Greater(p, half) y = Cast<to=2>(m)"),
    "mask of 255": ("float[1,1,D,H,W]", "p = Sigmoid(s) m = Round(p) y = Mul(m, white)"),
}


def model(folder, given, result, nodes, **parts):
    text = f'<ir_version: 8, opset_import: ["": 17]> g ({given} x) => ({result} y) <{WEIGHTS}>'
    return toys.model_folder(folder, graph=onnx.parser.parse_model(f"{text} {{{nodes}}}"), **parts)


@pytest.mark.parametrize("name", ENDINGS)
def test_every_ending_gives_the_labels_and_probabilities_of_its_logits(tmp_path, name):
    *graph, activation = ENDINGS[name]
    for network in ("", "window = [8, 8, 8]\nmirror = [1]"):
        folder = model(tmp_path, *graph, network=network)
        result = Segmenter(folder, probabilities=bool(activation)).segment(SCAN)
        np.testing.assert_array_equal(result.labels, BANDS)
        if activation == "softmax":
            expected = np.moveaxis(special.softmax(toys.band_logits(VALUES), 0), 0, -1)
        else:
            expected = special.expit((VALUES[..., None] - toys.CUTS) / 100)
        if activation:
            np.testing.assert_allclose(result.probabilities.dataobj, expected, atol=1e-5)


@pytest.mark.parametrize("name", SINGLE)
def test_one_channel(tmp_path, name):
    result, nodes = SINGLE[name]
    folder = model(tmp_path, FIRST, result, S1 + nodes, labels=ONE)
    found = Segmenter(folder, probabilities="mask" not in name).segment(SCAN)
    np.testing.assert_array_equal(found.labels, BANDS > 0)
    if "mask" not in name:
        expected = special.expit((VALUES - toys.CUTS[0]) / 100)
        np.testing.assert_allclose(found.probabilities.dataobj[..., 0], expected, atol=1e-5)


def test_an_optimised_graph_is_read_too(tmp_path):
    nodes = KERAS.replace("Conv(t, w3, b3)", "Conv<pads=[1,1,1,1,1,1]>(t, wide, b3)")
    wide = np.pad(np.float32([0, 0.01, 0.02]).reshape(3, 1, 1, 1, 1), [(0, 0)] * 2 + [(1, 1)] * 3)
    constant = f"wide = Constant<value=float[3,1,3,3,3] {{{str(wide.ravel().tolist())[1:-1]}}}>() "
    graph = "float[1,8,8,8,1]", "float[1,8,8,8,3]", constant + nodes + "y = Softmax<axis=-1>(s)"
    file = model(tmp_path, *graph) / "net.onnx"
    assert main(["optimize", str(file.rename(tmp_path / "plain.onnx")), "-o", str(file)]) == 0
    assert "voxwarp" in {node.domain for node in onnx.load(file).graph.node}
    np.testing.assert_array_equal(Segmenter(tmp_path).segment(SCAN).labels, BANDS)


def test_unnamed_sigmoids_are_a_label_each_unless_the_config_states_its_output(tmp_path):
    for network, count in (("", 3), ('output = "probabilities"', 2)):
        graph = FIRST, "float[1,3,D,H,W]", S3 + "y = Sigmoid(s)"
        folder = model(tmp_path, *graph, network=network, labels="")
        assert len(Segmenter(folder).segment(SCAN).names) == count


def test_a_2d_network_with_its_channels_last(tmp_path):
    nodes = "n = Constant<value=float[3] {0, 0.01, 0.02}>() m = Mul(x, n) y = Add(m, b3)"
    folder = model(tmp_path, "float[N,H,W,1]", "float[N,H,W,3]", nodes)
    np.testing.assert_array_equal(Segmenter(folder).segment(SCAN).labels, BANDS)


HIDDEN_SIGMOID = S1 + "n = Neg(s) e = Exp(n) d = Add(e, one) y = Reciprocal(d)"


@pytest.mark.parametrize(
    ("nodes", "network", "cause"),
    [
        (S1 + "y = Sigmoid(s)", 'output = "logits"', "last operators give probabilities"),
        (S1 + "y = Sigmoid(s)", "threshold = 0", "between 0 and 1"),
        (S1 + "y = Identity(s)", 'output = "probabilities"', 'contradict output = "prob'),
        (HIDDEN_SIGMOID, "", "can't be logits"),
        (HIDDEN_SIGMOID, "window = [16, 16, 16]", "can't be logits"),
        (S3 + "a = ArgMax<axis=1>(s) y = Gather(numbers, a)", "", "does not name"),
    ],
)
def test_contradictions_are_refused(tmp_path, refused, scan, nodes, network, cause):
    folder = model(tmp_path / "m", FIRST, FIRST, nodes, network=network, labels=ONE)
    assert cause in refused(scan, "-m", folder)


def test_masks_have_no_probabilities(tmp_path, refused, scan):
    folder = model(tmp_path / "m", *ENDINGS["two masks"][:3])
    assert "no probabilities" in refused(scan, "-m", folder, "--probabilities", code=2)


def test_a_warm_start_imports_no_onnx(tmp_path, scan):
    folder = model(tmp_path / "m", *ENDINGS["channels last, argmax"][:3])
    Segmenter(folder).segment(scan)
    code = "import sys; from voxwarp.runners import Segmenter as S; "
    code += "S(sys.argv[1]).segment(sys.argv[2]); sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, folder, scan]).returncode == 0
