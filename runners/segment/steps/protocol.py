"""The interfaces of the three kinds of step, and what a step may use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from ..geometry.fields import Floats
from ..geometry.image import WorkingImage


class Memory(Protocol):
    """The part of `inference.context.MemoryBudget` that steps use."""

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]: ...

    def require(self, size: int) -> None: ...


@dataclass(frozen=True)
class StepContext:
    device: str
    memory: Memory
    # Runs one of the step's `helpers`, by file and builder. Its next run overwrites the result.
    run_helper: Callable[[str, str | None, Floats], Floats]


class BeforeStep(Protocol):
    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage: ...


class RefineStep(Protocol):
    def apply(self, scores: Floats, classes: Sequence[int]) -> None:
        """Change (classes, depth, height, width) in place. `classes` are the channels' labels."""


class AfterStep(Protocol):
    @property
    def bytes_per_voxel(self) -> int:
        """The most memory that the step takes beside the labels."""

    def apply(self, labels: NDArray[Any]) -> None:
        """Change the contiguous labels in place. Their axes may be in any order."""
