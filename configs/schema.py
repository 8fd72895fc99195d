"""Turns TOML tables into dataclasses, checked against their annotations."""

from __future__ import annotations

import dataclasses
import difflib
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from .._common.errors import ModelError

T = TypeVar("T")

_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


class _Mismatch(Exception):
    """A value of another kind than its annotation asks for."""


@dataclasses.dataclass(frozen=True)
class Must:
    """A rule for a value of the right type, as in `Annotated[int, Must("be even", is_even)]`."""

    wording: str
    holds: Callable[[Any], object]


@dataclasses.dataclass(frozen=True, eq=False)
class ChosenBy:
    """In `Annotated`, this says that a table's entry `key` names its dataclass among `kinds`."""

    key: str
    kinds: Mapping[str, type]


def between(low: float, high: float) -> Must:
    return Must(f"be from {low} to {high}", lambda value: low <= value <= high)


def parse_table(kind: type[T], table: Any, source: str, key: str = "") -> T:
    """Build the dataclass `kind` from `table`, which stands under `key` in the file `source`.

    Fields may be bool, int, float, str, Any, Literal, tuple, dict with str or int keys, another
    dataclass, or a union of those, each perhaps annotated with a `Must`. A `ValueError` from
    `__post_init__` is reported like a wrong type: as a `ModelError` that names the file and key.
    """
    return _checked(kind, table, source, key)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Word the end of a message about an unknown name: the nearest known name, or all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}"


def _checked(kind: Any, value: Any, source: str, key: str) -> Any:
    try:
        return _convert(kind, value, source, key)
    except _Mismatch:
        found = reprlib.repr(value)
        raise ModelError(f"{source}: {key} must be {_describe(kind)}, not {found}") from None


def _convert(kind: Any, value: Any, source: str, key: str) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _annotated(args[0], args[1], value, source, key)
    if kind is Any or (kind in (bool, int, str) and type(value) is kind):
        return value
    if kind is float and type(value) in (int, float) and abs(value) < 1e308:
        return float(value)
    if origin is Literal and any(value == a and type(value) is type(a) for a in args):
        return value
    if origin in (typing.Union, types.UnionType):
        for option in args:
            try:
                return _convert(option, value, source, key)
            except _Mismatch:
                continue
    if origin is tuple and isinstance(value, list):
        kinds = args[:1] * len(value) if args[-1] is ... else args
        if len(kinds) == len(value):
            pairs = enumerate(zip(kinds, value, strict=True))
            return tuple(_convert(k, v, source, f"{key}[{i}]") for i, (k, v) in pairs)
    if origin is dict and isinstance(value, dict):
        table = {
            _key(args[0], name, source, key): _checked(args[1], item, source, f"{key}.{name}")
            for name, item in value.items()
        }
        if len(table) < len(value):
            raise ModelError(f"{source}: {key} has the same number twice")
        return table
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _dataclass(kind, value, source, key)
    raise _Mismatch


def _annotated(kind: Any, rule: Must | ChosenBy, value: Any, source: str, key: str) -> Any:
    if isinstance(rule, Must):
        if not rule.holds(converted := _convert(kind, value, source, key)):
            raise ModelError(f"{source}: {key} must {rule.wording}, not {reprlib.repr(value)}")
        return converted
    if not isinstance(value, dict):
        raise _Mismatch
    name = (table := dict(value)).pop(rule.key, None)
    if not isinstance(name, str) or name not in rule.kinds:
        problem = f"has no {rule.key}" if name is None else f"has the unknown {rule.key} {name!r}"
        raise ModelError(f"{source}: {key} {problem}; {suggestion(str(name), rule.kinds)}")
    return _dataclass(rule.kinds[name], table, source, key)


def _key(kind: type, name: str, source: str, key: str) -> Any:
    try:
        return _checked(kind, kind(name), source, key)
    except ValueError:
        raise ModelError(f"{source}: the key {name!r} in {key} must be {_describe(kind)}") from None


def _dataclass(kind: Any, table: dict[str, Any], source: str, key: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}
    hints = typing.get_type_hints(kind, include_extras=True)
    prefix = f"{key}." if key else ""
    for name in table:
        if name not in fields:
            raise ModelError(f"{source}: unknown key {prefix + name!r}; {suggestion(name, fields)}")
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory:  # both are MISSING
            raise ModelError(f"{source}: {prefix}{name} is missing ({_describe(hints[name])})")
    values = {name: _checked(hints[name], v, source, prefix + name) for name, v in table.items()}
    try:
        return kind(**values)
    except ValueError as error:
        raise ModelError(f"{source}: {key + ': ' if key else ''}{error}") from None


def _describe(kind: Any) -> str:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _describe(args[0])
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if origin in (typing.Union, types.UnionType):
        options = [_describe(a) for a in args if a is not types.NoneType]
        return ("; or " if any("," in option for option in options) else " or ").join(options)
    if origin is tuple:
        count = "" if args[-1] is ... else f" of {len(args)}"
        return f"a list{count}, each {_describe(args[0])}"
    return _NOUNS.get(kind, "a table")
