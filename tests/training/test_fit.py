import functools

import numpy as np
import pytest
import torch

from training import liveness, network, weights
from training.contrast import FAMILIES
from training.fit import Schedule, fit
from training.losses import labeller_loss, locator_loss, parceller_loss
from training.network import Locator, with_position
from voxwarp.models import brain
from voxwarp.ops import Session
from voxwarp.runners.segment.pipelines.brain.cells import network_input
from voxwarp.runners.segment.pipelines.brain.contrast import centred, labeller_name


def test_a_resumed_run_equals_an_unbroken_one(toy_head, tmp_path):
    whole = functools.partial(locator_loss, [toy_head])

    def run(name, loss=whole):
        torch.manual_seed(0)
        net = Locator()
        fit(net, loss, Schedule(2, 1), tmp_path / name, save_every=1)
        return torch.nn.utils.parameters_to_vector(net.parameters())

    def interrupted(*arguments):
        if (tmp_path / "broken.pt").exists():
            raise KeyboardInterrupt
        return whole(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run("broken.pt", interrupted)
    assert torch.equal(run("broken.pt"), run("whole.pt"))


@pytest.mark.parametrize("name", ["labeller", "parceller"])
def test_a_step_lowers_the_loss(toy_head, tmp_path, name):
    torch.manual_seed(0)
    losses = {
        "labeller": functools.partial(labeller_loss, "flair", [toy_head]),
        "parceller": functools.partial(parceller_loss, [(toy_head, 1 + toy_head.right.view("u1"))]),
    }
    net, loss = getattr(network, name)(), losses[name]
    before = loss(net, 0, np.random.default_rng([0, 0]))
    fit(net, loss, Schedule(1, 1), tmp_path / "net.pt")
    assert loss(net, 0, np.random.default_rng([0, 0])) < before


def test_the_penalty_raises_a_dead_channel_and_quietens_a_loud_layer():
    def gradients(gain, bias):
        torch.manual_seed(0)
        layer = network.Conv(8, 4, 1, gain)
        layer.bias.data[0] = bias
        with liveness.penalties(layer) as found:
            layer(torch.randn(500, 8))
        sum(found).backward()
        return layer.bias.grad.tolist(), (layer.weight.grad * layer.weight).sum().item()

    assert gradients(1, 0) == ([0, 0, 0, 0], 0)
    first, *others = gradients(1, -4)[0]
    assert first < 0 and not any(others)
    assert gradients(100, 0)[1] > 0


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    nets = {"locator": Locator(), **{labeller_name(f): network.labeller() for f in FAMILIES}}
    with torch.no_grad():
        for parameter in torch.nn.ModuleDict(nets).parameters():
            parameter.copy_((parameter + 0.01 * torch.randn_like(parameter)).half())
    path = tmp_path_factory.mktemp("weights") / "brain.npz"
    weights.save(nets, path)
    return nets, path


def run(x, *graph):
    return Session(brain.build(*graph), optimize=False).run({"x": x})["y"]


@torch.no_grad()
def test_the_exported_locator_equals_the_torch_network(saved):
    nets, path = saved
    view = torch.rand(1, 8, 8, 16, 8)
    expected = nets["locator"](view.movedim(1, -1)).movedim(-1, 1)
    np.testing.assert_allclose(run(view.numpy(), "locator", path), expected, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_an_exported_labeller_equals_the_torch_network_and_loads_again(saved, family):
    (nets, path), name = saved, labeller_name(family)
    image = 2 * torch.rand(1, 8, 16, 24)
    to_atlas = np.diag([2.0, 2, 2, 1])
    to_atlas[:3, 3] = -3
    position = torch.from_numpy((2 * np.indices((4, 8, 12))[None] - 3) / 50).float()
    arguments = with_position(network.centred(image, family), position), torch.arange(4 * 8 * 12)
    expected = nets[name](*arguments)

    cells = network_input(centred(image[0].numpy(), np.ones(1), family), to_atlas)
    rows = np.concatenate([run(cells[None], name, path)[0], cells]).reshape(44, -1)
    np.testing.assert_allclose(run(rows, f"{name}-head", path), expected.flatten(0, 1), atol=5e-3)

    again = network.labeller()
    weights.load(again, name, path)
    np.testing.assert_allclose(again(*arguments), expected, atol=5e-3)
