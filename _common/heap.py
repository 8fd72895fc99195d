"""Gives freed memory back to the system."""

from __future__ import annotations

import contextlib
import ctypes
import sys


def trim_heap() -> None:
    """Have glibc return freed memory. Compiling a network leaves hundreds of MB of it."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)
