"""The U-Nets in torch. `voxwarp.models.brain` builds the same graphs from their exported weights.

All work on cells of 2x2x2 voxels whose eight values are channels. That keeps every voxel's
information at an eighth of the cost of convolving at full resolution. Channels come last.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import winograd
from .tissues import CLASSES, REGIONS


def to_cells(volume: Tensor) -> Tensor:
    """(N, X, Y, Z, C) to (N, X/2, Y/2, Z/2, 8 C). A missing C counts as 1."""
    n, x, y, z = volume.shape[:4]
    split = volume.reshape(n, x // 2, 2, y // 2, 2, z // 2, 2, -1)
    return split.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


class Conv(nn.Module):
    """A convolution whose weight is stored as a matrix, which is what Muon optimises.

    Size 3 is padded, and size 2 has a stride of 2. A `residual` one adds its input. An
    `activated` one is followed by a ReLU.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        gain: float = 1.4,
        *,
        residual: bool = False,
        activated: bool = True,
    ):
        super().__init__()
        self.size, self.residual, self.activated = size, residual, activated
        fan_in = inputs * size**3
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def kernel(self) -> Tensor:
        """The weight in torch's layout."""
        return self.weight.view(len(self.weight), *[self.size] * 3, -1).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.size < 3:
            return F.linear(to_cells(x) if self.size == 2 else x, self.weight, self.bias)
        kernel = self.kernel()
        if self.residual:
            kernel = kernel.clone()
            kernel[:, :, 1, 1, 1] += torch.eye(len(kernel), device=x.device)
        if winograd.suits(x, kernel):
            return winograd.convolve(x, kernel, self.bias)
        return F.conv3d(x.movedim(-1, 1), kernel, self.bias, padding=1).movedim(1, -1)


class UNet(nn.Module):
    """Strided convolutions down, nearest upsampling and added skips up, residual convolutions."""

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int]):
        super().__init__()

        def stacks(levels: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(Conv(width, width, 3, gain=0.5, residual=True) for _ in range(depth))
                for width, depth in zip(widths[:levels], depths, strict=False)
            )

        downs = [Conv(a, b, 2) for a, b in pairwise(widths)]
        self.enter = nn.ModuleList([Conv(inputs, widths[0], 3), *downs])
        self.encode, self.decode = stacks(len(widths)), stacks(len(widths) - 1)
        self.narrow = nn.ModuleList(
            Conv(b, a, 1, 0.7, activated=False) for a, b in pairwise(widths)
        )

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
    """A 3 mm head in; for each cell, a brain logit, the atlas position, a logit for "in skull"."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(8, (16, 32, 48, 64), (1, 1, 2, 3))
        self.out = Conv(16, 5, 1, gain=0.1, activated=False)

    def forward(self, cells: Tensor) -> Tensor:
        return self.out(self.unet(cells))


class VoxelClassifier(nn.Module):
    """Takes the cells of a volume with their atlas positions, and gives each voxel logits.

    The positions say what a third, coarser level could. Given one, it learns to ignore it.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.unet = UNet(12, (32, 64), (1, 4))
        self.mix = Conv(32 + 12, 64, 1)
        # What a cell's voxels share is learnt eight times as fast as what sets them apart.
        self.out_cell = Conv(64, outputs, 1, gain=0.1, activated=False)
        self.out_voxel = Conv(64, outputs * 8, 1, gain=0.0, activated=False)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        cell, voxel = self.out_cell, self.out_voxel
        return (
            voxel.weight + cell.weight.repeat_interleave(8, 0),
            voxel.bias + cell.bias.repeat_interleave(8),
        )

    def forward(self, cells: Tensor, chosen: Tensor) -> Tensor:
        """Return the logits of the cells with these flat indices, as (outputs, 8, cells)."""
        features = self.unet(cells)
        rows = [x.flatten(0, 3).index_select(0, chosen) for x in (features, cells)]
        hidden = self.mix(torch.cat([row.to(features.dtype) for row in rows], 1)).relu()
        weight, bias = self.output_layer()
        return torch.addmm(bias[:, None], weight, hidden.T).view(len(bias) // 8, 8, -1)


def labeller() -> VoxelClassifier:
    """Make a network that gives a 1 mm scan's voxels their class, and a logit for "right"."""
    return VoxelClassifier(CLASSES + 1)


def parceller() -> VoxelClassifier:
    """Make the network that divides the cortex into regions by its folds, at 2 mm."""
    return VoxelClassifier(REGIONS)


def centred(image: Tensor, family: str) -> Tensor:
    """Map brightness, in the palette's unit, to the input of a family's labeller."""
    if family == "t1":
        return (image.clamp(0, 1.6) - 0.7) * 3
    return 0.3 + (-2.5 if family == "t2" else 2.5) * (1.4 * (image - 1)).tanh()


def with_position(values: Tensor, position: Tensor) -> Tensor:
    """Join each cell's eight values, its atlas position, and its distance from the midline."""
    position = position.movedim(1, -1)
    return torch.cat([to_cells(values), position, position[..., :1].abs()], -1)
