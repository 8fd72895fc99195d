"""Kernels, graph passes and a session manager over ONNX Runtime."""

from .._common.errors import VoxwarpError
from .session import Session

__all__ = ["Session", "VoxwarpError"]
