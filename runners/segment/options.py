"""Everything that a caller can choose, as one value that can be sent to a worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ..._common.errors import UsageError
from .orientation import check_axis_codes


@dataclass(frozen=True)
class Options:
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

    def __post_init__(self) -> None:
        if self.grid not in ("input", "model"):
            raise UsageError(f"grid must be 'input' or 'model', not {self.grid!r}")
        if self.precision not in ("fp16", "fp32"):
            raise UsageError(f"precision must be 'fp16' or 'fp32', not {self.precision!r}")
        if self.overlap is not None and not 0 <= self.overlap <= 0.9:
            raise UsageError(f"overlap must be from 0 to 0.9, not {self.overlap}")
        for name in ("labels", "folds"):
            if getattr(self, name) == ():
                raise UsageError(f"the list of {name} is empty")
        if self.orientation is not None:
            try:
                check_axis_codes(self.orientation)
            except ValueError as error:
                raise UsageError(str(error)) from None

    def settings(self) -> dict[str, Any]:
        """Those that shape the result, as JSON holds them."""
        left_out = ("model", "weights", "device", "max_memory")
        names = [name for name in vars(self) if name not in left_out]
        values = (getattr(self, name) for name in names)
        return {
            n: list(v) if isinstance(v, tuple) else v for n, v in zip(names, values, strict=True)
        }
