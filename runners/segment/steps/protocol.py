"""What the three kinds of step look like, and what they may ask of the run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from ..geometry.fields import Floats
from ..geometry.image import WorkingImage


class Unsuitable(Exception):
    """A step can't use this scan. The run adds the scan's name to the message."""


class StepContext(Protocol):
    @property
    def device(self) -> str: ...

    def helper(self, file: str, builder: str | None, x: Floats) -> Floats:
        """Run one of the step's `helpers`. Its next run overwrites the result."""

    def keep(self, size: int) -> None:
        """As `reserve`, for bytes that stay in use until the scan is labelled."""

    def reserve(self, size: int) -> None:
        """Call it before taking `size` bytes. It refuses the scan if they are not there."""


class BeforeStep(Protocol):
    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage: ...


class RefineStep(Protocol):
    def apply(self, scores: Floats, classes: Sequence[int]) -> None:
        """Change (classes, depth, height, width) in place. `classes` are the channels' labels."""


class AfterStep(Protocol):
    @property
    def bytes_per_voxel(self) -> int:
        """The most memory that it takes, beside the labels."""

    def apply(self, labels: NDArray[Any]) -> None:
        """Change the contiguous labels in place. Their axes may be in any order."""
