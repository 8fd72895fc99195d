"""The U-Nets in torch. `voxwarp.models.brain` builds the same graphs from their saved weights.

All work on cells of 2x2x2 voxels whose eight values are channels. That keeps every voxel's
information at an eighth of the cost of convolving at full resolution. Channels come last.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tissues import CLASSES, REGIONS


def to_cells(volume: Tensor) -> Tensor:
    """Turn (N, X, Y, Z, C) into (N, X/2, Y/2, Z/2, 8 C). A missing C counts as 1."""
    n, x, y, z = volume.shape[:4]
    split = volume.reshape(n, x // 2, 2, y // 2, 2, z // 2, 2, -1)
    return split.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


class Conv(nn.Module):
    """A convolution and a batch norm. Size 3 is padded, and size 2 has a stride of 2.

    The norm keeps a layer alive. Without it, Muon's steps, which are of one length however small
    the gradient, let the gain of stacked layers grow, until the loss is best served by pushing the
    last of them below zero for good. The weight is stored as a matrix, which is what Muon takes.
    """

    def __init__(self, inputs: int, outputs: int, size: int):
        super().__init__()
        self.size, fan_in = size, inputs * size**3
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * (2 / fan_in) ** 0.5)
        self.norm = nn.BatchNorm1d(outputs, momentum=0.02)

    def forward(self, x: Tensor) -> Tensor:
        if self.size < 3:
            y = F.linear(to_cells(x) if self.size == 2 else x, self.weight)
        else:
            kernel = self._as_kernel(self.weight)
            y = F.conv3d(x.movedim(-1, 1), kernel, padding=1).movedim(1, -1)
        return self.norm(y.flatten(0, -2)).view(y.shape)

    def folded(self) -> tuple[Tensor, Tensor]:
        """Return the kernel and bias of one plain convolution that does the same at inference."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        return self._as_kernel(self.weight * gain[:, None]), norm.bias - gain * norm.running_mean

    def _as_kernel(self, weight: Tensor) -> Tensor:
        return weight.view(len(weight), *[self.size] * 3, -1).movedim(-1, 1)


class UNet(nn.Module):
    """Strided convolutions lead down, and nearest upsampling with added skips leads up."""

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int]):
        super().__init__()

        def stacks(levels: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(Conv(width, width, 3) for _ in range(depth))
                for width, depth in zip(widths[:levels], depths, strict=False)
            )

        downs = [Conv(a, b, 2) for a, b in pairwise(widths)]
        self.enter = nn.ModuleList([Conv(inputs, widths[0], 3), *downs])
        self.encode, self.decode = stacks(len(widths)), stacks(len(widths) - 1)
        self.narrow = nn.ModuleList(Conv(b, a, 1) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for enter, stack in zip(self.enter, self.encode, strict=True):
            x = _activated([enter, *stack.children()], x)
            skips.append(x)
        for level in reversed(range(len(self.narrow))):
            x = _add_enlarged(skips[level], self.narrow[level](x))
            x = _activated(list(self.decode[level].children()), x)
        return x


def _activated(convs: Sequence[nn.Module], x: Tensor) -> Tensor:
    for conv in convs:
        x = conv(x).relu()
    return x


def _add_enlarged(fine: Tensor, coarse: Tensor) -> Tensor:
    n, x, y, z, c = coarse.shape
    total = fine.reshape(n, x, 2, y, 2, z, 2, c) + coarse.reshape(n, x, 1, y, 1, z, 1, c)
    return total.reshape(fine.shape)


class Locator(nn.Module):
    """Takes a head at 3 mm, and gives eleven numbers for each cell.

    They are a logit for "brain", the atlas position, a logit for "inside the skull", and the
    directions in which the head's front and top lie.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(8, (16, 32, 64, 80), (1, 1, 2, 3))
        self.out = nn.Linear(16, 11)

    def forward(self, cells: Tensor) -> Tensor:
        return self.out(self.unet(cells))

    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.out.weight, self.out.bias


class VoxelClassifier(nn.Module):
    """Takes the cells of a 1 mm volume with their atlas positions, and gives each voxel logits."""

    def __init__(self, outputs: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(12, widths, depths)
        self.mix = Conv(widths[0] + 12, 64, 1)
        # What a cell's voxels share is learnt eight times as fast as what sets them apart.
        self.out_cell, self.out_voxel = nn.Linear(64, outputs), nn.Linear(64, outputs * 8)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        cell, voxel = self.out_cell, self.out_voxel
        return (
            voxel.weight + cell.weight[:, None].expand(-1, 8, -1).flatten(0, 1),
            voxel.bias + cell.bias[:, None].expand(-1, 8).flatten(),
        )

    def forward(self, cells: Tensor, stride: int = 1) -> Tensor:
        """Return the logits of every `stride`-th cell, as (outputs, 8, cells)."""
        features = self.unet(cells)
        rows = [x.flatten(0, 3)[::stride].to(features.dtype) for x in (features, cells)]
        hidden = self.mix(torch.cat(rows, 1)).relu()
        weight, bias = self.output_layer()
        return torch.addmm(bias[:, None], weight, hidden.T).view(len(bias) // 8, 8, -1)


def labeller() -> VoxelClassifier:
    """Make the network that gives a scan's voxels their class, and a logit for "right"."""
    return VoxelClassifier(CLASSES + 1, (32, 64, 128), (1, 2, 4))


def parceller() -> VoxelClassifier:
    """Make the network that divides the cortex into regions by its folds."""
    return VoxelClassifier(REGIONS, (16, 48, 96), (1, 2, 4))


def with_position(values: Tensor, position: Tensor) -> Tensor:
    """Join each cell's eight values, its atlas position, and its distance from the midline."""
    position = position.movedim(1, -1)
    return torch.cat([to_cells(values), position, position[..., :1].abs()], -1)


def squashed(image: Tensor) -> Tensor:
    """Map brightness, with the brain's median at 1, to the labeller's input."""
    return 2.5 * (1.2 * (image - 1)).tanh()
