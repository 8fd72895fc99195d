"""The commands. They turn flags into calls of the library, and only this package prints."""

from .app import animate_main, main, segment_main

__all__ = ["animate_main", "main", "segment_main"]
