"""What the three kinds of step look like, and what they may ask of the run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from ..fields import Floats
from ..frame import Frame


class Unsuitable(Exception):
    """A step can't use this scan. The run adds the scan's name to the message."""


class Context(Protocol):
    @property
    def device(self) -> str: ...

    def helper(self, file: str, builder: str | None, x: Floats) -> Floats:
        """Run the network in one of the model's files. Its next run overwrites the result."""

    def warn(self, message: str) -> None: ...


class BeforeStep(Protocol):
    def apply(self, frame: Frame, context: Context) -> Frame: ...


class RefineStep(Protocol):
    def apply(self, scores: Floats, classes: Sequence[int]) -> None:
        """Change (classes, depth, height, width) in place. `classes` are the channels' labels."""


class AfterStep(Protocol):
    def apply(self, labels: NDArray[Any]) -> None:
        """Change the contiguous labels in place. Their axes may be in any order."""
