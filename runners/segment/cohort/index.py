"""`cohort.json`: which results belong to which scan, and which scans failed or are gone.

Every run into a folder shares it, in turn. Names so last from run to run, and runs at the same
time never take the same one. It holds no absolute path, since people share the folder.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from msgspec import Struct, field

from ...._common.errors import writing
from ....configs.model import is_inner_path
from ..files.names import suffix_of
from ..results.documents import JsonFormat, shareable, short_hash
from ..runner import AUTO_MODELS

INDEX, TABLE, MEASURES, PAGE = "cohort.json", "volumes.csv", "measures.csv", "index.html"
AUTO = "auto"
_SAVING_LOCKS = 64


class ScanEntry(Struct, omit_defaults=True, eq=False):
    """A scan that the folder knows. A result is known by its labels' path below the folder."""

    root: str  # the `short_hash` of its study's root, where it was last seen
    path: str  # below that root
    name: str  # in the tables
    bids: bool = False
    results: dict[str, str] = {}  # by the model's name in this folder; one need not exist yet
    failed: dict[str, str] = {}  # why a model's result was last not made
    removed: bool = False  # from its study

    def __post_init__(self) -> None:
        if not all(map(is_inner_path, self.results.values())):
            raise ValueError("a result lies outside the folder")

    @property
    def stem(self) -> str:
        """Its name, without the suffix that it has where only that tells it from another scan."""
        return self.name[: len(self.name) - len(suffix_of(PurePosixPath(self.name)))]

    def failed_path(self, model: str) -> str:
        """Return the result that a model's failure stands in for."""
        keys = (AUTO, *AUTO_MODELS) if model == AUTO else (model,)
        return next((self.results[key] for key in keys if key in self.results), "")


class CohortIndex(Struct):
    id: str = field(default_factory=lambda: os.urandom(8).hex())  # browsers keep ratings under it
    scans: list[ScanEntry] = []
    links: dict[str, str] = {}  # the relative path to each root that lies around or beside
    # The user's own models, each with its own name, its place, and a digest of its content.
    models: dict[str, dict[str, str]] = {}
    participants: dict[str, dict[str, str]] = {}  # the rows of a BIDS study's participants.tsv
    former_paths: dict[str, str] = {}  # of results that were renamed; ratings go by these
    # Set until a folder of version 1 is upgraded: the absolute path that each root had.
    old_roots: dict[str, str] | None = None


def _migrate(document: dict[str, Any]) -> dict[str, Any]:
    """Version 1 listed results by model and absolute path. upgrade.py then mends the files."""
    scans: dict[str, dict[str, Any]] = {}
    roots, models = {}, document.get("models", {})
    for key, own in document["results"].items():
        model = key.removeprefix("bids:")
        ending = rf"_{re.escape(model)}(-\d+)?\.nii\.gz$"  # Release 0.1.0 did not name the scans.
        model = AUTO if key == "seg" and key not in models else model
        for source, result in filter(lambda pair: is_inner_path(pair[1]), own.items()):
            name = document.get("names", {}).get(result) or re.sub(ending, r"\1", result)
            path = PurePosixPath(source) if source.startswith("/") else PureWindowsPath(source)
            root = path.parents[min(name.count("/"), len(path.parents) - 1)]
            roots[short_hash(root)] = str(root)
            place = {"root": short_hash(root), "path": path.relative_to(root).as_posix()}
            entry = scans.setdefault(source, {**place, "name": name, "results": {}, "failed": {}})
            if key.startswith("bids:"):
                entry |= {**place, "name": name, "bids": True}
            # A scan may have two results of one model, with and without BIDS names.
            entry["results"][model + "/" * (model in entry["results"])] = result
            if error := document.get("failed", {}).get(result):
                entry["failed"][model] = shareable(error, Path(root))
    for own in models.values():
        own["place"] = short_hash(own.pop("path", ""))
    return {**document, "scans": list(scans.values()), "old_roots": roots}


COHORT = JsonFormat("voxwarp-cohort", 2, CohortIndex, _migrate, indent=None)


def saving(folder: Path, result: str) -> contextlib.AbstractContextManager[None]:
    """Lock a result, so that two runs of one scan don't mix their files."""
    return lock(folder, f".locks/{zlib.crc32(os.fsencode(result)) % _SAVING_LOCKS}")


@contextlib.contextmanager
def lock(folder: Path, name: str) -> Iterator[None]:
    import filelock

    with writing(folder):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / name):
            yield
