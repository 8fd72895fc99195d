"""The training loop. Each step has its own seed, so resuming changes nothing."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from . import liveness
from .muon import Muon

log = logging.getLogger("training")
Loss = Callable[[nn.Module, float, np.random.Generator], Tensor]
"""Takes the network, the share of its steps that are done, and the step's random numbers."""

# Muon moves weights as far on noise as on signal. With less decay that noise piles up in the deep
# layers, the network learns to ignore them, and its answers depend more on where its strides fall.
_WEIGHT_DECAY = 0.5
_LIVENESS_EVERY, _LIVENESS_WEIGHT = 4, 0.2


@dataclass(frozen=True)
class Schedule:
    """A short warm-up, a plateau, and a straight line to zero over the last `decay` steps."""

    steps: int
    decay: int
    rate: float = 1.5e-3

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / 50, 1, (self.steps - step) / self.decay)


def fit(
    net: nn.Module,
    loss: Loss,
    schedule: Schedule,
    checkpoint: Path,
    *,
    seed: int = 0,
    bfloat16: bool = False,
    save_every: int = 100,
) -> None:
    """Train `net` in place, going on from `checkpoint` if it exists."""
    hidden = {n: p for n, p in net.named_parameters() if p.ndim == 2 and not n.startswith("out")}
    others = [p for n, p in net.named_parameters() if n not in hidden]
    optimizers = [
        Muon(hidden.values(), weight_decay=_WEIGHT_DECAY),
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
        watched = liveness.penalties(net) if step % _LIVENESS_EVERY == 0 else nullcontext([])
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16), watched as penalties:
            value = loss(net, step / schedule.steps, rng)
        net.zero_grad()
        (value + _LIVENESS_WEIGHT * sum(penalties)).backward()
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
