"""Command lines to show, which are safe to paste whatever the files are called."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    """Quote a command for a POSIX shell, or on Windows for PowerShell."""
    return " ".join(map(_for_powershell if sys.platform == "win32" else shlex.quote, words))


def file_argument(name: str) -> str:
    """Spell a name so that it can't be taken for a flag or a home folder."""
    return f"./{name}" if name.startswith(("-", "~")) else name


def _for_powershell(word: str) -> str:
    if re.fullmatch(r"--?[\w-]+|-?[\d.]+|\w[\w.:-]*", word):
        return word
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"  # it takes curly quotes too
