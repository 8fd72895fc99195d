"""The `compare` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from . import console

_COLUMNS = {
    "dice": ("Dice", ".4f"),
    "predicted_ml": ("ml", ".2f"),
    "reference_ml": ("reference ml", ".2f"),
    "difference_ml": ("difference ml", "+.2f"),
    "difference_percent": ("%", "+.1f"),
    "hd95_mm": ("HD95 mm", ".2f"),
}


def compare(
    predicted: Annotated[Path, typer.Argument(help="A label file, or a folder.", readable=False)],
    reference: Annotated[Path, typer.Argument(help="The true labels, likewise.", readable=False)],
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Score labels against a reference: Dice, volume and surface distance."""
    from ..segment import comparison

    with console.progress(quiet) as progress:
        summary = comparison.compare(predicted, reference, progress=progress)
    console.finish(summary, print_plainly=_print_tables, as_json=as_json)


def _print_tables(summary: dict[str, Any]) -> None:
    if summary.get("scans") == {}:  # All have failed.
        return
    if scans := summary.get("scans"):
        rows = [(n, s["predicted"].name, _cell(s["mean_dice"], ".4f")) for n, s in scans.items()]
        console.print_table(("reference", "predicted", "mean Dice"), rows, "<<>")
        print("\nMeans over the scans:")
    header = ("label", "name", *(title for title, _ in _COLUMNS.values()))
    align = "><" + ">" * len(_COLUMNS)
    shared = [_line(row) for row in summary["labels"] if row["shared"]]
    mean = ("", "mean", _cell(summary["mean_dice"], ".4f"), *[""] * (len(_COLUMNS) - 1))
    console.print_table(header, [*shared, mean], align)
    if others := [row for row in summary["labels"] if not row["shared"]]:
        print("\nOn one side only, and not in the mean:")
        volumes = [(*line[:2], *line[3:5]) for line in map(_line, others)]
        console.print_table((*header[:2], *header[3:5]), volumes, align[:4])


def _line(row: dict[str, Any]) -> tuple[Any, ...]:
    figures = (_cell(row[key], form) for key, (_, form) in _COLUMNS.items())
    return row["label"], row["name"] or "", *figures


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
