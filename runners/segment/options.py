"""Everything that a caller can choose, as one value that can be sent to a worker."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from ..._common.errors import UsageError
from .geometry.orientation import check_axis_codes

NEEDS_INPUT_GRID = "a masked scan needs the labels on its own grid, not on the model's"


@dataclass(frozen=True)
class SegmentOptions:
    model: str = "auto"
    weights: str | None = None
    device: str = "auto"
    precision: str = "fp16"
    labels: tuple[str, ...] | None = None
    folds: tuple[str, ...] | None = None
    mirror: bool = True
    overlap: float | None = None
    orientation: str | None = None
    grid: Literal["input", "model"] = "input"
    probabilities: bool = False
    max_memory: int | None = None
    postprocess: bool = False
    masks: bool = False
    masked: bool = False

    def __post_init__(self) -> None:
        if self.grid not in ("input", "model"):
            raise UsageError(f"grid must be 'input' or 'model', not {self.grid!r}")
        if self.precision not in ("fp16", "fp32"):
            raise UsageError(f"precision must be 'fp16' or 'fp32', not {self.precision!r}")
        if self.overlap is not None and not 0 <= self.overlap <= 0.9:
            raise UsageError(f"overlap must be from 0 to 0.9, not {self.overlap}")
        if self.masked and self.grid == "model":
            raise UsageError(NEEDS_INPUT_GRID)
        for name in ("labels", "folds"):
            if getattr(self, name) == ():
                raise UsageError(f"the list of {name} is empty")
        if self.orientation is not None:
            try:
                check_axis_codes(self.orientation)
            except ValueError as error:
                raise UsageError(str(error)) from None

    @property
    def extras(self) -> list[str]:
        """The optional files that each result gets."""
        return [kind for kind in ("probabilities", "masks", "masked") if getattr(self, kind)]

    def settings(self) -> dict[str, Any]:
        """Those that shape the result, as JSON holds them."""
        names = ("labels", "folds", "mirror", "overlap", "orientation", "grid", "probabilities")
        later = {"postprocess": True} if self.postprocess else {}  # records of 0.1.0 lack it
        return plain_values(self, names) | {"gpu_precision": self.precision} | later


def plain_values(holder: object, names: Iterable[str]) -> dict[str, Any]:
    """Some attributes, with lists for tuples, so that they equal what JSON gives back."""
    values = {name: getattr(holder, name) for name in names}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
