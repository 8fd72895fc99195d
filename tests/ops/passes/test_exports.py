"""Networks as torch's two exporters write them, held to torch in float64."""

import copy
import warnings

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ops.graphs import assert_close
from voxwarp.ops import Session
from voxwarp.ops.optimize.optimizer import OptimizeOptions, optimize_file


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        norms = nn.InstanceNorm3d(16, affine=True), nn.GroupNorm(4, 24), nn.BatchNorm3d(16)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv3d(inputs, outputs, 3, padding=1), norm, activation)
            for inputs, outputs, norm, activation in zip(
                (1, 16, 40),
                (16, 24, 16),
                norms,
                (nn.LeakyReLU(), nn.SiLU(), nn.GELU()),
                strict=True,
            )
        )
        self.head = nn.Conv3d(16, 3, 1)

    def forward(self, x):
        skip = self.blocks[0](x)
        x = F.interpolate(self.blocks[1](F.max_pool3d(skip, 2)), size=skip.shape[2:])
        return self.head(self.blocks[2](torch.cat([x, skip], 1))).softmax(1)


class Block(nn.Module):
    """The pieces of a diffusion U-Net."""

    def __init__(self, attend, width=24, heads=3):
        super().__init__()
        self.attend, self.heads = attend, heads
        self.norm, self.conv = nn.GroupNorm(8, width), nn.Conv2d(width, width, 3, padding=1)
        self.q, self.k, self.v = (nn.Linear(n, width, bias=False) for n in (width, 10, 10))
        self.gated = nn.Linear(width, 2 * 37)

    def forward(self, x, text):
        tokens = self.conv(F.silu(self.norm(x))).flatten(2).transpose(1, 2)
        parts = self.q(tokens), self.k(text), self.v(text)
        split = [part.view(len(x), -1, self.heads, 8).transpose(1, 2) for part in parts]
        tokens = tokens + self.attend(*split).transpose(1, 2).reshape(tokens.shape)
        left, right = self.gated(tokens).chunk(2, -1)
        return self.finish(left, right)

    def finish(self, left, right):
        return left * F.gelu(right)


def written_out(q, k, v, scale=0.3, mask=0):
    scores = q @ k.transpose(-1, -2) * scale
    return (scores + mask if torch.is_tensor(mask) else scores).softmax(-1) @ v


def export(module, inputs, path, dynamo, opset, dynamic=None):
    names = [f"x{index}" for index in range(len(inputs))]
    if dynamic and dynamo:
        axes = {"dynamic_shapes": [dict.fromkeys(dynamic, torch.export.Dim.AUTO)]}
    else:
        axes = {"dynamic_axes": dynamic and {"x0": dynamic}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            inputs,
            path,
            input_names=names,
            opset_version=opset,
            dynamo=dynamo,
            verbose=False,
            **axes,
        )
    return path


def check(session, module, *inputs, tolerance=1e-4):
    feeds = {f"x{index}": tensor.numpy() for index, tensor in enumerate(inputs)}
    with torch.no_grad():
        exact = copy.deepcopy(module).double()(*(tensor.double() for tensor in inputs))
    assert_close(*session.run(feeds).values(), exact.numpy(), tolerance)
    steps = [step.op for step in session.explain(feeds).steps]
    assert "Conv" in steps
    return steps


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path))


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, 17), (False, 20), (True, 21)])
def test_a_dynamic_unet_runs_wholly_on_our_kernels(tmp_path, dynamo, opset):
    module, example = UNet(), (torch.randn(2, 1, 8, 12, 16),)
    path = export(module, example, tmp_path / "unet.onnx", dynamo, opset, [0, 2, 3, 4])
    optimize_file(path, tmp_path / "fast.onnx", OptimizeOptions(), {"x0": (1, 1, 8, 8, 8)})
    for session in (Session(path), Session(tmp_path / "fast.onnx")):
        steps = check(session, module, torch.randn(1, 1, 16, 20, 24))
        assert set(steps) == {"Conv", "Normalizer", "Pool"}
        check(session, module, torch.randn(3, 1, 7, 9, 11))


@pytest.mark.parametrize(
    ("attend", "dynamo", "opset"),
    [
        (F.scaled_dot_product_attention, False, 17),
        (F.scaled_dot_product_attention, True, 20),
        (F.scaled_dot_product_attention, True, 23),
        (written_out, False, 13),
    ],
)
def test_the_fusions_of_a_diffusion_unet(tmp_path, attend, dynamo, opset):
    module, inputs = Block(attend), (torch.randn(2, 24, 5, 6), torch.randn(2, 7, 10))
    path = export(module, inputs, tmp_path / "block.onnx", dynamo, opset)
    for options, convolution, attention_inputs in [
        (OptimizeOptions("cpu"), "Conv", 3),
        (OptimizeOptions("cuda"), "NhwcConv", 2),
        (OptimizeOptions("cuda", "fp16"), "NhwcConv", 2),
    ]:
        optimize_file(path, fast := tmp_path / "fast.onnx", options, {})
        graph = onnx.load(fast).graph
        nodes = {node.op_type: node for node in graph.node}
        assert {"Norm", convolution, "BiasSplitGelu"} <= nodes.keys()
        assert not {"Softmax", "Sigmoid", "Erf", "Gelu", "InstanceNormalization"} & nodes.keys()
        assert len(nodes["MultiHeadAttention"].input) == attention_inputs
        types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
        assert types[nodes["MultiHeadAttention"].output[0]] == onnx.TensorProto.FLOAT
        half = options.precision == "fp16"
        assert (types[nodes[convolution].output[0]] == onnx.TensorProto.FLOAT16) == half
        # The CPU computes in float32, so only the weights' rounding to float16 is left.
        check(Session(fast), module, *inputs, tolerance=2**-11 if half else 1e-4)


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v: written_out(q, k, v, mask=torch.arange(7.0)),
        lambda q, k, v: written_out(q, k, v * 2),
        lambda q, k, v: written_out(q, k[:1], v[:1]),
        lambda q, k, v: (q @ k.transpose(-1, -2)).softmax(-2) @ v,
    ],
)
def test_near_misses_of_attention_and_gated_gelu(tmp_path, attend):
    module, inputs = Block(attend), (torch.randn(2, 24, 5, 6), torch.randn(2, 7, 10))
    module.finish = lambda left, right: F.gelu(left) * right
    path = export(module, inputs, tmp_path / "block.onnx", False, 17)
    applied = optimize_file(path, tmp_path / "fast.onnx", OptimizeOptions(), {}).applied
    assert not any("ttention" in rule or "Gelu" in rule for rule in applied)
    check(Session(tmp_path / "fast.onnx"), module, *inputs)
