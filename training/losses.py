"""What one step draws, and how wrong the network is on it."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

from .anatomy import Anatomy
from .contrast import FAMILIES
from .conventions import LEANS
from .network import centred, to_cells, with_position
from .synthesis import Sample, draw_folds, draw_overview, draw_patch
from .tissues import CLASSES, PAIRED, T


def locator_loss(heads: Sequence[Anatomy], net: nn.Module, _: float, rng: Generator) -> Tensor:
    """Score the two masks and the position, on one head of any contrast."""
    family = str(rng.choice(FAMILIES, p=(0.4, 0.3, 0.3)))
    head = heads[int(rng.integers(len(heads)))]
    drawn = _stack([draw_overview(head, family, 80, rng)], net)
    brain, inside = (to_cells(x).float().mean(-1) for x in (drawn.classes > 0, drawn.marked))
    out = net(to_cells(drawn.image)).float()
    masks = F.binary_cross_entropy_with_logits(out[..., 0], brain)
    masks += F.binary_cross_entropy_with_logits(out[..., 4], inside)
    miss = F.smooth_l1_loss(
        out[..., 1:4], drawn.position.movedim(1, -1), reduction="none", beta=0.05
    )
    return 4 * masks + (miss.sum(-1) * brain).sum() / (brain.sum() + 1)


def labeller_loss(
    family: str, heads: Sequence[Anatomy], net: nn.Module, progress: float, rng: Generator
) -> Tensor:
    """Score the classes by cross entropy and Dice, and the side of the paired structures."""
    size, count = _patches(progress)
    picks = rng.integers(len(heads), size=count)
    drawn = _stack([draw_patch(heads[i], family, size, rng) for i in picks], net)
    cells = drawn.image.numel() // 8
    chosen = torch.from_numpy(np.sort(rng.permutation(cells)[: cells // 6])).to(drawn.image.device)
    truth, side = _at(chosen, drawn.classes).long(), _at(chosen, drawn.marked).float()
    inputs = with_position(centred(drawn.image, family), drawn.position)
    logits, side_logit = net(inputs, chosen).flatten(1).float().split(CLASSES)
    logits = logits - logits.new_tensor([[LEANS[family].get(T(k), 0)] for k in range(CLASSES)])
    paired = ((truth > 0) & (truth <= len(PAIRED))).float()
    side_loss = F.binary_cross_entropy_with_logits(side_logit[0], side, paired)
    return _entropy_and_dice(logits, truth) + side_loss


def parceller_loss(
    cortices: Sequence[tuple[Anatomy, NDArray[np.uint8]]],
    net: nn.Module,
    progress: float,
    rng: Generator,
) -> Tensor:
    """Score the regions of the cortex. `cortices` are heads, each with its regions from 1."""
    size, count = _patches(progress)
    picks = rng.integers(len(cortices), size=count)
    drawn = _stack([draw_folds(*cortices[i], size, rng) for i in picks], net)
    chosen = to_cells(drawn.marked).any(-1).flatten().nonzero()[::2, 0]
    cortex = _at(chosen, drawn.marked).nonzero()[:, 0]
    logits = net(with_position(drawn.image, drawn.position), chosen).flatten(1).float()
    truth = _at(chosen, drawn.classes)[cortex].long() - 1
    return _entropy_and_dice(logits.index_select(1, cortex), truth)


def _patches(progress: float) -> tuple[int, int]:
    """Return the side and number of a step's patches.

    Small ones learn quickest. Larger ones at the end wean the network off their borders.
    """
    return (96, 1) if progress > 0.85 else (64, 2)


def _at(cells: Tensor, volume: Tensor) -> Tensor:
    """Return the voxels of the cells with these flat indices, in the order of their logits."""
    return to_cells(volume).flatten(0, 3)[cells].T.flatten()


def _entropy_and_dice(logits: Tensor, truth: Tensor) -> Tensor:
    """Compare logits of the shape (classes, voxels) with each voxel's true class."""
    shifted = logits - logits.detach().amax(0)
    odds = shifted.clamp(min=-30).exp()  # softmax by hand: torch's is slow along a first axis
    total = odds.sum(0)
    log_hit = shifted.gather(0, truth[None])[0] - total.log()
    overlap = log_hit.new_zeros(len(logits)).index_add(0, truth, log_hit.exp())
    count = torch.bincount(truth, minlength=len(logits))
    dice = (2 * overlap + 1) / ((odds / total).sum(1) + count + 1)
    weight = count / (count + 30.0)  # a sliver at the patch's edge says little about its class
    return -log_hit.mean() + 1.5 * ((1 - dice) * weight).sum() / weight.sum()


def _stack(samples: Sequence[Sample], net: nn.Module) -> Sample:
    device = next(net.parameters()).device
    columns = zip(*(vars(sample).values() for sample in samples), strict=True)
    return Sample(*(torch.stack(column).to(device) for column in columns))
