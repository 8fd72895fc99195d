"""What every model config holds: its title, licence and files. See docs/models.md."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from .._common.errors import ModelError, UsageError
from .schema import parse_table, suggestion

T = TypeVar("T")

FORMAT_VERSION = 1
_FOLDER = Path(__file__).parent
_MAX_BYTES = 1 << 22
# tomllib takes a kilobyte for each table, and memory that grows with the square of a key's parts.
_MAX_TABLES = 100_000
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


@dataclass(frozen=True)
class FileSpec:
    """Where one file comes from. With no source it lies beside the config."""

    url: str | None = None
    hub: str | None = None  # a Hugging Face repository, "owner/name"
    revision: str | None = None
    wheel: str | None = None  # "package==version"
    member: str | None = None  # the path inside the repository, the wheel or the zip at `url`
    path: str | None = None  # relative to the config; the file's name if left out
    unpack: bool = False  # the download is a zip, and the result is a folder
    sha256: str | None = None  # of the file; with `unpack`, of the zip
    size: int | None = None  # bytes; checked only for a built-in model's URL

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.url, self.hub, self.wheel, self.path)) > 1:
            raise ValueError("give only one of url, hub, wheel and path")
        for value, pattern, wanted in (
            (self.url, r"https?://\S+", "url must start with https:// or http://"),
            (self.hub, r"[\w.-]+/[\w.-]+", 'hub must look like "owner/name"'),
            (self.wheel, r"\w[\w.-]*==\d[\w.+]*", 'wheel must look like "package==1.0"'),
            (self.sha256, r"[0-9a-fA-F]{64}", "sha256 must be 64 hexadecimal digits"),
            (self.path, r"[^\0]+", "path must name a file"),
        ):
            if value is not None and not re.fullmatch(pattern, value, re.ASCII):
                raise ValueError(f"{wanted}, not {value!r}")
        if self.member is not None and not is_inner_path(self.member):
            raise ValueError(f"member must be a relative path without '..', not {self.member!r}")
        if self.sha256 is not None:
            object.__setattr__(self, "sha256", self.sha256.lower())

    @property
    def origin(self) -> str | None:
        """The URL, repository or wheel; None for a local file."""
        return self.url or self.hub or self.wheel


@dataclass(frozen=True)
class _Header:
    version: int
    title: str = ""
    licence: str = ""
    homepage: str = ""
    files: dict[str, FileSpec] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.files:
            if not is_inner_path(name):
                raise ValueError(f"the file name {name!r} must be a relative path without '..'")


@dataclass(frozen=True)
class ModelConfig:
    """One model. `tables` holds the tables that belong to a runner, such as `[segment]`."""

    name: str
    path: Path
    title: str = ""
    licence: str = ""
    homepage: str = ""
    files: dict[str, FileSpec] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        return self.path.parent == _FOLDER

    def table(self, key: str, kind: type[T]) -> T:
        """Parse the table `[key]` as the dataclass `kind`; see `parse_table`."""
        if key not in self.tables:
            raise ModelError(f"{self.path}: has no [{key}] table")
        return parse_table(kind, self.tables[key], str(self.path), key)


def is_inner_path(name: str) -> bool:
    """Tell whether `folder / name` stays inside the folder, on every platform."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def config_names(table: str | None = None) -> list[str]:
    """List the built-in models, or only those that have the table `table`."""
    names = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    return [name for name in names if table is None or table in load_config(name).tables]


def load_config(name: str | os.PathLike[str]) -> ModelConfig:
    """Read a built-in model's config by its name, or a user's by its path."""
    path = Path(name)
    if isinstance(name, str) and path.suffix.lower() != ".toml":
        if name not in config_names():
            raise UsageError(f"unknown model {name!r}; {suggestion(name, config_names())}")
        path = _FOLDER / f"{name}.toml"
    document = _read_toml(path)
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: is in format {version}, and this voxwarp reads up to {FORMAT_VERSION}; "
            "upgrade voxwarp"
        )
    if type(version) is not int or version < 1:
        hint = ", without quotes around the number" * isinstance(version, str)
        raise ModelError(f"{path}: must start with 'version = {FORMAT_VERSION}'{hint}")
    tables = {k: v for k, v in document.items() if isinstance(v, dict) and k != "files"}
    head = parse_table(_Header, {k: v for k, v in document.items() if k not in tables}, str(path))
    return ModelConfig(path.stem, path, head.title, head.licence, head.homepage, head.files, tables)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ModelError(f"{path}: is too large for a model config")
        # Windows editors and shells write byte-order marks, some of them UTF-16.
        wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        text = data.decode("utf-16" if wide else "utf-8-sig")
        if sum(map(text.count, ".[{")) > _MAX_TABLES or _LONG_KEY.search(text):
            raise ModelError(f"{path}: has too many tables for a model config, or too deep a key")
        return tomllib.loads(text)
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path}: is not UTF-8 text (byte {error.start})") from error
    except (ValueError, RecursionError) as error:
        # The line is spelled out, since pasted text has spaces and quotes that only look right.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(place[1]) - 1].strip(" \r")[:80]) if place else ""
        raise ModelError(f"{path}: is not valid TOML: {error}{line}") from error
