"""How wrong each network is on a batch. Nothing here may make the host wait for the GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .network import squashed, to_cells, with_position
from .synthesis import Sample
from .tissues import CLASSES, PAIRED

_STRIDE = 5  # Only every fifth cell is scored. No side of a patch is a multiple of it.


def locator_loss(net: nn.Module, batch: Sample) -> Tensor:
    """Score both masks and the directions, and the positions in the batch's upright first half."""
    brain, inside = (to_cells(x).float().mean(-1) for x in (batch.classes > 0, batch.marked))
    out, position = net(to_cells(batch.image.float())).float(), batch.position.float()
    masks = F.binary_cross_entropy_with_logits(out[..., 0], brain)
    masks = masks + F.binary_cross_entropy_with_logits(out[..., 4], inside)

    def miss(found: Tensor, truth: Tensor, where: Tensor) -> Tensor:
        errors = F.smooth_l1_loss(found, truth.expand_as(found), reduction="none", beta=0.05)
        return (errors.sum(-1) * where).sum() / (where.sum() + 1)

    # The front lies where the atlas's second coordinate grows, and the top where its third does.
    slopes = [position[:, 1:].diff(dim=axis).mean((2, 3, 4)) for axis in (2, 3, 4)]
    directions = F.normalize(torch.stack(slopes, -1), dim=-1).view(-1, 1, 1, 1, 6)
    upright = slice(len(out) // 2)
    placed = miss(out[upright, ..., 1:4], position[upright].movedim(1, -1), brain[upright])
    return 4 * masks + 1.5 * placed + 0.2 * miss(out[..., 5:], directions, brain)


def labeller_loss(net: nn.Module, batch: Sample) -> Tensor:
    """Score the classes by cross entropy and Dice, and the side of the paired structures."""
    cells = with_position(squashed(batch.image.float()), batch.position.float())
    logits, side_logit = net(cells, _STRIDE).flatten(1).float().split(CLASSES)
    truth, right = _scored(batch.classes).long(), _scored(batch.marked).float()
    paired = ((truth > 0) & (truth <= len(PAIRED))).float()
    side = F.binary_cross_entropy_with_logits(side_logit[0], right, paired)
    return _entropy_and_dice(logits, truth) + side


def parceller_loss(net: nn.Module, batch: Sample) -> Tensor:
    """Score the regions of the cortex. Its voxels are those with a class, which counts from 1."""
    logits = net(with_position(batch.image.float(), batch.position.float()), _STRIDE)
    return _entropy_and_dice(logits.flatten(1).float(), _scored(batch.classes).long() - 1)


def _scored(volume: Tensor) -> Tensor:
    return to_cells(volume).flatten(0, 3)[::_STRIDE].T.flatten()


def _entropy_and_dice(logits: Tensor, truth: Tensor) -> Tensor:
    """`logits` is (classes, voxels). A voxel whose truth is negative does not count."""
    is_true = (truth == torch.arange(len(logits), device=truth.device)[:, None]).float()
    log_shares = logits.log_softmax(0)
    shares, count = log_shares.exp() * (truth >= 0), is_true.sum(1)
    dice = (2 * (shares * is_true).sum(1) + 1) / (shares.sum(1) + count + 1)
    weight = count / (count + 60)  # a sliver at a patch's edge says little about its class
    entropy = -(log_shares * is_true).sum() / (count.sum() + 1)
    return entropy + 1.5 * ((1 - dice) * weight).sum() / (weight.sum() + 1e-6)
