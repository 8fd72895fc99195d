"""Portrait animation."""

from .animator import Animator
from .result import Animation
from .stream import Stream

__all__ = ["Animation", "Animator", "Stream"]
