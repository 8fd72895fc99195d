"""Decides whether some inputs are one scan or a cohort, and where the results go."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from ..._common.errors import InputError, OutputError, UsageError
from ..._common.progress import Monitor
from .files import names
from .files.write import check_format
from .options import StudyOptions
from .results.edits import edited_images, refuse_edited
from .results.paths import ResultPaths, unused_paths
from .results.record import Record
from .results.updating import update_result
from .runner import ScanRunner

_LONGEST_NAME = 230  # bytes; the side files' endings must fit into a file system's 255
_is_folder = os.path.isdir  # Unlike Path.is_dir, it never raises.
_log = logging.getLogger("voxwarp")


def run_job(
    runner: ScanRunner,
    inputs: list[Path],
    output: str | None,
    study: StudyOptions,
    monitor: Monitor,
    *,
    preview: bool,
) -> dict[str, Any]:
    """Label and save the inputs, and return a summary. An `output` that ends in / is a folder."""
    if output == "" or any(len(os.fsencode(p)) > _LONGEST_NAME for p in Path(output or "").parts):
        raise UsageError("the output name is empty, or leaves no room for its side files' endings")
    if not any(map(os.path.exists, inputs)):
        raise InputError(f"{inputs[0]}: does not exist")
    target = None if output is None else Path(output).expanduser()
    if target is None:
        if study.needs_cohort or len(inputs) > 1 or _holds_scans(inputs[0], any_depth=False):
            return _run_many(runner, inputs, _default_folder(inputs, study), study, monitor)
    elif _is_folder_name(str(output), study):
        return _run_many(runner, inputs, target, study, monitor)
    elif study.needs_cohort or not _are_one_scan(inputs, runner.channels(monitor)):
        raise UsageError(f"{output}: a result per scan needs a folder; end its name in /")
    return _run_one(runner, inputs, target, study, monitor, preview)


def _is_folder_name(output: str, study: StudyOptions) -> bool:
    has_no_suffix = study.bids and not names.suffix_of(Path(output))
    return has_no_suffix or output.endswith(("/", os.sep)) or _is_folder(output)


def _are_one_scan(inputs: list[Path], channels: int) -> bool:
    if len(inputs) > 1:
        return len(inputs) == channels
    return not _holds_scans(inputs[0], any_depth=True)


def _holds_scans(path: Path, *, any_depth: bool) -> bool:
    if not _is_folder(path):
        return False
    from .cohort.discovery import is_one_series

    return not is_one_series(path, any_depth=any_depth)


def _default_folder(inputs: list[Path], study: StudyOptions) -> Path:
    from .cohort.bids import DERIVATIVE, dataset_of

    if study.bids:
        return dataset_of(inputs[0]) / DERIVATIVE
    first = inputs[0] if len(inputs) == 1 else inputs[0].absolute().parent
    return Path(f"{names.stem_of(first)}_segmented")


def _run_one(
    runner: ScanRunner,
    inputs: list[Path],
    target: Path | None,
    study: StudyOptions,
    monitor: Monitor,
    preview: bool,
) -> dict[str, Any]:
    """Whatever would stop the result from being saved is refused before the work."""
    extras = ["preview"] * preview + runner.options.extras
    if target is not None:
        paths = ResultPaths(target)
        earlier = paths.check_free(extras, inputs, overwrite=study.overwrite)
        check_format(target, from_dicom=names.is_read_as_dicom(inputs[0]), extras=extras)
        if earlier and not study.overwrite:
            if summary := _keep_edits(runner, inputs, paths, earlier, study.series, extras):
                return summary
            refuse_edited(paths.recorded(earlier), earlier)
    folder = Path.cwd() if target is None else target.absolute().parent
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OutputError(f"{nearest}: is not a folder that can be written")
    result = runner.label(runner.read(inputs, runner.channels(monitor), study.series), monitor)
    target = target or unused_paths(f"{names.stem_of(inputs[0])}_{result.model}").labels
    files = result.save(target, preview=preview, overwrite=study.overwrite)
    written = ", ".join(str(files[kind]) for kind in ("labels", *extras) if kind in files)
    _log.info("wrote %s, with volumes and colour tables beside it", written)
    return {"output": target, **result.summary(), "files": files}


def _keep_edits(
    runner: ScanRunner,
    inputs: list[Path],
    paths: ResultPaths,
    earlier: Record,
    series: str | None,
    extras: list[str],
) -> dict[str, Any] | None:
    """If the output holds this scan's corrected labels, measure those and return the summary."""
    if paths.recorded(earlier) != paths or names.is_seg(paths.labels) or not paths.labels.exists():
        return None
    edited = edited_images(paths, earlier)
    if not edited or earlier.input.series != series or not earlier.input.matches(inputs):
        return None
    source = runner.read(inputs, earlier.input.channels, series)
    record, _ = update_result(paths, earlier, edited, source, extras)
    _log.warning(
        "%s: was edited, so it is kept and measured; --overwrite labels the scan anew", paths.labels
    )
    files = {kind: paths[kind] for kind in record.files}
    return {"output": paths.labels, **to_builtins(record), "status": "edited", "files": files}


def _run_many(
    runner: ScanRunner, inputs: list[Path], folder: Path, study: StudyOptions, monitor: Monitor
) -> dict[str, Any]:
    from .cohort import run_cohort

    cohort = run_cohort(runner, inputs, folder, study, monitor)
    _log.info(
        "%d labelled, %d up to date, %d edited, %d failed, %d to check; see %s and %s",
        len(cohort.results) - len(cohort.kept),
        len(cohort.kept) - len(cohort.edited),
        len(cohort.edited),
        len(cohort.failed),
        len(cohort.outliers),
        folder / cohort.table.name,
        folder / cohort.page.name,
    )
    return {"output": folder, **vars(cohort)}
