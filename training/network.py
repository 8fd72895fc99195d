"""The two U-Nets in torch. `voxwarp.models` builds the same graphs from their exported weights.

Both work on cells of 2x2x2 voxels whose eight values are channels. That keeps every voxel's
information at an eighth of the cost of convolving at full resolution.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .anatomy import CLASSES


def to_cells(volume: Tensor) -> Tensor:
    """(N, X, Y, Z) to (N, 8, X/2, Y/2, Z/2)."""
    n, x, y, z = volume.shape
    split = volume.reshape(n, x // 2, 2, y // 2, 2, z // 2, 2)
    return split.permute(0, 1, 3, 5, 2, 4, 6).flatten(4).movedim(-1, 1)


class Conv(nn.Module):
    """A convolution whose weight is stored as a matrix, which is what Muon optimises."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.4):
        super().__init__()
        self.size, self.stride = size, stride
        fan_in = inputs * size**3
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def kernel(self) -> Tensor:
        return self.weight.view(len(self.weight), *[self.size] * 3, -1).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv3d(x, self.kernel(), self.bias, self.stride, (self.size - 1) // 2)


class UNet(nn.Module):
    """Strided convolutions down, nearest upsampling and added skips up, residual convolutions."""

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int]):
        super().__init__()

        def stacks(levels: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(Conv(width, width, 3, gain=0.5) for _ in range(depth))
                for width, depth in zip(widths[:levels], depths, strict=False)
            )

        downs = [Conv(a, b, 2, stride=2) for a, b in pairwise(widths)]
        self.enter = nn.ModuleList([Conv(inputs, widths[0], 3), *downs])
        self.encode, self.decode = stacks(len(widths)), stacks(len(widths) - 1)
        self.narrow = nn.ModuleList(Conv(b, a, 1, gain=0.7) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        x = x.contiguous(memory_format=torch.channels_last_3d)
        for enter, stack in zip(self.enter, self.encode, strict=True):
            x = _residuals(stack, enter(x).relu_())
            skips.append(x)
        for level in reversed(range(len(self.narrow))):
            x = skips[level] + _Enlarge.apply(self.narrow[level](x))
            x = _residuals(self.decode[level], x)
        return x


def _residuals(stack: nn.Module, x: Tensor) -> Tensor:
    for conv in stack.children():
        x = conv(x).add_(x).relu_()
    return x


class _Enlarge(torch.autograd.Function):
    """Nearest x2 with a gradient that stays channels-last; torch's own is slow on a CPU."""

    @staticmethod
    def forward(_: object, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2, mode="nearest")

    @staticmethod
    def backward(_: object, grad: Tensor) -> Tensor:
        grad = grad[:, :, ::2] + grad[:, :, 1::2]
        grad = grad[:, :, :, ::2] + grad[:, :, :, 1::2]
        return grad[..., ::2] + grad[..., 1::2]


class Locator(nn.Module):
    """A 3 mm head in; for each cell, a brain logit and its position in the atlas."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(8, (16, 32, 48, 64), (1, 1, 2, 3))
        self.out = Conv(16, 4, 1, gain=0.1)

    def forward(self, cells: Tensor) -> Tensor:
        return self.out(self.unet(cells))


class Labeller(nn.Module):
    """A 1 mm brain and atlas positions in; for each voxel, class logits and a logit for "right"."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(12, (32, 64, 96), (1, 2, 3))
        self.mix = Conv(32 + 12, 64, 1)
        # What a cell's voxels share is learnt eight times as fast as what sets them apart.
        self.out_cell = Conv(64, CLASSES + 1, 1, gain=0.1)
        self.out_voxel = Conv(64, (CLASSES + 1) * 8, 1, gain=0.0)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        cell, voxel = self.out_cell, self.out_voxel
        return (
            voxel.weight + cell.weight.repeat_interleave(8, 0),
            voxel.bias + cell.bias.repeat_interleave(8),
        )

    def forward(self, cells: Tensor, chosen: Tensor) -> Tensor:
        """Logits (CLASSES + 1, 8, len(chosen)) of the cells with these flat indices."""
        features = self.unet(cells)
        rows = [x.movedim(1, -1).flatten(0, 3).index_select(0, chosen) for x in (features, cells)]
        joined = torch.cat([row.to(features.dtype) for row in rows], 1)
        hidden = F.linear(joined, self.mix.weight, self.mix.bias).relu_()
        weight, bias = self.output_layer()
        return torch.addmm(bias[:, None], weight, hidden.T).view(CLASSES + 1, 8, -1)


def labeller_input(image: Tensor, position: Tensor) -> Tensor:
    """Eight centred intensities, the atlas position, and the distance from the midline."""
    return torch.cat([(to_cells(image) - 0.7) * 3, position, position[:, :1].abs()], 1)
