"""The losses and the training loop. Each step has its own seed, so resuming changes nothing."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .anatomy import CLASSES, PAIRED, Anatomy
from .network import labeller_input, to_cells
from .synthesis import Sample, draw_overview, draw_patch

log = logging.getLogger("training")
Loss = Callable[[nn.Module, Sequence[Anatomy], "Stage", np.random.Generator], Tensor]


@dataclass(frozen=True)
class Stage:
    hard: bool  # the hardest scans come once the easy ones are learnt
    large: bool  # small patches learn quickest; larger ones wean the network off their borders


@dataclass(frozen=True)
class Schedule:
    """A short warm-up, a plateau, and a straight line to zero over the last `decay` steps."""

    steps: int
    decay: int
    easy: int = 4000
    rate: float = 3e-3

    def stage_at(self, step: int) -> Stage:
        return Stage(hard=step >= self.easy, large=step >= self.steps - self.decay // 3)

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / 50, 1, (self.steps - step) / self.decay)


def locator_loss(
    net: nn.Module, heads: Sequence[Anatomy], _: Stage, rng: np.random.Generator
) -> Tensor:
    samples = [draw_overview(heads[int(rng.integers(len(heads)))], 80, rng)]
    image, classes, _right, position = _stack(samples, net)
    brain = to_cells(classes > 0).float().mean(1)
    out = net(to_cells(image)).float()
    miss = F.smooth_l1_loss(out[:, 1:], position, reduction="none", beta=0.05).sum(1)
    mask_loss = F.binary_cross_entropy_with_logits(out[:, 0], brain)
    return 4 * mask_loss + (miss * brain).sum() / (brain.sum() + 1)


def labeller_loss(
    net: nn.Module, heads: Sequence[Anatomy], stage: Stage, rng: np.random.Generator
) -> Tensor:
    """Cross entropy, Dice and side, on a random quarter of the cells."""
    size, picks = 80 if stage.large else 64, rng.integers(len(heads), size=2)
    samples = [draw_patch(heads[i], size, rng, hard=stage.hard) for i in picks]
    image, classes, right, position = _stack(samples, net)
    cells = image.numel() // 8
    chosen = torch.from_numpy(np.sort(rng.permutation(cells)[: cells // 4]))
    chosen = chosen.to(image.device)
    truth, side = (
        to_cells(x).movedim(1, -1).flatten(0, 3)[chosen].T.flatten() for x in (classes, right)
    )
    truth = truth.long()
    logits, side_logit = net(labeller_input(image, position), chosen).flatten(1).split(CLASSES)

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


def _stack(samples: Sequence[Sample], net: nn.Module) -> list[Tensor]:
    device = next(net.parameters()).device
    columns = zip(*(vars(sample).values() for sample in samples), strict=True)
    return [torch.stack(column).to(device) for column in columns]


def fit(
    net: nn.Module,
    loss: Loss,
    heads: Sequence[Anatomy],
    schedule: Schedule,
    checkpoint: Path,
    *,
    seed: int = 0,
    bfloat16: bool = False,
    save_every: int = 100,
) -> None:
    """Trains `net` in place, going on from `checkpoint` if it exists."""
    hidden = {n: p for n, p in net.named_parameters() if p.ndim == 2 and not n.startswith("out")}
    others = [p for n, p in net.named_parameters() if n not in hidden]
    optimizers = [
        torch.optim.Muon(hidden.values(), weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0),
    ]
    device = others[0].device
    first, spent = 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, device, weights_only=True)
        net.load_state_dict(state["net"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        first, spent = state["step"], state["cpu_seconds"]

    started, losses = time.process_time(), []
    for step in range(first, schedule.steps):
        rng = np.random.default_rng([seed, step])
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            value = loss(net, heads, schedule.stage_at(step), rng)
        net.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 2.0, error_if_nonfinite=True)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = schedule.rate_at(step)
            optimizer.step()
        losses.append(value.item())

        if (step + 1) % save_every == 0 or step + 1 == schedule.steps:
            seconds = spent + time.process_time() - started
            state = {"net": net.state_dict(), "step": step + 1, "cpu_seconds": seconds}
            state["optimizers"] = [optimizer.state_dict() for optimizer in optimizers]
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            log.info(
                "%s step %d: loss %.4f, %.0f CPU s",
                checkpoint.stem, step + 1, np.mean(losses), seconds,
            )  # fmt: skip
            losses.clear()
