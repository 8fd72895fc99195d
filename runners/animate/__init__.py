"""Portrait animation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .animator import Animator
    from .puppet import Puppet
    from .result import Animation
    from .saving import write_frames
    from .stream import Stream, VoiceStream

__all__ = ["Animation", "Animator", "Puppet", "Stream", "VoiceStream", "write_frames"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` can read the options without loading any library.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = ".saving" if name == "write_frames" else ".animator"
    return getattr(importlib.import_module(home, __name__), name)
