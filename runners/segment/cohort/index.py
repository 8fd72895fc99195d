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
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...._common.errors import OutputError
from ....configs.model import is_inner_path
from ..recipes import Recipe
from ..results import records

TABLE, PAGE, _INDEX = "volumes.csv", "index.html", "cohort.json"
_FORMAT = "voxwarp-cohort"
_SAVING_LOCKS = 64


class CohortIndex:
    """Results go by their paths below the folder. Release 0.1.0 wrote only `results`."""

    def __init__(self, folder: Path) -> None:
        self._folder, document = folder, records.read_versioned(folder / _INDEX, _FORMAT)
        if document is None:
            for name in (_INDEX, TABLE, PAGE):
                if os.path.lexists(folder / name):
                    raise OutputError(
                        f"{folder / name}: is in the way, and is not from an earlier run; "
                        "move it, or choose another output folder"
                    )
            document = {"results": {}}
        try:
            # By model, and then by the scan's absolute path.
            self.results = {m: _texts(own) for m, own in document["results"].items()}
            self.names = _texts(document.get("names", {}))  # of each result's scan, in the table
            self.failed = _texts(document.get("failed", {}))  # why each result was last not made
            # Of the user's own models: each one's own name, its place, and a digest of its content.
            self.models = {m: _texts(own) for m, own in document.get("models", {}).items()}
        except (KeyError, AttributeError):
            raise OutputError(
                f"{folder / _INDEX}: is damaged; choose another output folder"
            ) from None
        self.id = str(document.get("id") or os.urandom(8).hex())  # browsers keep ratings under it
        self._taken = {name.casefold() for own in self.results.values() for name in own.values()}
        for model, own in self.results.items():
            for result in own.values():
                ending = rf"_{re.escape(model)}(-\d+)?\.nii\.gz$"
                self.names.setdefault(result, re.sub(ending, r"\1", result))

    def model_name(self, recipe: Recipe) -> str:
        """What a model is called in this folder. No two models share a name.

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
        if former not in self.models and self._was_made_by(former, recipe):
            names.append(former)
        numbered = (recipe.name if n == 1 else f"{recipe.name}_{n}" for n in itertools.count(1))
        name = names[0] if names else next(n for n in numbered if n not in self.models)
        self.models[name] = now
        return name

    def _was_made_by(self, model: str, recipe: Recipe) -> bool:
        for result in filter(is_inner_path, self.results.get(model, {}).values()):
            path = records.ResultPaths(self._folder / result)["record"]
            if made := (records.read_versioned(path, "voxwarp-segment") or {}).get("model"):
                return made.get("weights_sha256") == recipe.identity["weights_sha256"]
        return False

    def result_of(self, model: str, scan: Path) -> str | None:
        result = self.results.get(model, {}).get(str(scan), "")
        return result if is_inner_path(result) else None

    def assign(self, model: str, scan: Path, choices: Iterable[tuple[str, str]]) -> str:
        """Take the first free one of some results, each of which comes with a name for the scan."""
        result, name = next(choice for choice in choices if self._is_free(choice[0]))
        self.results.setdefault(model, {})[str(scan)] = result
        self.names[result] = name
        self._taken.add(result.casefold())
        return result

    def _is_free(self, result: str) -> bool:
        taken = result.casefold() in self._taken
        return not taken and not records.ResultPaths(self._folder / result).existing()

    def save(self) -> None:
        content = {
            key: getattr(self, key) for key in ("id", "results", "names", "failed", "models")
        }
        records.write_bytes(self._folder / _INDEX, records.versioned_json(_FORMAT, content))


def _texts(mapping: dict[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in mapping.items()}


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[CohortIndex]:
    """The folder's index, which no other run has meanwhile."""
    with _lock(folder, f".{_INDEX}.lock"):
        yield CohortIndex(folder)


def saving(folder: Path, result: str) -> contextlib.AbstractContextManager[None]:
    """Two runs of the same scan must not mix their files. Results share a few locks."""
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
