"""Rewords errors for Python's callers, who pass arguments where the command has flags."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import TypeVar

from ..._common.errors import VoxwarpError
from .engines.registry import ENGINES
from .options import FORMATS, Controls, Options

Failure = TypeVar("Failure", bound=VoxwarpError)

_ARGUMENTS = {
    *("engine", "device", "precision", "weights", "animal", "save_motion", "absolute"),
    *Options.__dataclass_fields__,
    *Controls.__dataclass_fields__,
}
_WORDS = "|".join([*ENGINES, *FORMATS, "all", "auto", r"cuda(?::\d+)?"])
_FLAG = re.compile(
    r"(?<![^\s(])--(?P<no>no-)?(?P<name>[a-z-]+)"
    rf"(?: (?:(?P<word>{_WORDS})|(?P<number>\d+(?:\.\d+)?|SECONDS)"
    r"|(?P<box>LEFT,TOP,RIGHT,BOTTOM)))?"
    r"(?![^\s;,)])"
)


@contextlib.contextmanager
def naming_arguments() -> Iterator[None]:
    """Reword the errors of a block or, as a decorator, of a function."""
    try:
        yield
    except VoxwarpError as error:
        reworded(error)
        raise


def reworded(error: Failure) -> Failure:
    """Turn `--no-crop` into `crop=False` and so on. The command still shows the flags."""
    error.with_flags = error.with_flags or str(error)
    error.args = (_FLAG.sub(_as_argument, error.with_flags),)
    return error


def _as_argument(flag: re.Match[str]) -> str:
    if (name := flag["name"].replace("-", "_")) not in _ARGUMENTS:
        return flag[0]
    if name == "absolute" or flag["no"]:
        return f"{'relative' if name == 'absolute' else name}=False"
    value = flag["number"] or (flag["word"] and repr(flag["word"]))
    value = f"({flag['box'].replace(',', ', ')})" if flag["box"] else value
    return f"{name}={value}" if value else name
