"""ONNX Runtime's CPU provider in the place of its CUDA one, so that CUDA plans give values.

The CUDA-only operators are expanded into standard ones, as their schemas describe them.
"""

import functools
from types import SimpleNamespace

import onnx
import onnxruntime as ort
from onnx import helper

from voxwarp.ops.backends.cuda import gpu

PROVIDER = "CUDAExecutionProvider"


def _unpacked(node):
    """Keys and values come as one tensor, (batch, tokens, heads, 2, head size)."""
    query, packed, name = *node.input, node.output[0]
    nodes = [helper.make_node("Constant", [], [f"{name}/flat"], value_ints=[0, 0, -1])]
    for index, part in enumerate((f"{name}/key", f"{name}/value")):
        nodes += [
            helper.make_node("Constant", [], [f"{part}/index"], value_int=index),
            helper.make_node("Gather", [packed, f"{part}/index"], [f"{part}/heads"], axis=3),
            helper.make_node("Reshape", [f"{part}/heads", f"{name}/flat"], [part]),
        ]
    node.input[:] = [query, f"{name}/key", f"{name}/value"]
    return [*nodes, node]


def _expanded(node):
    if node.op_type == "MultiHeadAttention" and len(node.input) == 2:
        return _unpacked(node)
    if node.op_type != "NhwcConv":
        return [node]
    count = 2 + next(len(a.ints) for a in node.attribute if a.name == "kernel_shape")
    x, weight, y = (f"{node.output[0]}/{part}" for part in "xwy")
    conv = helper.make_node("Conv", [x, weight, *node.input[2:]], [y])
    conv.attribute.extend(node.attribute)
    to_first, to_last = [0, count - 1, *range(1, count - 1)], [0, *range(2, count), 1]
    return [
        helper.make_node("Transpose", [node.input[0]], [x], perm=to_first),
        helper.make_node("Transpose", [node.input[1]], [weight], perm=to_first),
        conv,
        helper.make_node("Transpose", [y], node.output, perm=to_last),
    ]


def _expand(graph):
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        _expand(attribute.g)
    expanded = onnx.GraphProto(node=[part for node in graph.node for part in _expanded(node)])
    del graph.node[:]
    graph.node.extend(expanded.node)


class _Binding(ort.IOBinding):
    def bind_input(self, name, device, *rest):
        super().bind_input(name, "cpu", *rest)

    def bind_output(self, name, device, *rest):
        super().bind_output(name, "cpu", *rest)


class HostSession(ort.InferenceSession):
    def __init__(self, model, options, providers, **rest):
        if providers == ["CPUExecutionProvider"]:
            super().__init__(model, options, providers, **rest)
            return
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        _expand(proto.graph)
        super().__init__(proto.SerializeToString(), options, ["CPUExecutionProvider"], **rest)

    def get_providers(self):
        return [PROVIDER]

    def get_provider_graph_assignment_info(self):
        return []

    def get_input_memory_infos(self):
        return [SimpleNamespace(name="Cuda") for _ in self.get_inputs()]

    def run_with_iobinding(self, binding, options=None):
        """The options are about streams and the GPU's arena."""
        gpu.import_cupy().queue(functools.partial(super().run_with_iobinding, binding))

    def io_binding(self):
        return _Binding(self)
