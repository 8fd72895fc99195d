"""The entry points: they assemble the commands and turn failures into a line and an exit code."""

from __future__ import annotations

import glob
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from ..._common.errors import Cancelled, UsageError, describe
from . import console, streams
from .signals import unwind_on_signals

# Each command is a function of that name in a module here. They import their libraries only
# when called, which keeps `--help` quick.
_MODULES = {
    "animate": "animate",
    "segment": "segment",
    "studio": "studio",
    "review": "studio",
    "table": "table",
    "compare": "compare",
    "optimize": "optimize",
    "bench": "optimize",
    "doctor": "doctor",
}
_SHELL_LEAVES_WILDCARDS = os.name == "nt"


def application() -> typer.Typer:
    from . import models

    app = _with_commands(*_MODULES)
    app.add_typer(models.app, name="models")
    app.callback()(_root)
    return app


def main(argv: Sequence[str] | None = None) -> int:
    return _run(application(), "voxwarp", argv)


def animate_main(argv: Sequence[str] | None = None) -> int:
    return _run(_with_commands("animate"), "animate", argv)


def segment_main(argv: Sequence[str] | None = None) -> int:
    return _run(_with_commands("segment"), "segment", argv)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"voxwarp {metadata.version('voxwarp')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Animate portraits, segment 3D scans and speed up ONNX models."""


def _with_commands(*commands: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in commands:
        app.command(name)(getattr(importlib.import_module(f".{_MODULES[name]}", __package__), name))
    return app


def _run(app: typer.Typer, program: str, argv: Sequence[str] | None) -> int:
    """Return the exit code: 0 is success, 1 a failed input, 2 a wrong call, 130 an interruption."""
    if argv is None and threading.current_thread() is threading.main_thread():
        unwind_on_signals()
    try:
        with streams.guarded(), console.messages():
            command = typer.main.get_command(app)
            if argv is None and _SHELL_LEAVES_WILDCARDS:
                argv = _with_wildcards_expanded(command, sys.argv[1:])
            command.main(argv, program, windows_expand_args=False)
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else int(end.code is not None)
    except (KeyboardInterrupt, Cancelled):
        return 130
    except Exception as error:
        if os.environ.get("VOXWARP_DEBUG"):
            raise
        console.print_message(f"error: {describe(error)}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _with_wildcards_expanded(command: Any, words: list[str]) -> list[str]:
    """Expand `*.jpg` as a Unix shell does, but leave an option's value, as in `--include *T1*`."""
    command = getattr(command, "commands", {}).get("".join(words[:1]), command)
    valued = {name for p in command.params if not getattr(p, "is_flag", True) for name in p.opts}
    expanded = []
    for before, word in zip(["", *words], map(os.path.expanduser, words), strict=False):
        literal = before in valued or word.startswith("-") or os.path.lexists(word)
        expanded += ([] if literal else sorted(glob.glob(word, recursive=True))) or [word]  # noqa: PTH207
    return expanded
