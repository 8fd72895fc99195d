"""The interface of the steps that prepare a scan, and what they may use."""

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
