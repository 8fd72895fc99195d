"""Kernels, graph passes and a session manager over ONNX Runtime."""

from typing import TYPE_CHECKING

from .._common.errors import VoxwarpError
from .._common.imports import on_first_use
from .functional import grid_sample, resize_nearest
from .session import Session

if TYPE_CHECKING:
    from .inference_session import InferenceSession

__all__ = ["InferenceSession", "Session", "VoxwarpError", "grid_sample", "resize_nearest"]

# A `Session` may never need ONNX Runtime, whose class this one extends.
__getattr__ = on_first_use(__name__, {"InferenceSession": ".inference_session"})
