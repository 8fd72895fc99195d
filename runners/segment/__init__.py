"""Labels 3D scans with U-Nets. A model is a config and a builder over shared steps."""

from typing import TYPE_CHECKING

from ..._common.imports import on_first_use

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
__getattr__ = on_first_use(__name__, _HOMES)
