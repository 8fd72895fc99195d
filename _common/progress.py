"""How long calls report progress and learn that they should stop."""

from __future__ import annotations

import threading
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
