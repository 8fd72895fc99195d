"""Decides whether some inputs are one scan or a cohort, and where the results go."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from ..._common.errors import InputError, OutputError, UsageError
from ..._common.files import names_folder, unused_name
from ..._common.progress import Monitor
from .files import names
from .files.write import check_format
from .options import StudyOptions
from .results.paths import ResultPaths
from .results.record import Record
from .results.updating import update_result
from .runner import ScanRunner

_LONGEST_NAME = 230  # bytes; the side files' endings must fit into a file system's 255
_BAD_NAME = "the output name is empty, or leaves no room for its side files' endings"
_is_folder = os.path.isdir  # Unlike Path.is_dir, it never raises.
_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class SegmentJob:
    """One call of the `segment` command."""

    runner: ScanRunner
    inputs: list[Path]
    study: StudyOptions
    monitor: Monitor

    def run(self, output: str | None, *, preview: bool) -> dict[str, Any]:
        """Label and save the inputs, and return a summary. A folder's name ends in a slash."""
        inputs, study, target = self.inputs, self.study, Path(output or "").expanduser()
        if output == "" or any(len(os.fsencode(part)) > _LONGEST_NAME for part in target.parts):
            raise UsageError(_BAD_NAME)
        if not any(map(os.path.exists, inputs)):
            raise InputError(f"{inputs[0]}: does not exist")
        if output is None:
            self._refuse_output_among_inputs()
            if study.needs_cohort or len(inputs) > 1 or self._holds_scans(any_depth=False):
                return self._run_many(self._default_folder())
            return self._run_one(None, preview)
        has_no_suffix = study.bids and not names.suffix_of(target)
        if has_no_suffix or names_folder(output) or _is_folder(target):
            return self._run_many(target)
        if study.needs_cohort or not self._is_one_scan():
            if stray := next((path for path in inputs if not os.path.lexists(path)), None):
                raise UsageError(f"{stray}: was taken for another scan, but does not exist")
            raise UsageError(f"{output}: a result per scan needs a folder; end its name in /")
        return self._run_one(target, preview)

    def _refuse_output_among_inputs(self) -> None:
        """`segment study/ results/` lacks its -o, and would take hours to fill another folder."""
        *others, last = self.inputs
        if others and not os.path.lexists(last):
            raise UsageError(f"{last}: does not exist; if it is the output, put -o before it")
        if others and _is_folder(last) and last.absolute() != self._default_folder().absolute():
            from .cohort.index import INDEX

            if os.path.lexists(last / INDEX) or not any(last.glob("[!.]*")):
                raise UsageError(f"{last}: has no scans; if it is the output, put -o before it")

    def _is_one_scan(self) -> bool:
        if len(self.inputs) > 1:
            return len(self.inputs) == self.runner.channels(self.monitor)
        return not self._holds_scans(any_depth=True)

    def _holds_scans(self, *, any_depth: bool) -> bool:
        if not _is_folder(self.inputs[0]):
            return False
        from .cohort.discovery import is_one_series

        return not is_one_series(self.inputs[0], any_depth=any_depth)

    def _run_one(self, target: Path | None, preview: bool) -> dict[str, Any]:
        """Whatever would stop the result from being saved is refused before the work."""
        runner, inputs, study = self.runner, self.inputs, self.study
        extras = ["preview"] * preview + runner.options.extras
        if target is not None:
            paths = ResultPaths(target)
            earlier = paths.check_free(extras, inputs, overwrite=study.overwrite)
            check_format(target, from_dicom=names.is_read_as_dicom(inputs[0]), extras=extras)
            if earlier and not study.overwrite:
                if summary := self._keep_edits(paths, earlier, extras):
                    return summary
                paths.refuse_edited(earlier)
        folder = Path.cwd() if target is None else target.absolute().parent
        nearest = next(filter(os.path.exists, (folder, *folder.parents)))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise OutputError(f"{nearest}: is not a folder that can be written")
        loaded = runner.read(inputs, runner.channels(self.monitor), study.series)
        result = runner.label(loaded, self.monitor)
        if target is None:
            stem = f"{names.stem_of(inputs[0])}_{result.model}"
            target = unused_name(stem, ".nii.gz", lambda path: ResultPaths(path).any_exists())
        files = result.save(target, preview=preview, overwrite=study.overwrite)
        written = ", ".join(str(files[kind]) for kind in ("labels", *extras) if kind in files)
        _log.info("wrote %s, with volumes and colour tables beside it", written)
        return {"output": target, **result.summary(), "files": files}

    def _keep_edits(self, paths: ResultPaths, earlier: Record, extras: list[str]) -> dict[str, Any]:
        """If the output holds this scan's corrected labels, measure those and return a summary."""
        labels, scan = paths.labels, earlier.input
        is_own = paths.recorded(earlier) == paths and not names.is_seg(labels) and labels.exists()
        edited = paths.edited(earlier) if is_own else {}
        if not edited or scan.series != self.study.series or not scan.matches(self.inputs):
            return {}
        source = self.runner.read(self.inputs, scan.channels, scan.series)
        record, _ = update_result(paths, earlier, edited, source, extras)
        advice = "--overwrite labels the scan anew"
        _log.warning("%s: was edited, so it is kept and measured; %s", labels, advice)
        files = {kind: paths[kind] for kind in record.files}
        return {"output": labels, **to_builtins(record), "status": "edited", "files": files}

    def _default_folder(self) -> Path:
        from .cohort import bids

        if self.study.bids:
            return bids.dataset_of(self.inputs[0]) / bids.DERIVATIVE
        study = self.inputs[0] if len(self.inputs) == 1 else self.inputs[0].absolute().parent
        return Path(f"{names.stem_of(study)}_segmented")

    def _run_many(self, folder: Path) -> dict[str, Any]:
        from .cohort import run_cohort

        cohort = run_cohort(self.runner, self.inputs, folder, self.study, self.monitor)
        kept, edited = len(cohort.kept), len(cohort.edited)
        _log.info(
            f"{len(cohort.results) - kept} labelled, {kept - edited} up to date, {edited} edited, "
            f"{len(cohort.failed)} failed, {len(cohort.outliers)} to check; "
            f"see {folder / cohort.table.name} and {folder / cohort.page.name}"
        )
        return {"output": folder, **vars(cohort)}
