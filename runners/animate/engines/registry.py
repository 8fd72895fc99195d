"""Lists the engines by name without importing them, so that `--help` stays quick."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .protocol import Engine

ENGINES = {"liveportrait": "LivePortraitEngine", "mesh": "MeshEngine"}
"""Each engine's folder and its class. `--engine auto` takes the first that suits."""


def engine_class(name: str) -> type[Engine]:
    return getattr(importlib.import_module(f".{name}.engine", __package__), ENGINES[name])


def all_engines() -> list[type[Engine]]:
    return [engine_class(name) for name in ENGINES]


def flags_for(able: Callable[[type[Engine]], bool]) -> str:
    """Return the `--engine` flags of the engines that pass a test, for a message."""
    return " or ".join(f"--engine {engine.name}" for engine in all_engines() if able(engine))


def without_face() -> str:
    """Return the advice for a box in which no face is found."""
    return f"only {flags_for(lambda engine: not engine.needs_face)} can do without one"
