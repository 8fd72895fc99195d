"""Kernels, graph passes and a session manager over ONNX Runtime."""

from .._common.errors import VoxwarpError
from .functional import grid_sample, resize_nearest
from .session import Session

__all__ = ["Session", "VoxwarpError", "grid_sample", "resize_nearest"]
