"""The `segment` command."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..._common.errors import InputError, OutputError, UsageError
from ..._common.progress import Monitor, Progress
from . import console

if TYPE_CHECKING:
    from ..segment import Segmenter

_log = logging.getLogger("voxwarp")


def _option(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def segment(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="NIfTI, MGZ, NRRD or MHA files, DICOM folders or zips, or folders of them.",
            readable=False,
        ),
    ],
    output: Annotated[
        str | None,
        _option("--output", "-o", metavar="OUT", help="The label file, or a folder ending in /."),
    ] = None,
    model: Annotated[
        str,
        _option(
            "--model",
            "-m",
            metavar="NAME|PATH",
            help="A name from 'voxwarp models', a model's TOML or folder, or nnU-Net results. "
            "The default, auto, takes brain for MRI and totalseg-fast for CT.",
        ),
    ] = "auto",
    weights: Annotated[
        Path | None, _option("--weights", metavar="DIR", help="Take the model's files from here.")
    ] = None,
    device: console.DeviceOption = "auto",
    precision: console.PrecisionOption = "fp16",
    labels: Annotated[
        list[str] | None,
        _option("--labels", metavar="A,B", help="Compute only these, by name or number."),
    ] = None,
    preview: Annotated[bool, _option("--preview", help="Also write a three-plane PNG.")] = False,
    probabilities: Annotated[
        bool, _option("--probabilities", help="Also write a probability map per label.")
    ] = False,
    masks: Annotated[bool, _option("--masks", help="Also write a mask per structure.")] = False,
    masked: Annotated[
        bool, _option("--masked", help="Also write the scan with all else blanked.")
    ] = False,
    grid: Annotated[
        str, _option("--grid", metavar="input|model", help="Whose voxel size the labels have.")
    ] = "input",
    max_memory: Annotated[
        str | None,
        _option("--max-memory", metavar="SIZE", help="Such as 4G. The labels stay the same."),
    ] = None,
    series: Annotated[
        str | None,
        _option(
            "--series",
            metavar="ID",
            help="A DICOM series' number, description or UID; 7:2 is the second volume of 7.",
        ),
    ] = None,
    folds: Annotated[
        str | None, _option("--folds", metavar="0,1", help="nnU-Net folds; all by default.")
    ] = None,
    no_mirror: Annotated[
        bool, _option("--no-mirror", help="Skip mirrored runs: up to 8 times faster.")
    ] = False,
    overlap: Annotated[
        float | None, _option("--overlap", metavar="SHARE", help="Of sliding windows, 0 to 0.9.")
    ] = None,
    orientation: Annotated[
        str | None,
        _option("--orientation", metavar="CODES", help="Of an nnU-Net's training data, as LPS."),
    ] = None,
    postprocess: Annotated[
        bool, _option("--postprocess", help="Apply an nnU-Net's postprocessing.pkl.")
    ] = False,
    cluster: Annotated[
        str | None,
        _option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    ] = None,
    bids: Annotated[
        bool, _option("--bids", help="Label a BIDS data set's anatomical scans, as derivatives.")
    ] = False,
    participant_label: Annotated[
        list[str] | None,
        _option(
            "--participant-label",
            "--participant_label",
            metavar="LABEL...",
            help="With --bids: only these subjects.",
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        _option("--include", metavar="PATTERN", help="Only scans whose paths match, as '*T1w*'."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        _option("--exclude", metavar="PATTERN", help="No scans whose paths match, as derivatives."),
    ] = None,
    root: Annotated[
        Path | None, _option("--root", metavar="DIR", help="The folder that the results mirror.")
    ] = None,
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Label 3D scans, and measure each structure."""
    from ..segment import Segmenter
    from ..segment.files.names import suffix_of

    segmenter = Segmenter(
        model,
        weights=weights,
        device=device,
        precision=precision,
        labels=",".join(labels) if labels else None,
        folds=folds,
        mirror=not no_mirror,
        overlap=overlap,
        orientation=orientation,
        grid=grid,  # type: ignore[arg-type]
        probabilities=probabilities,
        max_memory=max_memory,
        postprocess=postprocess,
        masks=masks,
        masked=masked,
    )
    if output == "" or any(len(os.fsencode(part)) > 230 for part in Path(output or "").parts):
        raise UsageError("the output name is empty, or leaves no room for its side files' endings")
    to_folder = output is not None and (output.endswith(("/", os.sep)) or _is_folder(output))
    if bids:
        to_folder = output is None or not suffix_of(Path(output))
        if participant_label:
            inputs, participant_label = _split_labels(inputs, participant_label)
    chosen: dict[str, Any] = {"include": include, "exclude": exclude, "root": root, "bids": bids}
    chosen["participant_label"] = participant_label and ",".join(participant_label)
    chosen = {key: value for key, value in chosen.items() if value}
    if not any(map(os.path.exists, inputs)):
        raise InputError(f"{inputs[0]}: does not exist")
    with console.progress(quiet) as progress:
        several = len(inputs) > 1 or _holds_scans(
            inputs[0], one_wanted=bool(output) and not to_folder
        )
        if several and output and not to_folder:  # they can only be one scan's channels
            several = len(inputs) == 1 or len(inputs) != segmenter._runner.channels(
                Monitor(progress)
            )
        if not (several or to_folder or cluster or chosen):
            summary = _one(segmenter, inputs, output, series, preview, progress)
        elif output is None or to_folder:
            summary = _many(segmenter, inputs, output, series, cluster, progress, chosen)
        else:
            raise UsageError(f"{output}: a result per scan needs a folder; end its name in /")
    console.finish(summary, print_plainly=_print_volumes, as_json=as_json)


def _is_folder(path: str | Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it never raises)


def _split_labels(inputs: list[Path], labels: list[str]) -> tuple[list[Path], list[str]]:
    """BIDS apps take `--participant-label 01 02`, of which all but the first arrive as inputs."""
    dataset = next(filter(_is_folder, inputs), inputs[0])
    words = [*labels, *(str(path) for path in inputs if path is not dataset)]
    return [dataset], " ".join(words).split()


def _holds_scans(path: Path, *, one_wanted: bool) -> bool:
    if not _is_folder(path):
        return False
    from ..segment.cohort.discovery import is_one_series

    return not is_one_series(path, any_depth=one_wanted)


def _one(
    segmenter: Segmenter,
    inputs: list[Path],
    output: str | None,
    series: str | None,
    preview: bool,
    progress: Progress | None,
) -> dict[str, Any]:
    from ..segment.files.names import is_read_as_dicom, stem_of
    from ..segment.files.write import check_format
    from ..segment.results import records

    target = None if output is None else Path(output).expanduser()
    if target is not None:
        if records.is_source(target, inputs):
            raise UsageError(f"{output}: would replace the scan itself")
        kinds = records.result_kinds(preview=preview, extras=segmenter._runner.options.extras)
        records.ResultPaths(target).check_free(kinds)
        check_format(target, from_dicom=is_read_as_dicom(inputs[0]))
    _check_writable(Path.cwd() if target is None else target.absolute().parent)
    result = segmenter.segment(inputs, series=series, progress=progress)
    target = target or records.unused_paths(Path(), f"{stem_of(inputs[0])}_{result.model}").labels
    files = result.save(target, preview=preview)
    extras = "".join(f", {files[k]}" for k in records.EXTRAS if k in files)
    _log.info("wrote %s%s, with volumes and colour tables beside it", target, extras)
    return {"output": target, **result.summary(), "files": files}


def _check_writable(folder: Path) -> None:
    """Before the work, not after it."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OutputError(f"{nearest}: is not a folder that can be written")


def _many(
    segmenter: Segmenter,
    inputs: list[Path],
    output: str | None,
    series: str | None,
    cluster: str | None,
    progress: Progress | None,
    chosen: dict[str, Any],
) -> dict[str, Any]:
    from ..segment.cohort.bids import default_output
    from ..segment.files.names import stem_of

    if output is None and "bids" in chosen:
        output = str(default_output(inputs[0]))
    elif output is None:
        first = inputs[0] if len(inputs) == 1 else inputs[0].absolute().parent
        output = f"{stem_of(first)}_segmented"
    cohort = segmenter.segment_many(
        inputs, output, series=series, cluster=cluster, progress=progress, **chosen
    )
    _log.info(
        "%d labelled, %d up to date, %d failed, %d to check; see %s and %s",
        len(cohort.results) - len(cohort.kept),
        len(cohort.kept),
        len(cohort.failed),
        len(cohort.outliers),
        Path(output, cohort.table.name),
        Path(output, cohort.page.name),
    )
    return {"output": Path(output), **vars(cohort)}


def _print_volumes(summary: dict[str, Any]) -> None:
    if len(summary.get("results", ())) == 1:
        (volumes,) = summary["volumes"].values()
        console.print_table(
            ("name", "ml"), [(n, f"{ml:.2f}") for n, ml in volumes.items() if ml], "<>"
        )
        return
    if "results" in summary:
        totals = [
            (scan, sum(map(bool, volumes.values())), f"{sum(volumes.values()):.2f}")
            for scan, volumes in summary["volumes"].items()
        ]
        console.print_table(("scan", "labels", "ml"), totals, "<>>")
        return
    found = [v for v in summary["volumes"] if v["voxels"]] or summary["volumes"][:10]
    rows = [(v["label"], v["name"], f"{v['ml']:.2f}") for v in found]
    if "quality" in summary:
        volume = summary.get("intracranial_ml")
        rows += [
            ("", "intracranial_ml", f"{volume:.2f}" if volume else "none"),
            ("", f"quality ({summary['contrast']}, 0 to 1)", f"{summary['quality']:.2f}"),
        ]
        if not volume:
            _log.info("no intracranial volume: %s", summary["intracranial_absent"])
    console.print_table(("label", "name", "ml"), rows, "><>")
