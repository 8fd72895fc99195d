"""Kernels, graph passes and a session manager over ONNX Runtime."""

from typing import TYPE_CHECKING, Any

from .._common.errors import VoxwarpError
from .functional import grid_sample, resize_nearest
from .session import Session

if TYPE_CHECKING:
    from .inference_session import InferenceSession

__all__ = ["InferenceSession", "Session", "VoxwarpError", "grid_sample", "resize_nearest"]


def __getattr__(name: str) -> Any:
    """Import `InferenceSession` on first use, since a `Session` may never need ONNX Runtime."""
    if name != "InferenceSession":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .inference_session import InferenceSession

    return InferenceSession
