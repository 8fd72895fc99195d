import numpy as np
import pytest
import torch

from training.export import export
from training.fit import Schedule, fit, labeller_loss, locator_loss
from training.network import Labeller, Locator, _Enlarge, labeller_input
from voxwarp.models import brain
from voxwarp.ops import Session
from voxwarp.runners.segment.pipelines.brain.labeller import _network_input


def test_a_resumed_run_equals_an_unbroken_one(toy_head, tmp_path):
    def run(name, loss=locator_loss):
        torch.manual_seed(0)
        net = Locator()
        fit(net, loss, [toy_head], Schedule(2, 1), tmp_path / name, save_every=1)
        return torch.nn.utils.parameters_to_vector(net.parameters())

    def interrupted(*arguments):
        if (tmp_path / "broken.pt").exists():
            raise KeyboardInterrupt
        return locator_loss(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run("broken.pt", interrupted)
    assert torch.equal(run("broken.pt"), run("whole.pt"))


def test_a_step_lowers_the_labellers_loss(toy_head, tmp_path):
    torch.manual_seed(0)
    net, schedule = Labeller(), Schedule(1, 1)

    @torch.no_grad()
    def loss():
        return labeller_loss(net, [toy_head], schedule.stage_at(0), np.random.default_rng([0, 0]))

    before = loss()
    fit(net, labeller_loss, [toy_head], schedule, tmp_path / "net.pt")
    assert loss() < before


def test_the_gradient_of_upsampling():
    x = torch.randn(1, 2, 2, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(_Enlarge.apply, x)


@torch.no_grad()
def test_the_exported_graphs_equal_the_torch_networks(tmp_path):
    torch.manual_seed(0)
    locator, labeller, path = Locator(), Labeller(), tmp_path / "brain.npz"
    for parameter in (*locator.parameters(), *labeller.parameters()):
        parameter.copy_((parameter + 0.01 * torch.randn_like(parameter)).half())
    export(locator, labeller, path)

    def run(part, x):
        return Session(brain.build(part, path), optimize=False).run({"x": x})["y"]

    view = torch.rand(1, 8, 8, 16, 8)
    np.testing.assert_allclose(run("locator", view.numpy()), locator(view), atol=1e-4)

    image = torch.rand(1, 8, 16, 24)
    to_atlas = np.diag([2.0, 2, 2, 1])
    to_atlas[:3, 3] = -3
    position = torch.from_numpy((2 * np.indices((4, 8, 12))[None] - 3) / 50).float()
    expected = labeller(labeller_input(image, position), torch.arange(4 * 8 * 12))
    cells = _network_input(image[0].numpy(), to_atlas)
    rows = np.concatenate([run("labeller", cells[None])[0], cells]).reshape(44, -1)
    np.testing.assert_allclose(run("head", rows), expected.flatten(0, 1), atol=5e-3)
