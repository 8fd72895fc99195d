"""Labels 3D scans with U-Nets. A model is a config and a builder over shared steps."""

from .comparison import compare
from .results.result import Segmentation
from .segmenter import Segmenter

__all__ = ["Segmentation", "Segmenter", "compare"]
