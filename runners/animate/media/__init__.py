"""Reads and writes pictures, clips, cameras and sound. Nothing here knows of faces."""

import importlib
import os
import sys


def _import_without_warnings() -> None:
    """PyAV and OpenCV each bring a libavdevice, and macOS prints harmless warnings about that."""
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
        try:
            importlib.import_module("av")
            importlib.import_module("cv2")
        finally:
            os.dup2(kept.fileno(), 2)


if sys.platform == "darwin" and sys.stderr:
    _import_without_warnings()
