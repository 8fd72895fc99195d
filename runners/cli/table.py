"""`voxwarp table`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from . import console


def table(
    folder: Annotated[Path, typer.Argument(help="A cohort's results.", readable=False)],
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Write a cohort's tables anew, with its edits and ratings. Needs no scans and no model."""
    from ..segment import rebuild_tables

    with console.progress(quiet) as progress:
        summary = rebuild_tables(folder, progress=progress)
    console.finish(summary, print_plainly=_print_counts, as_json=as_json)


def _print_counts(summary: dict[str, Any]) -> None:
    counts = [*summary["statuses"].items(), ("rated", summary["rated"])]
    console.print_table(("scans", "count"), counts, "<>")
    files = ", ".join(str(summary[kind]) for kind in ("table", "measures", "methods", "page"))
    console.print_message(f"wrote {files}")
