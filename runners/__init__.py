"""What users call: `Animator` and `Segmenter`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .._common.errors import Cancelled, VoxwarpError

if TYPE_CHECKING:
    from .animate import Animator, write_frames
    from .segment import Segmenter

__all__ = ["Animator", "Cancelled", "Segmenter", "VoxwarpError", "write_frames"]

# Imported on first use, so that `--help` and each runner don't pay for the other's libraries.
_HOMES = {"Animator": ".animate", "Segmenter": ".segment", "write_frames": ".animate"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
