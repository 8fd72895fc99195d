import os

import numpy as np
import pytest
import torch
from torch import nn

from voxwarp._common.errors import ModelError
from voxwarp.models.cache import cached_graph
from voxwarp.models.graph import GraphBuilder, Weights
from voxwarp.ops import Session


def test_layers_equal_torch():
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv3d(2, 8, (3, 5, 1), stride=2, padding=(2, 4, 0), dilation=2, groups=2),
        nn.BatchNorm3d(8),
        nn.ConvTranspose3d(8, 6, 3, stride=2, padding=1, output_padding=1, bias=False),
        nn.InstanceNorm3d(6, affine=True),
        nn.MaxPool3d(2),
        nn.GroupNorm(2, 6),
        nn.Upsample(scale_factor=(1, 2, 2)),
        nn.LayerNorm(8),
        nn.Linear(8, 3),
    ).eval()
    for tensor in net.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    g = GraphBuilder("net", Weights({k: v.numpy() for k, v in net.state_dict().items()}, "net.pt"))
    y = g.conv(g.input("x", (1, 2, "d", 8, 8)), "0", stride=2, dilation=2, groups=2)
    y = g.conv_transpose(g.batch_norm(y, "1"), "2", stride=2, padding=1, output_padding=1)
    y = g.group_norm(g.max_pool(g.instance_norm(y, "3", 6), (2, 2, 2)), "5", 6, 2, rank=3)
    g.output(g.linear(g.layer_norm(g.upsample(y, (1, 2, 2)), "7", 8), "8"), "y")
    x = torch.randn(1, 2, 6, 8, 8)
    ours = Session(g.model(), optimize=False).run({"x": x.numpy()})["y"]
    np.testing.assert_allclose(ours, net(x).detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"other": np.ones(1)}, "'fc.weight' is missing"),
        ({"fc.weight": np.ones((3, 4))}, r"'fc.weight' has shape \(3, 4\), not \(2, any\)"),
        ({"fc.weight": np.full((2, 4), np.nan)}, "'fc.weight' holds NaN"),
        ({"fc.weight": np.ones((2, 4)), "head": np.ones(1)}, "unexpected tensor 'head'"),
        ({"fc.weight": np.ones((2, 5))}, "don't fit together"),
        ([1], "no named tensors"),
    ],
)
def test_wrong_weights_are_named(tensors, message):
    with pytest.raises(ModelError, match=f"^net.pt: .*{message}"):
        g = GraphBuilder("net", Weights(tensors, "net.pt"))
        g.output(g.linear(g.input("x", (1, 4)), "fc", shape=(2, None)), "y")
        g.model()


@pytest.mark.parametrize("writable", [True, False])
def test_a_graph_is_built_again_only_after_a_change(tmp_path, monkeypatch, writable):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    if not writable:
        (tmp_path / "cache").touch()
    source, builds = tmp_path / "w", []

    def build():
        builds.append(source.read_text())
        g = GraphBuilder("net")
        g.output(g.op("Relu", g.input("x", (1,))), "y")
        return g.model()

    source.write_text("a")
    first = cached_graph("net", [source], build)
    assert cached_graph("net", [source], build) == first
    source.write_text("b")
    os.utime(source, (1, 1))
    second = cached_graph("net", [source], build)
    assert cached_graph("net", [source], build, options=2) != second
    assert builds == ["a", "b", "b"]
    assert second.exists() and not first.exists()


@pytest.mark.parametrize("damage", [lambda data: data[:20], lambda data: bytes(len(data))])
def test_a_damaged_graph_is_built_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path))
    g = GraphBuilder("net")
    g.output(g.op("Neg", g.input("x", (3,))), "y")
    model = g.model()
    path = cached_graph("net", [], lambda: model)
    assert cached_graph("net", [], lambda: pytest.fail("built twice")) == path
    path.write_bytes(damage(path.read_bytes()))
    assert cached_graph("net", [], lambda: model).read_bytes() == model.SerializeToString()
