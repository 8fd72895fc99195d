"""Small seeded ONNX graphs, and stock ONNX Runtime as their oracle."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from voxwarp.ops import Session, passes
from voxwarp.ops.backends import BACKENDS
from voxwarp.ops.core import runtime
from voxwarp.ops.core.device import Capabilities
from voxwarp.ops.graph.editor import Editor
from voxwarp.ops.graph.values import kind

TARGETS = {name: b.capabilities for name, b in BACKENDS.items()} | {"portable": Capabilities()}


class Graph:
    """`g.Relu(x)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self, seed=0, opset=20):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.weights, self.inputs, self.feeds = [], [], [], {}

    def normal(self, *shape, mean=0.0, deviation=1.0):
        return self.rng.normal(mean, deviation, shape).astype(np.float32)

    def input(self, *shape, declared=None):
        return self.feed(self.normal(*shape), declared)

    def feed(self, array, declared=None):
        name = f"x{len(self.inputs)}"
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, declared or array.shape))
        self.feeds[name] = array
        return name

    def op(self, name, *inputs, outputs=1, **attributes):
        domain, _, op_type = name.rpartition(".")
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        names = [self._name(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, name):
        return lambda *inputs, **attributes: self.op(name, *inputs, **attributes)

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, inputs, outputs, kernel=(3, 3), group=1, **attributes):
        fan = inputs // group * np.prod(kernel)
        weight = self.normal(outputs, inputs // group, *kernel, deviation=fan**-0.5)
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [k // 2 for k in kernel] * 2)
        return self.Conv(x, weight, self.normal(outputs), group=group, **attributes)

    def instance_norm(self, x, channels):
        return self.InstanceNormalization(x, self.normal(channels, mean=1), self.normal(channels))

    def batch_norm(self, x, channels):
        vectors = [self.normal(channels) for _ in range(3)]
        return self.BatchNormalization(x, *vectors, self.rng.uniform(0.5, 2, channels))

    def upsample(self, x, *factors, **modes):
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | modes
        roi = np.zeros(0) if self.opset < 13 else None
        return self.Resize(x, roi, np.array([1, 1, *factors], float), mode="nearest", **modes)

    def model(self, *outputs, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        results = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, *outputs, tolerance=1e-4, ours=True):
        """Holds our results to stock ONNX Runtime's, and counts the steps of our plan."""
        model = self.model(*outputs)
        return check_session(Session(model), model, self.feeds, tolerance, ours)

    def optimized(self, *outputs, target="cpu", static=True):
        """How often each operator is in the graph after the passes, the model, and their report."""
        editor = Editor(ir.from_proto(self.model(*outputs)), TARGETS[target])
        if static:
            editor.fix_inputs([array.shape for array in self.feeds.values()])
        report = passes.optimize(editor)
        kinds = Counter(kind(node) for node in editor.graph if node.op_type != "Identity")
        return kinds, ir.to_proto(editor.model), report


def check_session(session, model, feeds, tolerance=1e-4, ours=True):
    """`ours` says whether our kernels must take part: ONNX Runtime alone would always agree."""
    assert_same(session.run(feeds), stock(model, feeds), tolerance)
    plan = Counter(step.op for step in session.explain(feeds).steps)
    assert ours is None or bool(plan.keys() - {"OnnxRuntime"}) == ours, plan
    return plan


def stock(model, feeds):
    ort = runtime.onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_close(found, expected, tolerance):
    """Relative to the largest expected value."""
    assert found.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def assert_same(found, expected, tolerance=1e-4):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert found[name].dtype == array.dtype
        assert_close(found[name], array, tolerance)
