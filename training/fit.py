"""The training loop. Each step has its own seed, so resuming changes nothing."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from .muon import Muon
from .supply import Pool
from .synthesis import Sample

log = logging.getLogger("training")
_RATE = 3e-3
_WARM_UP_STEPS = 200
_DECAY_SHARE = 0.7  # of the steps, over which the rate falls to zero


class Lesson(NamedTuple):
    """What one network learns from, and for how long."""

    draw: Callable[[Generator], Sample]
    vary: Callable[[Sample, Generator], Sample]  # a batch, since each sample is seen several times
    loss: Callable[[nn.Module, Sample], Tensor]
    steps: int
    batch: int
    fresh: int  # samples that are drawn for each step


def fit(
    net: nn.Module, lesson: Lesson, checkpoint: Path, *, seed: int = 0, save_every: int = 1000
) -> None:
    """Train `net` in place, going on from `checkpoint` if it exists."""
    hidden = {n: p for n, p in net.named_parameters() if p.ndim == 2 and not n.startswith("out")}
    others = [p for n, p in net.named_parameters() if n not in hidden]
    device = others[0].device
    on_gpu, rate = device.type == "cuda", torch.zeros((), device=device)
    optimizers = [
        Muon(hidden.values(), rate, weight_decay=0.1),
        torch.optim.AdamW(others, rate, (0.9, 0.98), weight_decay=0.01, capturable=on_gpu),
    ]
    first, spent = 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, device, weights_only=True)
        net.load_state_dict(state["net"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
            optimizer.param_groups[0]["lr"] = rate
        first, spent = state["step"], state["seconds"]

    def learn(batch: Sample) -> Tensor:
        net.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            loss = lesson.loss(net, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 2.0)
        for optimizer in optimizers:
            optimizer.step()
        return loss.detach()

    steps, started, losses = range(first, lesson.steps), time.monotonic(), []
    pool = Pool(lesson.draw, steps, lesson.fresh, seed, device)
    run = _Replayed(learn) if on_gpu else learn
    for step in steps:
        rng, left = np.random.default_rng([seed, step, 1]), 1 - step / lesson.steps
        rate.fill_(_RATE * min((step + 1) / _WARM_UP_STEPS, 1, left / _DECAY_SHARE))
        losses.append(run(lesson.vary(pool.batch(step, lesson.batch, rng), rng)))
        if (step + 1) % save_every == 0 or step + 1 == lesson.steps:
            mean, seconds = torch.stack(losses).mean().item(), spent + time.monotonic() - started
            if not np.isfinite(mean):
                raise SystemExit(f"{checkpoint.stem}: the loss is {mean} by step {step + 1}")
            state = {"net": net.state_dict(), "step": step + 1, "seconds": seconds}
            state["optimizers"] = [optimizer.state_dict() for optimizer in optimizers]
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            log.info("%s step %d: loss %.4f, %.0f s", checkpoint.stem, step + 1, mean, seconds)
            losses.clear()


class _Replayed:
    """Runs a step as one CUDA graph, since its many small kernels would keep a core busy."""

    _STEPS_BEFORE_CAPTURE = 3  # in which cuDNN chooses its algorithms

    def __init__(self, learn: Callable[[Sample], Tensor]) -> None:
        self._learn, self._calls, self._graph = learn, 0, torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Sample) -> Tensor:
        self._calls += 1
        if self._calls <= self._STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._learn(batch)
            torch.cuda.synchronize()
            return loss
        if self._calls == self._STEPS_BEFORE_CAPTURE + 1:
            self._batch = Sample(*(x.clone() for x in batch))
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="relaxed"):
                self._loss = self._learn(self._batch)
        for target, values in zip(self._batch, batch, strict=True):
            target.copy_(values)
        self._graph.replay()
        return self._loss.clone()
