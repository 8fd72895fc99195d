"""How long calls report progress and learn that they should stop."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .errors import Cancelled

Progress = Callable[[str, int, int | None], None]
"""Called as `progress(stage, done, total)`. `total` is None while it is unknown."""


@dataclass(frozen=True)
class Monitor:
    """A monitor carries a caller's progress callback and cancel event through a long call."""

    progress: Progress | None = None
    cancel: threading.Event | None = None

    def step(self, stage: str, done: int, total: int | None) -> None:
        """Report progress, and raise `Cancelled` if the caller has asked to stop."""
        if self.progress is not None:
            self.progress(stage, done, total)
        if self.cancel is not None and self.cancel.is_set():
            raise Cancelled(f"cancelled during {stage}")


class Pace:
    """A pace estimates how long each stage will go on, from the progress reported so far."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, int]] = {}

    def seconds_left(self, stage: str, done: int, total: int | None) -> float | None:
        now = time.monotonic()
        # The first step often includes getting ready, so the pace is counted from its end.
        if not 0 < self._starts.get(stage, (0, 0))[1] <= done:
            self._starts[stage] = now, done
        since, first = self._starts[stage]
        return (now - since) / (done - first) * (total - done) if total and done > first else None
