"""Keeps finished jobs on disk, each in a private folder with its outputs, inputs and record."""

from __future__ import annotations

import contextlib
import logging
import shutil
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, field_validator

from ...configs.model import is_inner_path
from .files import FileStore, StoredFile, plain_name
from .schemas import JobInfo

_RECORD = "studio.json"


class _KeptJob(BaseModel):
    """This is the content of a result's `studio.json`."""

    version: Literal[1]
    job: JobInfo
    paths: dict[str, str]
    """Each input and output, by its id, lies at this path below the result's folder."""

    @field_validator("paths")
    @classmethod
    def _stay_inside(cls, paths: dict[str, str]) -> dict[str, str]:
        if not all(map(is_inner_path, paths.values())):
            raise ValueError("a path leaves the result's folder")
        return paths


class ResultFolder:
    """Several studios may share the folder. They touch nothing in it but their own results."""

    def __init__(self, path: Path, files: FileStore) -> None:
        self.path, self._files = path, files
        self._places: dict[str, Path] = {}  # by the job's id
        self._seen: dict[Path, JobInfo | None] = {}  # None stands for a record that can't be read.

    def jobs(self) -> list[JobInfo]:
        """Return the results that are there now, whichever studio made them."""
        self._seen = {p: self._seen[p] if p in self._seen else self._read(p) for p in self._found()}
        return list(filter(None, self._seen.values()))

    def keep(self, job: JobInfo, work: Path, outputs: dict[str, Path]) -> JobInfo:
        """Add a job's inputs and record to the folder `work` of its outputs, and move that here."""
        files = {kind: StoredFile.at(path) for kind, path in outputs.items()}
        job = job.model_copy(update={"state": "done", "progress": None, "files": files})
        paths = {file.id: file.path.relative_to(work).as_posix() for file in files.values()}
        for role, file in job.inputs.items():
            paths[file.id] = f"inputs/{role}/{plain_name(file.name)}"
            original, copy = self._files[file.id].path, work / paths[file.id]
            copy.parent.mkdir(parents=True)
            try:
                copy.hardlink_to(original)  # Results of one upload then share its space.
            except OSError:
                shutil.copyfile(original, copy)
        kept = _KeptJob(version=1, job=job, paths=paths)
        (work / _RECORD).write_text(kept.model_dump_json(indent=2), "utf-8")
        time = job.created.astimezone().strftime("%Y-%m-%d_%H%M%S")
        self._read(work.rename(self.path / f"{time}_{job.kind}_{job.id[:6]}"))
        return job

    def remove(self, id: str) -> None:
        if place := self._places.pop(id, None):
            shutil.rmtree(place, ignore_errors=True)

    def size(self) -> int:
        """Count the bytes of all results. A file that several of them share counts once."""
        sizes: dict[int, int] = {}
        for place in self._found():
            with contextlib.suppress(OSError):  # It has been deleted meanwhile.
                statuses = (path.stat() for path in place.rglob("*") if path.is_file())
                sizes |= {status.st_ino: status.st_size for status in statuses}
        return sum(sizes.values())

    def _found(self) -> list[Path]:
        return [record.parent for record in self.path.glob(f"[!.]*/{_RECORD}")]

    def _read(self, place: Path) -> JobInfo | None:
        try:
            kept = _KeptJob.model_validate_json((place / _RECORD).read_bytes())
            for info in (*kept.job.inputs.values(), *kept.job.files.values()):
                self._files.add(StoredFile(**dict(info), path=place / kept.paths[info.id]))
        except (OSError, ValueError, KeyError):
            cause = "is damaged or from a later voxwarp, so the studio does not show that result"
            logging.getLogger("voxwarp").warning("%s: %s", place / _RECORD, cause)
            return None
        self._places[kept.job.id] = place
        return kept.job
