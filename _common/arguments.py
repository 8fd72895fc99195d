"""Rewords errors and log records for Python's callers, who pass arguments and not flags.

Messages are written with the commands' flags. The commands and the studio show that wording.
"""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator

from .errors import VoxwarpError

_FLAG = re.compile(
    r"(?<![^\s(])(?P<flag>--[a-z-]+)(?: (?P<next>LEFT,TOP,RIGHT,BOTTOM|[^\s;,()-][^\s;,()]*))?"
    r"(?![^\s;:,)])"
)
_NUMBER = re.compile(r"\d+(\.\d+)?|SECONDS")
_DEVICE = re.compile(r"cuda(:\d+)?")
_arguments: dict[str, str] = {}
_words = {"auto"}


def declare_arguments(names: Iterable[str], words: Iterable[str], switches: dict[str, str]) -> None:
    """Declare a runner's arguments, and the words that its messages give as their values.

    `switches` has the Python for each flag that is more than a name, such as "bids=True".
    """
    for name in names:
        flag = name.replace("_", "-")
        _arguments.update({f"--{flag}": name, f"--no-{flag}": f"{name}=False"})
    _arguments.update(switches)
    _words.update(words)
    logging.getLogger("voxwarp").addFilter(_reword_record)  # A logger holds each filter once.


@contextlib.contextmanager
def naming_arguments() -> Iterator[None]:
    """Reword the errors of a block or, as a decorator, of a function."""
    try:
        yield
    except VoxwarpError as error:
        reworded(error)
        raise


def reworded(error: VoxwarpError) -> VoxwarpError:
    """Turn `--no-crop` into `crop=False` and so on. The command still shows the flags."""
    error.with_flags = error.with_flags or str(error)
    error.args = (_FLAG.sub(_as_argument, error.with_flags),)
    return error


def message_with_flags(record: logging.LogRecord) -> str:
    """Return a log record's message as it was written."""
    return getattr(record, "with_flags", None) or record.getMessage()


def _reword_record(record: logging.LogRecord) -> bool:
    if _FLAG.search(message := record.getMessage()):
        vars(record).update(with_flags=message, msg=_FLAG.sub(_as_argument, message), args=())
    return True


def _as_argument(found: re.Match[str]) -> str:
    flag, word = found["flag"], found["next"] or ""
    if not (name := _arguments.get(flag)):
        return found[0]
    if _NUMBER.fullmatch(word):
        return f"{name}={word}"
    if word in _words or _DEVICE.fullmatch(word):
        return f"{name}={word!r}"
    if "," in word:
        return f"{name}=({word.replace(',', ', ')})"
    return name + found[0].removeprefix(flag)
