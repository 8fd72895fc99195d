"""Reads a bundle's configs as data. References are followed, and no expression is ever run.

An entry's id is its path, as MONAI writes it: "preprocessing#transforms#3#pixdim". Only the
entries that are asked for are looked at, so an expression elsewhere does no harm.
"""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ...._common.errors import ModelError, UsageError
from ...._common.files import read_table
from ....configs.schema import suggestion

_MAX_BYTES = 1 << 22
_MAX_LOOKUPS = 100_000  # References can multiply each other.
_ID = r"[\w#:]+"
# "@a", "%a" and "$@a" name another entry, and so does "$@a.to(@device)".
_REFERENCE = re.compile(rf"\$?[@%]({_ID})(?:\.to\([^()]*\))?")
# "$@bundle_root + '/models/model.pt'" only joins entries and quoted text.
_TERM = rf"""@{_ID}|'[^'\\]*'|"[^"\\]*\""""
_JOINED = re.compile(rf"\$\s*(?:{_TERM})(?:\s*\+\s*(?:{_TERM}))*\s*")
_CONSTANTS = {"$None": None, "$True": True, "$False": False}
_COMMON_KEY = re.compile(r"\$(?:monai\.utils\.)?(?:enums\.)?CommonKeys\.(\w+)")


class NeedsValue(ModelError):
    """An entry that bears on the labels is an expression."""


class Bundle:
    """A bundle's inference config and metadata, with the user's `settings` in place."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        if not folder.is_dir():
            problem = "is not a folder; unpack it first" if folder.exists() else "does not exist"
            raise ModelError(f"{folder}: {problem}")
        found = [folder / f"configs/inference.{kind}" for kind in ("json", "yaml", "yml")]
        if not (found := [path for path in found if path.is_file()]):
            raise ModelError(f"{folder}: has no configs/inference.json or .yaml, as a bundle does")
        self.folder, self.path, self._lookups = folder, found[0], 0
        self._root = _read(self.path) | {"bundle_root": str(folder.absolute())}
        about = folder / "configs/metadata.json"
        self.metadata = _read(about) if about.is_file() else {}
        for key, value in settings.items():
            self._set(key.replace("::", "#"), value)

    def _set(self, key: str, value: Any) -> None:
        parent, _, name = key.rpartition("#")
        if not key or not (self.has(key) or self.has(f"{parent}#_target_")):
            hint = suggestion(key, map(str, self._root))
            raise UsageError(f"--set {key}: {self.path} has no such entry; {hint}")
        holder = self._follow(parent)[1]
        holder[int(name) if isinstance(holder, list) else name] = value

    def refuse(self, problem: str) -> NoReturn:
        raise ModelError(f"{self.path}: {problem}")

    def has(self, key: str) -> bool:
        parent, _, name = key.rpartition("#")
        if not key or not self.has(parent):
            return not key
        holder = self._follow(parent)[1]
        if isinstance(holder, list):
            return name.isdecimal() and int(name) < len(holder)
        return isinstance(holder, dict) and name in holder

    def _follow(self, key: str) -> tuple[str, Any]:
        """Return the id at which an entry's references end, and what is written there."""
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            self.refuse("its references are too many, or go round in a circle")
        if not key:
            return key, self._root
        parent, _, name = key.rpartition("#")
        parent, holder = self._follow(parent)
        try:
            raw = holder[int(name) if isinstance(holder, list) else name]
        except (KeyError, IndexError, TypeError, ValueError):
            self.refuse(f"has no entry {key!r}")
        key = f"{parent}#{name}" if parent else name
        if isinstance(raw, str) and (match := _REFERENCE.fullmatch(raw.strip())):
            return self._follow(_absolute(match[1], key))
        return key, raw

    def text(self, key: str) -> str:
        """Return an entry as it is written, which may be an expression."""
        return str(self._follow(key)[1])

    def value(self, key: str) -> Any:
        """Return an entry as plain data, with all references inside it followed."""
        key, raw = self._follow(key)
        if isinstance(raw, list):
            return [self.value(f"{key}#{index}") for index in range(len(raw))]
        if isinstance(raw, dict):
            if "_target_" in raw:
                self.refuse(f"{key} is a {raw['_target_']}, where voxwarp takes only plain values")
            return {name: self.value(f"{key}#{name}") for name in raw}
        if not isinstance(raw, str) or not raw.startswith(("$", "%")):
            return raw
        if raw in _CONSTANTS:
            return _CONSTANTS[raw]
        if match := _COMMON_KEY.fullmatch(raw):
            return match[1].lower()
        if _JOINED.fullmatch(raw):
            terms = re.findall(_TERM, raw)
            parts = [self.value(_absolute(t[1:], key)) if t[0] == "@" else t[1:-1] for t in terms]
            if all(isinstance(part, str) for part in parts):
                return "".join(parts)
        raise self._expression(key, raw)

    def _expression(self, key: str, raw: Any) -> NeedsValue:
        return NeedsValue(f"{key} is the expression {raw!r}: give its value with --set {key}=VALUE")

    def components(self, key: str) -> list[Component]:
        """List the objects that an entry describes: itself, a list's, or a `Compose`'s."""
        key, raw = self._follow(key)
        if raw is None:
            return []
        if isinstance(raw, list):
            return [item for index in range(len(raw)) for item in self.components(f"{key}#{index}")]
        if isinstance(raw, str) and _JOINED.fullmatch(raw) and not {"'", '"'} & set(raw):
            lists = (_absolute(term[1:], key) for term in re.findall(_TERM, raw))
            return [item for other in lists for item in self.components(other)]
        if not isinstance(raw, dict) or not isinstance(raw.get("_target_"), str):
            raise self._expression(key, raw)
        arguments = tuple(name for name in map(str, raw) if not name.startswith("_"))
        found = Component(self, key, raw["_target_"], arguments)
        if "_disabled_" in raw and str(found.get("_disabled_")).lower() == "true":
            return []
        if found.name != "Compose":
            return [found]
        if found.get("lazy"):
            found.refuse("with lazy resampling")
        return self.components(f"{key}#transforms")

    def part(self, in_evaluator: str, usual: str) -> list[Component]:
        """Return a part of the workflow: what the evaluator is given, or else the entry `usual`."""
        found = [key for key in (f"evaluator#{in_evaluator}", usual) if self.has(key)]
        return self.components(found[0]) if found else []

    def ids_of(self, target: str) -> list[str]:
        """List the ids of all objects of a class, wherever they are written."""
        found, waiting = [], [("", self._root)]
        for key, raw in waiting:
            if len(waiting) > _MAX_LOOKUPS:
                self.refuse("has too many entries")
            if isinstance(raw, dict) and str(raw.get("_target_")).rpartition(".")[2] == target:
                found.append(key)
            if isinstance(raw, dict | list):
                items = raw.items() if isinstance(raw, dict) else enumerate(raw)
                waiting += [(f"{key}#{name}".lstrip("#"), item) for name, item in items]
        return found


@dataclass(frozen=True)
class Component:
    """An object that a config describes by its class, the `target`, and its arguments."""

    bundle: Bundle
    key: str
    target: str
    arguments: tuple[str, ...]  # their names

    @property
    def name(self) -> str:
        """The bare name of a class of MONAI's, and the full path of any other."""
        name = self.target.rpartition(".")[2] if self.target.startswith("monai.") else self.target
        return re.sub("(?<=[a-z])(D|Dict)$", "d", name)

    @property
    def keys(self) -> list[str]:
        """The keys of the data that a transform acts on."""
        if "keys" not in self.arguments:
            self.refuse()
        return keys if isinstance(keys := self.get("keys"), list) else [keys]

    def get(self, argument: str, default: Any = None) -> Any:
        key = f"{self.key}#{argument}"
        return self.bundle.value(key) if self.bundle.has(key) else default

    def refuse(self, detail: str = "") -> NoReturn:
        what = f"{self.target} {detail}".strip()
        self.bundle.refuse(f"voxwarp has no equal of {what} ({self.key})")


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Read "KEY=VALUE" texts. A value is JSON, a Python literal, or else plain text."""
    settings = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as pixdim=[1.5,1.5,2], not {pair!r}")
        settings[key] = text
        for parse in (ast.literal_eval, json.loads):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
                settings[key] = json.loads(json.dumps(parse(text)))  # Tuples become lists.
    return settings


def _absolute(reference: str, origin: str) -> str:
    """Resolve an id that starts with "#": each one goes up a level from `origin`."""
    reference = reference.replace("::", "#")
    levels = len(reference) - len(name := reference.lstrip("#"))
    return "#".join([*origin.split("#")[:-levels], name]) if levels else name


def _read(path: Path) -> dict[str, Any]:
    import yaml

    if path.stat().st_size > _MAX_BYTES:
        raise ModelError(f"{path}: is too large for a bundle's config")
    return read_table(path, json.loads if path.suffix == ".json" else yaml.safe_load)
