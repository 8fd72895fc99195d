"""Messages and progress on standard error; tables and JSON on standard output."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer

from ..._common.arguments import message_with_flags
from ..._common.errors import fold_lines
from ..._common.progress import Pace, Progress

JsonOption = Annotated[bool, typer.Option("--json", help="Print a JSON summary on stdout.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and errors.")]
DeviceOption = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.")
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", metavar="fp16|fp32", help="Of the networks. fp16 is faster.")
]

_LOG_INTERVAL_S = 10
_log = logging.getLogger("voxwarp")


def one_line(text: str) -> str:
    """Fold line breaks, and spell out control codes, which a file's name may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in fold_lines(text))


def print_message(text: str) -> None:
    """Print one line on standard error. The work goes on if nobody is there to read it."""
    with contextlib.suppress(OSError):
        # Looked up each time: a live progress bar replaces sys.stderr.
        print(one_line(text), file=sys.stderr)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + message_with_flags(record))


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Show the library's log records as single lines."""
    handler, level = _Handler(), _log.level
    _log.addHandler(handler)
    _log.setLevel(logging.DEBUG if os.environ.get("VOXWARP_DEBUG") else logging.INFO)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)


@contextlib.contextmanager
def progress(quiet: bool = False) -> Iterator[Progress | None]:
    """Yield a progress callback: bars on a terminal, and a line now and then in a log file.

    `quiet` also hides the informational messages, for the rest of the command.
    """
    if quiet:
        _log.setLevel(logging.WARNING)
        yield None
    elif sys.stderr.isatty():
        with _bars() as callback:
            yield callback
    else:
        yield _occasional_lines()


def _amount(stage: str, done: int, total: int | None) -> str:
    if stage.startswith("downloading") and done:
        from rich.filesize import decimal

        return decimal(done) + (f" of {decimal(total)}" if total else "")
    return f"{done}/{total}" if total else str(done or "")


def _occasional_lines() -> Progress:
    """Log a line every ten seconds, and an early one when a stage is going to take long."""
    pace, began = Pace(), time.monotonic()
    last, estimated = began, set[str]()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        now, left = time.monotonic(), pace.seconds_left(stage, done, total) or 0
        early = left > 3 * _LOG_INTERVAL_S and now - began > 1 and stage not in estimated
        if early or now - last >= _LOG_INTERVAL_S:
            last = now
            if left:
                estimated.add(stage)
            estimate = f", about {_duration(left)} left" if left >= 1 else ""
            _log.info("%s %s%s", stage, _amount(stage, done, total), estimate)

    return report


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def _bars() -> Iterator[Progress]:
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TextColumn("{task.fields[amount]}"),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        speed_estimate_period=600,
    )
    tasks: dict[str, rich.TaskID] = {}
    lock = threading.Lock()

    def report(stage: str, done: int, total: int | None) -> None:
        with lock:
            if stage not in tasks:
                # A stage of unknown length has no end of its own: the next one ends it.
                for name, task in zip(list(tasks), bars.tasks, strict=True):
                    if task.finished or task.total is None:
                        bars.remove_task(tasks.pop(name))
                tasks[stage] = bars.add_task(one_line(stage), total=total, amount="")
            amount = _amount(stage, done, total)
            bars.update(tasks[stage], completed=done, total=total, amount=amount)

    with bars:
        yield report


def finish(
    summary: dict[str, Any], *, print_plainly: Callable[[dict[str, Any]], None], as_json: bool
) -> None:
    """Print a command's summary, and exit with 1 if it lists any input as failed."""
    (print_json if as_json else print_plainly)(summary)
    if summary.get("failed"):
        raise typer.Exit(1)


def print_json(summary: Any) -> None:
    """Print JSON in which paths are text, NumPy values plain numbers, and NaN is null."""
    print(json.dumps(_plain(summary), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], align: str = "") -> None:
    """Print plain columns. `align` has a "<" or ">" for each; left is the default."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), "<")
    for row in cells:
        line = "  ".join(f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True))
        encoding = sys.stdout.encoding or "utf-8"
        print(line.rstrip().encode(encoding, "backslashreplace").decode(encoding))
