"""The head as torch trains it. `models/voice/builder.py` writes the same layers as a graph."""

from __future__ import annotations

import logging

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from voxwarp.models.voice import TRACKS
from voxwarp.models.voice.builder import FEATURES, HEAD_BLOCKS

_WIDTH, _BATCH, _DROPOUT = 128, 24, 0.2
_SCALES = torch.tensor([0.1, 0.5, 1, 1])[:, None]
"""The usual size of each of `TRACKS`, by which the head's results are multiplied."""
_SPEED_WEIGHT = 2
"""Errors in the change from one frame to the next count too, or quick syllables would blur."""


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv1d(FEATURES, _WIDTH, 1)
        self.blocks = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 5, padding=2) for _ in range(HEAD_BLOCKS)
        )
        self.last = nn.Conv1d(_WIDTH, len(TRACKS), 5, padding=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(functional.dropout1d(x, _DROPOUT, self.training))
        for block in self.blocks:
            x = x + block(functional.dropout1d(functional.gelu(x), 0.1, self.training))
        return self.last(functional.gelu(x))


def fit(features: np.ndarray, labels: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    """Train on (n, FEATURES, time) and (n, tracks, time), and return the weights to ship."""
    torch.manual_seed(0)
    inputs, goals = torch.from_numpy(features), torch.from_numpy(labels).float() / _SCALES
    spread, mean = torch.std_mean(inputs[::8].float(), (0, 2), keepdim=True)
    head = Head()
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, total_steps=steps, pct_start=0.1
    )
    for step in range(steps):
        chosen = torch.randint(len(inputs), (_BATCH,))
        losses = _losses(head((inputs[chosen].float() - mean) / spread), goals[chosen])
        optimiser.zero_grad()
        losses.sum().backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            logging.info("step %d: %s", step, losses.detach().numpy().round(3))
    with torch.no_grad():  # The scaling of inputs and results becomes part of the layers.
        head.first.weight /= spread
        head.first.bias -= (head.first.weight * mean).sum((1, 2))
        head.last.weight *= _SCALES[..., None]
        head.last.bias *= _SCALES[:, 0]
    return {name: value.numpy() for name, value in head.state_dict().items()}


def _losses(found: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
    """Return each track's loss. A piece's ends, where the head sees padding, don't count."""
    found, goal = found[..., 4:-4], goal[..., 4:-4]
    errors = found[:, :2] - goal[:, :2]
    changes = errors[..., 2:] - errors[..., :-2]
    shapes = errors.square().mean((0, 2)) + _SPEED_WEIGHT * changes.square().mean((0, 2))
    logits = functional.binary_cross_entropy_with_logits(
        found[:, 2:], goal[:, 2:], reduction="none"
    )
    return torch.cat([shapes, 2 * logits.mean((0, 2))])
