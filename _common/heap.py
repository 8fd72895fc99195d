"""Decides when freed memory goes back to the system."""

from __future__ import annotations

import contextlib
import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def trim_heap() -> None:
    """Have glibc return freed memory. Compiling a network leaves hundreds of MB of it."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)


def keep_heap() -> None:
    """Have glibc keep what is freed, for a process that makes and drops large arrays all the time.

    Otherwise each comes as fresh pages from the system, which take longer to touch than to fill.
    """
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
