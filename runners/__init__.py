"""What users call: `Animator` and `Segmenter`."""

from typing import TYPE_CHECKING

from .._common.errors import Cancelled, VoxwarpError
from .._common.imports import on_first_use

if TYPE_CHECKING:
    from .animate.animator import Animator, write_frames
    from .segment import Segmenter

__all__ = ["Animator", "Cancelled", "Segmenter", "VoxwarpError", "write_frames"]

# Imported on first use, so that `--help` and each runner don't pay for the other's libraries.
_HOMES = dict.fromkeys(["Animator", "write_frames"], ".animate.animator")
_HOMES["Segmenter"] = ".segment"
__getattr__ = on_first_use(__name__, _HOMES)
