"""Labels 3D scans with U-Nets. A model is a config and a builder over shared steps."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cohort import rebuild_tables
    from .comparison import compare
    from .results.result import Segmentation
    from .segmenter import Segmenter

__all__ = ["Segmentation", "Segmenter", "compare", "rebuild_tables"]

# Imported on first use, so that `--help` can read the options without loading any library.
_HOMES = {
    "Segmentation": ".results.result",
    "Segmenter": ".segmenter",
    "compare": ".comparison",
    "rebuild_tables": ".cohort",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
