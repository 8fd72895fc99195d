"""The commands. Each is a thin wrapper of the Python API, and only this package prints."""

from .app import animate_main, main, segment_main

__all__ = ["animate_main", "main", "segment_main"]
