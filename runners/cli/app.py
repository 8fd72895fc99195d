"""The entry points: they assemble the commands and turn failures into a line and an exit code."""

from __future__ import annotations

import importlib
import os
import signal
import threading
from collections.abc import Sequence
from typing import Annotated

import typer

from ..._common import system
from ..._common.errors import Cancelled, UsageError, describe
from . import console, streams

# Each name is a module here with a function of that name. They import their libraries only
# when called, which keeps `--help` quick.
_COMMANDS = ("animate", "segment", "studio", "compare", "optimize", "bench", "doctor")


def application() -> typer.Typer:
    from . import models

    app = _with_commands(*_COMMANDS)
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
        app.command(name)(getattr(importlib.import_module(f"{__package__}.{name}"), name))
    return app


def _run(app: typer.Typer, program: str, argv: Sequence[str] | None) -> int:
    """0 is success, 1 a failed input, 2 a wrong call, 130 an interruption."""
    if argv is None and threading.current_thread() is threading.main_thread():
        _unwind_on_signals()
    try:
        with streams.guarded(), console.messages():
            try:
                typer.main.get_command(app).main(args=argv, prog_name=program)
            except SystemExit as end:
                return end.code if isinstance(end.code, int) else int(end.code is not None)
    except (KeyboardInterrupt, Cancelled):
        return 130
    except streams.ReaderGone:
        return 1
    except Exception as error:
        if os.environ.get("VOXWARP_DEBUG"):
            raise
        console.print_message(f"error: {describe(error)}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _unwind_on_signals() -> None:
    """Have a scheduler's or a closing terminal's signal act like Ctrl-C, which removes drafts."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, lambda *_: None)  # A second one must not cut the clean-up short.
        raise KeyboardInterrupt

    for number in system.stop_signals():
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
