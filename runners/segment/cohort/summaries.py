"""Makes a row of every result in a folder, whichever run and model made it.

Every job ends by writing the tables of the whole folder. With the cache of rows that lies beside
them, it reads and formats only the results that have changed since the last job did.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from ...._common.cache import code_digest
from ...._common.errors import UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..results.documents import shareable, short_hash, write_if_changed
from ..results.loading import load_again
from ..results.paths import ENDINGS, ResultPaths
from ..results.record import RECORD, Record
from ..results.updating import update_result
from .folder import CohortFolder
from .index import AUTO, ScanEntry, saving
from .review import slices
from .rows import ScanRow
from .table import measure_lines

_CACHE = ".summaries"
_FINE_VOXEL_MM3 = 0.01  # With smaller voxels, as in a mouse, millilitres get six decimals.
_compress = functools.lru_cache(64)(zlib.compress)
_log = logging.getLogger("voxwarp")


def summarise(record: Record) -> ScanRow:
    volumes, hashes = record.volumes, sorted(record.model.weights_sha256.values())
    form = ".6f" if np.prod(record.input.spacing_mm) < _FINE_VOXEL_MM3 else ".3f"
    digest = hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
    bare = replace(record, volumes=[], mask_files=[], written_sha256={}, edited_sha256={})
    text = json.dumps(msgspec.to_builtins(bare), ensure_ascii=False).encode(errors="replace")
    return ScanRow(
        about=msgspec.convert(json.loads(text), Record),
        stamp=record.stamp,
        weights=f"sha256:{digest[:12]}",
        edited=bool(record.edited_sha256),
        legend=_compress(json.dumps([(s.label, s.name, s.colour) for s in volumes]).encode()),
        ml=np.array([item.ml for item in volumes], np.float64).tobytes(),
        cut=[at for at, item in enumerate(volumes) if item.cut_off],
        cells=",".join(format(item.ml, form) for item in volumes).encode(),
        measures=measure_lines(record, form),
    )


def read_results(folder: CohortFolder, monitor: Monitor, *, thorough: bool) -> list[ScanRow]:
    """Return a row for each result, after measuring again those that someone has edited.

    A result whose labels, record and slices are untouched comes from the cache. Only if `thorough`
    is set are all masks looked at, and old pictures drawn again.
    """
    owners = {path: (e, model) for e in folder.index.scans for model, path in e.results.items()}
    code = [code_digest(Path(__file__).parents[1] / name) for name in ("cohort", "results")]
    cached, summaries, rows = {} if thorough else _read_cache(folder.path, code), {}, []
    stems = list(_record_stems(folder.path))
    for done, stem in enumerate(stems):
        row = cached.get(key := short_hash(stem))
        labels = _labels(stem, row.about) if row else stem + ".nii.gz"
        if is_new := row is None or row.state != _state(folder.path, stem, labels):
            monitor.step("reading results", done, len(stems))
            try:
                labels, row = _read(folder, stem, owners, thorough)
            except VoxwarpError as failure:
                row = ScanRow(error=shareable(str(failure), folder.path))
                _log.warning("%s", failure)
        if row is None:
            continue
        entry, model = owners.get(labels, (None, AUTO))
        if not row.failed:
            summaries[key], model = row, row.about.model.name if model == AUTO else model
        name = entry.name if entry else stem
        rows.append(replace(row, name=name, labels=labels, model=model, entry=entry, is_new=is_new))
    if any(row.is_new for row in rows) or len(summaries) != len(cached):
        write_if_changed(folder.path / _CACHE, msgspec.msgpack.encode((code, summaries)))
    return rows


def _read_cache(folder: Path, code: list[str]) -> dict[str, ScanRow]:
    """Return the rows that this `code` cached in a folder. A damaged cache is empty."""
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        data = (folder / _CACHE).read_bytes()
        made_by, rows = msgspec.msgpack.decode(data, type=tuple[list[str], dict[str, ScanRow]])
        return rows if made_by == code else {}
    return {}


def _record_stems(folder: Path) -> Iterator[str]:
    """Yield the path below `folder` of each file that is named like a record, less that ending."""
    ending, start = ENDINGS["record"], len(str(folder).rstrip(os.sep)) + 1
    for parent, folders, files in os.walk(folder):
        stems = {file.removesuffix(ending) for file in files if file.endswith(ending)}
        masks = {stem + ENDINGS["masks"] for stem in stems}
        folders[:] = [name for name in folders if not name.startswith(".") and name not in masks]
        for stem in (stem for stem in stems if not stem.startswith(".")):
            yield f"{parent}/{stem}"[start:].replace(os.sep, "/")


def _labels(stem: str, record: Record) -> str:
    return stem + record.files.get("labels", "")[len(stem.rpartition("/")[2]) :]


def _state(folder: Path, stem: str, labels: str) -> str:
    """Return the sizes and times of a result's files. Paths would take longer than the look."""
    states = []
    for path in (stem + ENDINGS["record"], labels, slices.slices_name(labels)):
        with contextlib.suppress(OSError):
            status = os.stat(f"{folder}/{path}")  # noqa: PTH116
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return str(states)


def _read(
    folder: CohortFolder, stem: str, owners: dict[str, tuple[ScanEntry, str]], thorough: bool
) -> tuple[str, ScanRow | None]:
    """Return a result's path, and its row if it is whole."""
    with saving(folder.path, stem + ".nii.gz"):  # as every result of a cohort ends
        if not (record := RECORD.read(folder.path / (stem + ENDINGS["record"]))):
            return stem, None
        try:
            paths = ResultPaths(folder.path / (labels := _labels(stem, record)))
        except UsageError:
            return stem, None
        is_whole = record.file_bytes or record.edited_sha256
        is_own = paths.labels.name == record.files.get("labels")
        if not (is_whole and is_own and os.path.isfile(paths.labels)):  # noqa: PTH113
            return stem, None
        state, edited = _state(folder.path, stem, labels), paths.edited(record)
        changed = edited != record.edited_sha256 or not record.file_bytes
        has_slices = slices.are_current(folder.path, labels, record)
        if changed or (thorough and not (record.face_hidden and has_slices)):
            files = folder.files(owners[labels][0], record) if labels in owners else []
            source = load_again(record.input, files)
            source = source if source and source.record.sha256 == record.input.sha256 else None
            if changed or source:
                record, result = update_result(paths, record, edited, source, ["preview"])
                slices.write_slices(folder.path, labels, record, result)
                has_slices = result is not None
    return labels, replace(summarise(record), state=state, has_slices=has_slices)
