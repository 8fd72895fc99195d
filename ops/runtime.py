"""The one place where ONNX Runtime is imported and its sessions are made."""

from __future__ import annotations

import os
from types import ModuleType

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def onnxruntime() -> ModuleType:
    import onnxruntime

    return onnxruntime
