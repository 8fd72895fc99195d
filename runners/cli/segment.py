"""The `segment` command."""

from __future__ import annotations

import inspect
import logging
import os
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from ..._common.errors import UsageError
from ..segment.options import SegmentOptions, StudyOptions
from . import console
from .flags import flag_for, with_flags
from .table import table

_INPUTS = "NIfTI, MGZ, NRRD or MHA files, DICOM folders or zips, or folders of them."
_OUT = "The label file, or a folder ending in /."
_PREVIEW = "Also write a three-plane PNG."
_ALIASES = {"model": ["-m"], "participant_label": ["--participant_label"]}
_TYPES: dict[str, Any] = {"overlap": float | None}
_TYPES |= dict.fromkeys(("labels", "participant_label", "include", "exclude"), list[str] | None)
_log = logging.getLogger("voxwarp")


def _flag(option: Field[Any]) -> inspect.Parameter:
    """An option that is on by default gets a flag that turns it off, such as --no-mirror."""
    name = ("--no-" if option.default is True else "--") + option.name.replace("_", "-")
    kind = bool if isinstance(option.default, bool) else _TYPES.get(option.name, str | None)
    default = False if kind is bool else option.default or None
    return flag_for(option, kind, default, name, *_ALIASES.get(option.name, ()), shown=False)


@with_flags(map(_flag, (*fields(SegmentOptions), *fields(StudyOptions))))
def segment(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help=_INPUTS, readable=False)],
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="OUT", help=_OUT)] = None,
    preview: Annotated[bool, typer.Option("--preview", help=_PREVIEW)] = False,
    *,
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
    **flags: Any,
) -> None:
    """Label 3D scans, and measure each structure.

    As a BIDS app: segment BIDS OUT participant, or group to write only the tables.
    """
    from ..segment import Segmenter

    flags["mirror"] = not flags["mirror"]
    flags["labels"] = ",".join(flags["labels"]) if flags["labels"] else None
    study = {option.name: flags.pop(option.name) for option in fields(StudyOptions)}
    level, inputs, output = _bids_app_call(inputs, output)
    if level == "group":
        table(Path(str(output)), as_json, quiet)
        return
    study["bids"] |= bool(level)
    if labels := study["participant_label"]:
        inputs, study["participant_label"] = _split_participants(inputs, labels)
    segmenter = Segmenter(**flags)
    with console.progress(quiet) as progress:
        summary = segmenter.run(inputs, output, preview=preview, progress=progress, **study)
    printer = _print_cohort if "results" in summary else _print_result
    console.finish(summary, print_plainly=printer, as_json=as_json)


def _bids_app_call(inputs: list[Path], output: str | None) -> tuple[str, list[Path], str | None]:
    """Take the level and the output from `segment BIDS OUT participant`, if the call is that."""
    for at, level in enumerate(map(str, inputs)):
        if at >= 2 and level in ("participant", "group") and not inputs[at].exists():
            if output is not None:
                raise UsageError(
                    f"a call with {level!r} names its output before that; leave out -o"
                )
            others = [*inputs[: at - 2], *inputs[at + 1 :]]
            return level, [inputs[at - 2], *others], f"{inputs[at - 1]}/"
    return "", inputs, output


def _split_participants(inputs: list[Path], labels: list[str]) -> tuple[list[Path], str]:
    """BIDS apps take `--participant-label 01 02`, of which all but the first arrive as inputs."""
    dataset = next(filter(os.path.isdir, inputs), inputs[0])
    words = [*labels, *(str(path) for path in inputs if path is not dataset)]
    return [dataset], ",".join(" ".join(words).split())


def _print_cohort(summary: dict[str, Any]) -> None:
    if len(summary["results"]) == 1:
        (volumes,) = summary["volumes"].values()
        rows = [(name, f"{ml:.2f}") for name, ml in volumes.items() if ml]
        console.print_table(("name", "ml"), rows, "<>")
    else:
        totals = [
            (scan, sum(map(bool, volumes.values())), f"{sum(volumes.values()):.2f}")
            for scan, volumes in summary["volumes"].items()
        ]
        console.print_table(("scan", "labels", "ml"), totals, "<>>")


def _print_result(summary: dict[str, Any]) -> None:
    from ..segment.results.record import Record
    from ..segment.results.totals import LOBES, totals

    record = msgspec.convert({**summary, "files": {}}, Record)
    found = [item for item in record.volumes if item.voxels] or record.volumes[:10]
    found += [total for total in totals(record) if total.name in LOBES]
    rows = [(item.label or "", item.name, f"{item.ml:.2f}") for item in found]
    if record.quality is not None:
        volume = record.intracranial_ml
        rows += [
            ("", "intracranial_ml", f"{volume:.2f}" if volume else "none"),
            ("", f"quality ({record.contrast}, 0 to 1)", f"{record.quality:.2f}"),
        ]
        if not volume:
            _log.info("no intracranial volume: %s", record.intracranial_absent)
    console.print_table(("label", "name", "ml"), rows, "><>")
