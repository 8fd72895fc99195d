"""Portrait animation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .animator import Animator
    from .puppet import Puppet
    from .result import Animation
    from .stream import Stream

__all__ = ["Animation", "Animator", "Puppet", "Stream"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` can read the options without loading any library.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".animator", __name__), name)
