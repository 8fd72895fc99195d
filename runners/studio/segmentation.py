"""Turns the studio's requests into calls of `Segmenter`."""

from __future__ import annotations

import functools
import json
import mmap
import re
import shutil
from pathlib import Path

import msgspec

from ..._common.errors import InputError, UsageError
from ..._common.progress import Monitor
from ...configs import config_names
from ...configs.schema import suggestion
from ..segment import Segmenter
from ..segment.cohort.review.slices import packed
from ..segment.files import names
from ..segment.files.write import check_format
from ..segment.options import EXTRAS
from ..segment.results.colours import viewer_labels
from ..segment.results.paths import FOLDERS
from ..segment.results.totals import totals
from .commands import command_line, file_argument
from .files import FileStore, StoredFile, plain_name
from .jobs import Work, new_job
from .schemas import JobInfo, SegmentRequest

_LEVELS = 61  # of each plane


class SegmentationService:
    """Keeps the latest model loaded."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self._segmenter = functools.lru_cache(1)(Segmenter)

    def order(self, request: SegmentRequest) -> tuple[JobInfo, Work]:
        scan, known = self._files[request.scan], ["auto", *config_names("segment")]
        if request.model not in known:
            raise UsageError(f"unknown model {request.model!r}; {suggestion(request.model, known)}")
        extras = {name: getattr(request, name) for name in EXTRAS}
        dicom = "rtstruct" if request.rtstruct else None
        if dicom and request.format == "dcm":
            raise UsageError("a result holds a DICOM SEG or an RTSTRUCT, not both; choose one")

        def output(model: str) -> str:
            stem = plain_name(names.stem_of(Path(scan.name)))
            return f"{stem}_{model}.{request.format}"

        def command(model: str) -> str:
            words = ["segment", file_argument(scan.name), *["--model", model] * (model != "auto")]
            words += ["--series", request.series] if request.series else []
            words += [f"--{name}" for name, wanted in extras.items() if wanted]
            words += ["--format", dicom] if dicom else []
            return command_line([*words, "--preview", "-o", file_argument(output(model))])

        def work(folder: Path, monitor: Monitor) -> dict[str, Path]:
            _check_stands_alone(scan)
            check_format(Path(output(request.model)), from_dicom=names.is_read_as_dicom(scan.path))
            segmenter = self._segmenter(request.model, format=dicom, **extras)
            monitor.step("reading the scan", 0, None)
            result = segmenter.segment(scan.path, series=request.series or None, **vars(monitor))
            monitor.step("saving", 0, None)
            files = result.save(folder / output(result.model), preview=True)
            for kind in files.keys() & FOLDERS:
                files[kind].mkdir(exist_ok=True)  # It is not there if nothing was found.
                zipped = shutil.make_archive(str(files[kind]), "zip", files[kind])
                shutil.rmtree(files[kind])
                files[kind] = Path(zipped)
            files["slices"] = folder / "slices.json"
            labels = {
                "labels": viewer_labels(result.record.volumes),
                "totals": msgspec.to_builtins(totals(result.record)),
            }
            files["slices"].write_text(json.dumps(packed(result.planes(_LEVELS)) | labels))
            job.summary, job.command = result.summary(), command(result.model)
            return files

        job = new_job("segment", request, command(request.model), {"scan": scan})
        return job, work


def _check_stands_alone(scan: StoredFile) -> None:
    """A NRRD or MetaImage header can name any file as its voxels, and ITK would read that."""
    if names.suffix_of(scan.path) not in names.ITK or not scan.bytes:
        return
    with scan.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if names.suffix_of(scan.path) in (".mha", ".mhd"):
            detached = bool(
                re.search(rb"ElementDataFile(?! *= *(?:LOCAL|Local|local) *\r?\n)", data)
            )
        else:
            end = re.search(rb"\n\r?\n|\Z", data)
            detached = bool(end and re.search(rb"(?i)[\r\n]\s*data ?file *:", data[: end.start()]))
    if detached:
        raise InputError(
            f"{scan.name}: keeps its voxels in another file, and the studio reads only what is "
            "uploaded; save it as one .nrrd or .mha file, or use the segment command"
        )
