"""`cohort.json`: which result belongs to which scan, and which scans failed.

Every run into a folder shares it, in turn. Names so last from run to run, and runs at the same
time never take the same one.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from ...._common.errors import OutputError
from ....configs.model import is_inner_path
from ..recipes import Recipe
from ..results.documents import JsonFormat, write_bytes
from ..results.paths import ResultPaths

TABLE, PAGE, _INDEX = "volumes.csv", "index.html", "cohort.json"
_SAVING_LOCKS = 64


class CohortIndex(Struct):
    """A result is known by its labels' path below the folder."""

    id: str = field(default_factory=lambda: os.urandom(8).hex())  # browsers keep ratings under it
    results: dict[str, dict[str, str]] = {}  # by model, and then by the scan's absolute path
    names: dict[str, str] = {}  # of each result's scan, in the table
    failed: dict[str, str] = {}  # why each result was last not made
    # The user's own models, each with its own name, its path, and a digest of its content.
    models: dict[str, dict[str, str]] = {}

    def model_name(self, recipe: Recipe, folder: Path) -> str:
        """Return what a model is called in this folder, where no two models share a name.

        A model is the same one if it was changed where it lies, or was moved and not changed.
        """
        if recipe.config.built_in:
            return recipe.name
        weights = sorted(recipe.identity["weights_sha256"].values())
        digest = hashlib.sha256(repr([weights, recipe.config.tables]).encode()).hexdigest()
        source = recipe.networks[0].source if recipe.networks else recipe.config.path
        now = {"name": recipe.name, "path": os.path.realpath(source), "digest": digest}
        alike = {name: own for name, own in self.models.items() if own.get("name") == recipe.name}
        names = [n for key in ("path", "digest") for n in alike if alike[n].get(key) == now[key]]
        former = Path(recipe.name).stem  # release 0.1.0 cut a folder's name at its last dot
        if former not in self.models and self._weights_of(former, folder) == weights:
            names.append(former)
        numbered = (recipe.name if n == 1 else f"{recipe.name}_{n}" for n in itertools.count(1))
        name = names[0] if names else next(n for n in numbered if n not in self.models)
        self.models[name] = now
        return name

    def _weights_of(self, model: str, folder: Path) -> list[str]:
        for result in self.results.get(model, {}).values():
            if record := ResultPaths(folder / result).record():
                return sorted(record.model.weights_sha256.values())
        return []


def _migrate(document: dict[str, Any]) -> dict[str, Any]:
    """Name the scans, which release 0.1.0 did not, and drop any path that leaves the folder."""
    names = document.setdefault("names", {})
    for model, own in document["results"].items():
        for scan, result in list(own.items()):
            ending = rf"_{re.escape(model)}(-\d+)?\.nii\.gz$"
            names.setdefault(result, re.sub(ending, r"\1", result))
            if not is_inner_path(result):
                del own[scan]
    return document


_FORMAT = JsonFormat("voxwarp-cohort", 1, CohortIndex, _migrate)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[CohortIndex]:
    """Yield the folder's index, which no other run has meanwhile, and then save it."""
    with _lock(folder, f".{_INDEX}.lock"):
        if (known := _FORMAT.read(folder / _INDEX)) is None:
            for path in filter(os.path.lexists, (folder / n for n in (_INDEX, TABLE, PAGE))):
                raise OutputError(
                    f"{path}: is in the way, and is not from an earlier run; "
                    "move it, or choose another output folder"
                )
            known = CohortIndex()
        yield known
        write_bytes(folder / _INDEX, _FORMAT.encode(known))


def saving(folder: Path, result: str) -> contextlib.AbstractContextManager[None]:
    """Lock a result, so that two runs of one scan don't mix their files."""
    return _lock(folder, f".locks/{zlib.crc32(os.fsencode(result)) % _SAVING_LOCKS}")


@contextlib.contextmanager
def _lock(folder: Path, name: str) -> Iterator[None]:
    import filelock

    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / name):
            yield
    except OSError as error:
        raise OutputError(f"{folder}: can't be written: {error.strerror or error}") from error
