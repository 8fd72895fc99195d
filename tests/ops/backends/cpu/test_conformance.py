"""ONNX's own test cases for the operators that we take over.

Each case's parameters are made constants, and an operator that only follows a convolution into
channels-last is put behind one that changes nothing. Otherwise ONNX Runtime would run them all.
"""

import functools
import importlib
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as registry

from tests.ops.graphs import stock
from voxwarp.ops import Session

# How many of its cases must at least reach our kernels. The rest are 1D, cubic, integer and so on.
LEADERS = {
    "Conv": 6,
    "ConvTranspose": 5,
    "GridSample": 12,
    "GroupNormalization": 2,
    "InstanceNormalization": 2,
    "Resize": 14,
    "Upsample": 1,
}
FOLLOWERS = {"AveragePool": 6, "BatchNormalization": 2, "MaxPool": 9}
MODULES = {
    f"{kind}Normalization": f"{kind.lower()}_normalization" for kind in ("Instance", "Batch")
}


@functools.cache
def official(op):
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{registry.__name__}.{MODULES.get(op, op.lower())}")
    return [c for c in registry._NodeTestCases if [n.op_type for n in c.model.graph.node] == [op]]


def prepared(case, variables, behind_conv=False):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, (arrays, expected) = model.graph, case.data_sets[0]
    feeds = {value.name: array for value, array in zip(graph.input, arrays, strict=True)}
    for value in list(graph.input)[variables:]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        graph.input.remove(value)
    x = arrays[0]
    if behind_conv and x.dtype == np.float32:
        eye = np.eye(x.shape[1], dtype="f").reshape(x.shape[1], -1, *[1] * (x.ndim - 2))
        graph.initializer.append(numpy_helper.from_array(eye, "eye"))
        graph.node.insert(0, helper.make_node("Conv", [graph.input[0].name, "eye"], ["same"]))
        graph.node[1].input[0] = "same"
    return model, feeds, expected


def agrees(results, expected, case):
    return all(
        a.shape == b.shape and np.allclose(a, b, case.rtol, max(case.atol, 1e-5))
        for a, b in zip(results.values(), expected, strict=True)
    )


@pytest.mark.parametrize("op", LEADERS | FOLLOWERS)
def test_official_cases(op):
    taken = 0
    for case in official(op):
        linear = op == "Resize" and "linear" in case.name
        model, feeds, expected = prepared(case, 1 + (op == "GridSample"), op in FOLLOWERS or linear)
        session = Session(model)
        steps = Counter(step.op for step in session.explain(feeds).steps)
        if steps["OnnxRuntime"]:
            continue
        taken += 1
        # Where ONNX Runtime departs from the standard we follow it: the plain graph is the oracle.
        oracle = stock(model, feeds)
        wanted = expected if agrees(oracle, expected, case) else oracle.values()
        assert agrees(session.run(feeds), wanted, case), case.name
    assert taken >= (LEADERS | FOLLOWERS)[op]


def test_affine_grids():
    """A grid is read back by sampling an image that holds its own coordinates."""
    cases = official("AffineGrid")
    assert len(cases) >= 4
    for case in cases:
        model, feeds, (grid,) = prepared(case, 1)
        graph, rank, reach = model.graph, grid.shape[-1], 2 * np.abs(grid).max()
        corners = np.stack(np.meshgrid(*[[-reach, reach]] * rank, indexing="ij")[::-1])
        image = np.stack([corners] * len(grid)).astype("f")
        graph.initializer.append(numpy_helper.from_array(image, "image"))
        graph.node.append(helper.make_node("GridSample", ["image", "grid"], ["y"], align_corners=1))
        graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
        session, feeds = Session(model), {"theta": (feeds["theta"] / reach).astype("f")}
        assert [step.op for step in session.explain(feeds).steps] == ["AffineGridSample"]
        found = np.moveaxis(session.run(feeds)["y"], 1, -1)
        np.testing.assert_allclose(found, grid, case.rtol, 1e-4, err_msg=case.name)
