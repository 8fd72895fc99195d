"""What goes to cuDNN, on the CPU kernels' cases, and the mixed-precision pass."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.ops.backends.cuda.networks import conv, noise, one_node
from tests.ops.cases import cases
from tests.ops.graphs import TARGETS, Graph, assert_same, stock
from voxwarp.models.graph import GraphBuilder
from voxwarp.ops import Session
from voxwarp.ops.backends.cuda.operators import KERNELS
from voxwarp.ops.graph.editor import Editor
from voxwarp.ops.operators import OPERATORS
from voxwarp.ops.passes.precision import to_float16


@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - KERNELS.keys()))
def test_operators_without_a_kernel_go_to_onnx_runtime(gpu, op, request):
    for case in cases(op):
        model, inputs = one_node(case)
        expected = case.expected()
        tolerance = 5e-3 if request.config.getoption("--gpu") else case.tolerance  # TF32
        ours = Session(model, "cuda").run(inputs)["y"]
        limit = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(ours, expected, 0, limit, err_msg=str(case))


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1, 0, 0, 2]},
        {"pads": [0, 1, 1, 1], "strides": [2, 2], "ceil_mode": 1},
        {"pads": [1, 1, 1, 1], "dilations": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    ],
    ids=str,
)
def test_averages_with_uneven_pads_or_dilations(gpu, window, counts_padding):
    g = Graph()
    window = {"kernel_shape": [3, 3], "count_include_pad": counts_padding, **window}
    model = g.model(g.AveragePool(g.conv(g.input(2, 3, 8, 9), 3, 4), **window))
    session = Session(model, "cuda")
    assert_same(session.run(g.feeds), stock(model, g.feeds), 2e-3)
    assert "AveragePool" not in str(session.explain(g.feeds))


def convolutions(g, *outputs, precision):
    """Holds the results to ONNX Runtime's. Returns each convolution's weight shape and whether it
    has a bias, and the steps."""
    session = Session(model := g.model(*outputs), "cuda", precision=precision)
    assert_same(session.run(g.feeds), stock(model, g.feeds), 2**-8)
    (program,) = session._programs.values()
    found = []
    for step in (step for step in program.steps if step.op == "OnnxRuntime"):
        graph = onnx.load_from_string(program.constants[step.attributes["model"]].tobytes()).graph
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        found += [(shapes[n.input[1]], len(n.input) > 2) for n in graph.node if "Conv" in n.op_type]
    return found, [step.op for step in program.steps]


def test_float16_channels_are_padded_for_tensor_cores(host_gpu):
    g = Graph()
    x = g.conv(g.input(1, 3, 6, 7), 3, 22)
    x = g.Relu(g.Add(g.conv(x, 22, 22), x))
    y = g.ConvTranspose(x, g.normal(22, 5, 2, 2, deviation=0.2), g.normal(5), strides=[2, 2])
    found, _ = convolutions(g, y, precision="fp16")
    assert found == [((24, 3, 3, 8), False), ((24, 3, 3, 24), False), ((24, 8, 2, 2), False)]
    assert convolutions(g, y, precision="fp32")[0][1] == ((22, 3, 3, 22), False)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_biases_go_into_what_follows(host_gpu, precision):
    g = Graph()
    x = g.input(2, 8, 6, 7)
    normed = g.instance_norm(g.Add(g.conv(x, 8, 8), g.conv(x, 8, 8)), 8)
    y = g.Add(g.Mul(normed, g.Add(g.conv(x, 8, 8), 1.0)), g.conv(x, 8, 8))
    found, steps = convolutions(g, y, precision=precision)
    assert [bias for _, bias in found] == [False] * 4 and "FinishConv" not in steps


def test_a_bias_goes_into_a_layer_norm_but_not_a_group_norm(host_gpu):
    g = Graph(opset=21)
    x = g.input(2, 8, 6, 7)
    last = g.Transpose(g.conv(x, 8, 8, group=8), perm=[0, 2, 3, 1])
    layer = g.LayerNormalization(last, g.normal(8), g.normal(8))
    group = g.GroupNormalization(g.conv(x, 8, 8), g.normal(8), g.normal(8), num_groups=2)
    found, _ = convolutions(g, layer, group, precision="fp32")
    assert sorted(found) == [((8, 3, 3, 1), False), ((8, 3, 3, 8), True)]


def halved(build, **options):
    """The operators that end up in float16. The results must stay close, and float32."""
    g = GraphBuilder("net")
    g.output(build(g, conv(g, g.input("x", (1, 4, 6, 6)), 4, 2, 2)), "y")
    original = g.model()
    editor = Editor(ir.from_proto(original), TARGETS["cuda"])
    for node in editor.nodes():
        editor.infer(node)
    to_float16(editor, **options)
    changed, x = ir.to_proto(editor.model), {"x": noise(1, 4, 6, 6)}
    onnx.checker.check_model(changed, full_check=True)
    ours, expected = (Session(m, optimize=False).run(x)["y"] for m in (changed, original))
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, expected, 0, 0.02 * np.abs(expected).max())
    half = [node for node in editor.graph if node.outputs[0].dtype == ir.DataType.FLOAT16]
    return [node.op_type for node in half if node.op_type not in ("Cast", "Identity")]


def attention(g, x):
    return g.op("MatMul", g.op("Softmax", g.op("MatMul", x, g.transpose(x, 0, 1, 3, 2))), x)


def warp(g, flow):
    grid = g.op("Add", g.transpose(flow, 0, 2, 3, 1), noise(1, 6, 6, 2))
    return g.op("GridSample", flow, g.op("Mul", grid, 0.1))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.op("Add", g.op("Relu", x), x), ["Conv", "Relu", "Add"]),
        (lambda g, x: g.op("Relu", g.op("Softmax", x)), ["Conv"]),
        (lambda g, x: conv(g, g.op("Exp", x), 2, 2, 2), ["Conv", "Conv"]),
        (lambda g, x: g.op("ReduceSum", g.op("Mul", x, x)), ["Conv"]),
        (lambda g, x: g.op("Add", x, 1e5), ["Conv"]),
        (lambda g, x: g.op("Mul", x, 1e-7), ["Conv"]),
        (lambda g, x: conv(g, x, 2, 2, 2, gain=1e6), ["Conv"]),
        (
            lambda g, x: g.multi_op("Split", x, outputs=2, axis=1, num_outputs=2)[1],
            ["Conv", "Split"],
        ),
        (attention, ["Conv", "Transpose"]),
        (warp, ["Conv"]),
    ],
)
def test_what_is_sensitive_stays_float32(build, expected):
    assert halved(build) == expected


def test_attention_is_halved_on_request():
    assert halved(attention, attention=True) == ["Conv", "Transpose", "MatMul", "MatMul"]
