"""What goes to cuDNN, on the CPU kernels' cases, and the mixed-precision pass."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.ops.backends.cuda.networks import conv, noise, one_node
from tests.ops.cases import cases
from tests.ops.graphs import TARGETS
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
