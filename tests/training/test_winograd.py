import pytest
import torch
import torch.nn.functional as F

from training import winograd
from training.muon import orthogonalised


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((1, 4, 4, 4, 16), 16), ((2, 8, 12, 20, 12), 32), ((1, 16, 16, 16, 32), 48)],
)
def test_values_and_gradients_equal_torchs(shape, outputs):
    torch.manual_seed(0)
    sizes = (shape, (outputs, shape[-1], 3, 3, 3), (outputs,))
    x, kernel, bias = inputs = [torch.randn(size, requires_grad=True) for size in sizes]
    assert winograd.suits(x, kernel)
    ours = winograd.convolve(*inputs)
    expected = F.conv3d(x.movedim(-1, 1), kernel, bias, padding=1).movedim(1, -1)
    slope = torch.randn(ours.shape)
    for a, b in zip(
        *([y, *torch.autograd.grad(y, inputs, slope)] for y in (ours, expected)), strict=True
    ):
        assert (a - b).abs().max() < 1e-4 * b.abs().max()


@pytest.mark.parametrize("shape", [(16, 50), (50, 16)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(orthogonalised(matrix), left @ right, atol=1e-3, rtol=0)
