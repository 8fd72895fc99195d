import functools

import numpy as np
import pytest
import torch

from training import synthesis, variation, weights
from training.__main__ import NETWORKS
from training.fit import Lesson, fit
from training.losses import labeller_loss, locator_loss, parceller_loss
from training.muon import orthogonalised
from training.network import Conv, squashed, with_position
from voxwarp._common.errors import ModelError
from voxwarp.models import brain
from voxwarp.ops import Session
from voxwarp.runners.segment.pipelines.brain import cells, labeller

SIDE = 24 + synthesis.PATCH_MARGIN


@pytest.fixture
def lessons(toy_head):
    overview = functools.partial(synthesis.draw_overview, toy_head, "t1", 32)
    patch = functools.partial(synthesis.draw_patch, toy_head, "flair", SIDE)
    regions = 1 + np.indices(toy_head.classes.shape, np.uint8)[1] // 8
    folds = functools.partial(synthesis.draw_folds, synthesis.Cortex(toy_head, regions), SIDE)
    return {
        "locator": Lesson(overview, variation.half_turned, locator_loss, 3, 2, 1),
        "labeller": Lesson(patch, variation.rescaled, labeller_loss, 3, 2, 1),
        "parceller": Lesson(folds, variation.shifted, parceller_loss, 3, 2, 1),
    }


def test_a_resumed_run_equals_an_unbroken_one(lessons, tmp_path):
    whole = lessons["locator"]

    def run(name, lesson=whole):
        torch.manual_seed(0)
        net = NETWORKS["locator"]()
        fit(net, lesson, tmp_path / name, save_every=2)
        return torch.nn.utils.parameters_to_vector(net.parameters())

    def interrupted(*arguments):
        if (tmp_path / "broken.pt").exists():
            raise KeyboardInterrupt
        return whole.loss(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run("broken.pt", whole._replace(loss=interrupted))
    assert torch.equal(run("broken.pt"), run("whole.pt"))


@pytest.mark.parametrize("name", NETWORKS)
def test_steps_lower_each_networks_loss(lessons, tmp_path, name):
    torch.manual_seed(0)
    net, lesson, rng = NETWORKS[name](), lessons[name], np.random.default_rng(0)
    samples = zip(lesson.draw(rng), lesson.draw(rng), strict=True)
    batch = lesson.vary(synthesis.Sample(*map(torch.stack, samples)), rng)
    before = lesson.loss(net, batch)
    fit(net, lesson._replace(vary=lambda *_: batch), tmp_path / "net.pt")
    assert lesson.loss(net, batch) < before


def test_muon_moves_every_direction_about_alike():
    torch.manual_seed(0)
    matrix = torch.logspace(0, -1.5, 16)[:, None] * torch.randn(16, 100)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    lengths = u.T @ orthogonalised(matrix) @ v.T
    np.testing.assert_allclose(lengths, torch.eye(16), atol=0.35)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    nets = {name: make().eval() for name, make in NETWORKS.items()}
    with torch.no_grad():
        for conv in torch.nn.ModuleDict(nets).modules():
            if isinstance(conv, Conv):
                for values in (conv.norm.weight, conv.norm.running_var):
                    values.uniform_(0.7, 1.2)
                for values in (conv.norm.bias, conv.norm.running_mean):
                    values.normal_(0, 0.2)
    path = tmp_path_factory.mktemp("weights") / "brain.npz"
    weights.save(nets, path)
    return nets, path


def run(x, *graph):
    return Session(brain.build(*graph), optimize=False).run({"x": x})["y"]


def assert_equal_but_for_float16_weights(found, expected):
    np.testing.assert_allclose(found, expected, atol=3e-3 * float(expected.abs().max()))


@torch.no_grad()
def test_the_exported_locator_equals_the_torch_network(saved):
    nets, path = saved
    view = torch.rand(1, 8, 8, 16, 8)
    expected = nets["locator"](view.movedim(1, -1)).movedim(-1, 1)
    assert_equal_but_for_float16_weights(run(view.numpy(), "locator", path), expected)


@pytest.mark.parametrize("name", ["labeller", "parceller"])
@torch.no_grad()
def test_an_exported_classifier_equals_the_torch_network(saved, name):
    (nets, path), image = saved, 2 * torch.rand(1, 8, 16, 24)
    to_atlas = np.diag([2.0, 2, 2, 1])
    to_atlas[:3, 3] = -3
    position = torch.from_numpy((2 * np.indices((4, 8, 12))[None] - 3) / 50).float()
    expected = nets[name](with_position(squashed(image), position))

    x = cells.network_input(labeller.squashed(image[0].numpy()), to_atlas)
    rows = np.concatenate([run(x[None], name, path)[0], x]).reshape(-1, 4 * 8 * 12)
    assert_equal_but_for_float16_weights(run(rows, f"{name}-head", path), expected.flatten(0, 1))


def test_weights_of_an_earlier_release_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "brain.npz", **{"locator.out.bias": np.zeros(5, np.float16)})
    with pytest.raises(ModelError, match=r"brain\.npz: these weights are for .* another release"):
        brain.build("locator", tmp_path / "brain.npz")
