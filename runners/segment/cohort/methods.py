"""Writes methods.md: how a folder's results were made, as a start for a paper's methods."""

from __future__ import annotations

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..options import SegmentOptions
from ..results.documents import short_hash, utf8, write_if_changed
from .rows import ScanRow

METHODS = "methods.md"
_log = logging.getLogger("voxwarp")


def write_methods(folder: Path, rows: Sequence[ScanRow], removed: int) -> None:
    """The last line holds a hash of the text, so that a file which someone has changed is kept."""
    path = folder / METHODS
    if path.exists():
        old = path.read_bytes().replace(b"\r\n", b"\n")
        if old != _sealed(old.rpartition(b"\n<!--")[0]):
            _log.warning("%s: is not as voxwarp wrote it, so it is kept, and may be outdated", path)
            return
    write_if_changed(path, _sealed(utf8("\n".join(_lines(rows, removed)))))


def _sealed(text: bytes) -> bytes:
    seal = f"\n<!-- voxwarp rewrites this file until someone changes it: {short_hash(text)} -->\n"
    return text + seal.encode()


def _lines(rows: Sequence[ScanRow], removed: int) -> Iterator[str]:
    batches = defaultdict(list)
    for row, about in ((row, row.about) for row in rows if not row.failed):
        made_by = row.model, row.weights, about.voxwarp, about.device, about.precision
        batches[made_by, json.dumps(about.settings)].append(row)
    made = [(batch[0].model, batch[0].about) for batch in batches.values()]
    paragraph = " ".join([*map(_labelling, batches.values()), *_counts(rows, removed)])
    yield from ("# Methods", "", paragraph, "", "## Weights", "")
    files = {(m, *file): None for m, about in made for file in about.model.weights_sha256.items()}
    yield from (f"- {_code(m)}, {_code(name)}: SHA-256 {_code(sha)}" for m, name, sha in files)
    yield from ("", "## What to cite", "")
    for version in dict.fromkeys(about.voxwarp for _, about in made):
        yield f"- The voxwarp authors. voxwarp, version {_code(version)}. See its CITATION.cff."
    for model, page in {model: about.model.homepage for model, about in made}.items():
        if page:
            yield f"- The authors of the model {_code(model)}, as {_code(page)} asks."
    yield ""


def _labelling(batch: Sequence[ScanRow]) -> str:
    about, contrasts = batch[0].about, Counter(row.contrast for row in batch)
    kinds = ", ".join(f"{count} {_code(name)}" for name, count in contrasts.most_common())
    defaults = SegmentOptions().settings() | {"networks": about.settings.get("networks")}
    changed = {k: v for k, v in about.settings.items() if v != defaults.get(k)}
    chosen = ", ".join(_code(f"{key} = {json.dumps(value)}") for key, value in changed.items())
    where = f"{'the CPU' if about.device == 'cpu' else 'a GPU'} in {_code(str(about.precision))}"
    return (
        f"{_scans(len(batch))} segmented with voxwarp {_code(about.voxwarp)} "
        f"and the model {_code(batch[0].model)} (weights {_code(batch[0].weights)}), on {where}, "
        f"with {f'the settings {chosen}' if chosen else 'default settings'} "
        f"(contrast: {kinds})."
    )


def _counts(rows: Sequence[ScanRow], removed: int) -> Iterator[str]:
    statuses = Counter(row.status for row in rows)
    verdicts = Counter(row.verdict for row in rows if not row.failed)
    yield "A structure's volume is its number of voxels times the volume of a voxel."
    yield f"{_scans(statuses['failed'])} excluded for a failure of reading or segmentation."
    if removed:
        yield f"{_scans(removed)} removed from the study after being segmented, and left out."
    yield f"{_scans(statuses['check'])} flagged automatically for a warning or an unusual volume."
    measured = ", and measured after the correction" if statuses["edited"] else ""
    yield f"{_scans(statuses['edited'])} corrected by hand{measured}."
    if rated := verdicts.total() - verdicts[""]:
        yield (
            f"{_scans(rated)} rated by eye: {verdicts['pass']} pass, {verdicts['unsure']} unsure "
            f"and {verdicts['fail']} fail. The tables keep every rated scan, with its rating."
        )
    else:
        yield "No scan has been rated by eye."


def _scans(count: int) -> str:
    return "No scan was" if not count else "1 scan was" if count == 1 else f"{count} scans were"


def _code(text: str) -> str:
    """Quote text, so that Markdown takes none of it for a link or a tag."""
    return "`" + (" ".join(text.replace("`", "'").split()) or " ") + "`"
