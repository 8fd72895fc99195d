"""What one step draws, and how wrong the network is on it."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from .anatomy import Anatomy
from .contrast import FAMILIES
from .network import labeller_input, to_cells
from .synthesis import Sample, draw_overview, draw_patch
from .tissues import CLASSES, PAIRED


def locator_loss(heads: Sequence[Anatomy], net: nn.Module, _: float, rng: Generator) -> Tensor:
    """The two masks and the position, on one head of any contrast."""
    family = str(rng.choice(FAMILIES, p=(0.4, 0.3, 0.3)))
    head = heads[int(rng.integers(len(heads)))]
    drawn = _stack([draw_overview(head, family, 80, rng)], net)
    brain, inside = (to_cells(x).float().mean(-1) for x in (drawn.classes > 0, drawn.inside_skull))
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
    """Cross entropy, Dice and side, on a random sixth of two patches' cells."""
    # Small patches learn quickest; larger ones at the end wean the network off their borders.
    size, picks = 80 if progress > 0.92 else 64, rng.integers(len(heads), size=2)
    drawn = _stack([draw_patch(heads[i], family, size, rng) for i in picks], net)
    cells = drawn.image.numel() // 8
    chosen = torch.from_numpy(np.sort(rng.permutation(cells)[: cells // 6])).to(drawn.image.device)
    truth, side = (
        to_cells(x).flatten(0, 3)[chosen].T.flatten() for x in (drawn.classes, drawn.right)
    )
    truth = truth.long()
    inputs = labeller_input(drawn.image, drawn.position, family)
    logits, side_logit = net(inputs, chosen).flatten(1).split(CLASSES)

    logits = logits.float()
    shifted = logits - logits.detach().amax(0)
    odds = shifted.clamp(min=-30).exp()  # softmax by hand: torch's is slow along a first axis
    total = odds.sum(0)
    log_hit = shifted.gather(0, truth[None])[0] - total.log()
    overlap = log_hit.new_zeros(CLASSES).index_add(0, truth, log_hit.exp())
    count = torch.bincount(truth, minlength=CLASSES)
    dice = (2 * overlap + 1) / ((odds / total).sum(1) + count + 1)
    weight = count / (count + 30.0)  # a sliver at the patch's edge says little about its class
    paired = ((truth > 0) & (truth <= len(PAIRED))).float()
    side_loss = F.binary_cross_entropy_with_logits(side_logit[0].float(), side.float(), paired)
    return -log_hit.mean() + 1.5 * ((1 - dice) * weight).sum() / weight.sum() + side_loss


def _stack(samples: Sequence[Sample], net: nn.Module) -> Sample:
    device = next(net.parameters()).device
    columns = zip(*(vars(sample).values() for sample in samples), strict=True)
    return Sample(*(torch.stack(column).to(device) for column in columns))
