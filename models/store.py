"""Finds a model's files: in the user's folder, beside the config, in the cache, or by download."""

from __future__ import annotations

import glob
import logging
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from .._common.cache import cache_dir, entry_name, file_sha256, locked, sha256_of
from .._common.errors import ModelError, OutputError
from .._common.files import atomic_path
from .._common.progress import Monitor
from ..configs import FileSpec, ModelConfig
from . import sources

_log = logging.getLogger("voxwarp")


def fetch(
    config: ModelConfig,
    names: Iterable[str] | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    monitor: Monitor | None = None,
) -> dict[str, Path]:
    """Return the paths of the files `names` (all by default), downloading those not cached.

    With `weights`, they are looked up in that folder and nothing is downloaded.
    """
    wanted = list(config.files if names is None else names)
    for name in wanted:
        if name not in config.files:
            raise ModelError(f"{config.path}: [files] has no entry {name!r}")
    try:
        if weights is not None:
            return {name: _in_folder(config, name, Path(weights).expanduser()) for name in wanted}
        return {name: _ensure(config, name, monitor or Monitor()) for name in wanted}
    except OSError as error:
        raise ModelError(f"{error.filename or config.name}: {error.strerror or error}") from error


def location(config: ModelConfig, name: str) -> Path:
    """Return where `fetch` expects the file, whether it is there or not."""
    spec = config.files[name]
    if spec.origin is None:
        return config.path.parent / os.path.expanduser(spec.path or name)  # noqa: PTH111
    folder = config.name
    if not config.built_in:  # two users' configs may well share a name
        folder += "-" + entry_name((spec.origin, spec.revision, spec.member))
    return cache_dir() / "models" / folder / name


def state(config: ModelConfig) -> str:
    """Say in a few words whether the model's files are there."""
    paths = {name: location(config, name) for name in config.files}
    present = [name for name, path in paths.items() if path.exists()]
    if not all(_is_ready(paths[name], config.files[name]) for name in present):
        return "damaged"
    if len(present) < len(paths):
        if not any(spec.origin for spec in config.files.values()):
            return "needs --weights"
        return "partly cached" if present else "not fetched"
    return "cached" if any(spec.origin for spec in config.files.values()) else "built in"


def stored_bytes(config: ModelConfig, name: str) -> int | None:
    """Return the file's size on disk, or else the one in the config, which may be None."""
    path = location(config, name)
    if not path.exists():
        return config.files[name].size
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _ensure(config: ModelConfig, name: str, monitor: Monitor) -> Path:
    spec, target = config.files[name], location(config, name)
    if _is_ready(target, spec):
        return target
    if spec.origin is None and config.built_in and not target.exists():
        raise ModelError(
            f"{config.name}: {name} can't be downloaded; get it from {config.homepage} "
            "and pass its folder as --weights"
        )
    if spec.origin is None:
        problem = "differs from the hash in" if target.exists() else "is missing; it is named in"
        raise ModelError(f"{target}: {problem} {config.path}")
    source = (spec.origin, spec.revision, spec.hub and (spec.member or name))
    part = cache_dir() / "downloads" / f"{entry_name(source)}.part"
    try:
        part.parent.mkdir(parents=True, exist_ok=True)
        with locked(part, monitor):
            if _is_ready(target, spec):  # another process was quicker
                return target
            if target.exists():
                _log.warning("%s differs from its pinned hash; fetching it again", target)
            sources.download(spec, name, part, monitor)
            try:
                for other in _sharing_download(config, name):
                    _install(config, other, part)
            finally:
                sources.discard(part)
    except sources.Unavailable as error:
        others = "; 'voxwarp models --json' has the other files" * (
            config.built_in and len(config.files) > 1
        )
        raise ModelError(
            f"{config.name}: can't fetch {name}: {error}. Put {describe_source(spec, name)} at "
            f"{target}, or pass its folder as --weights{others}"
        ) from error
    except (OSError, OutputError) as error:
        cause = getattr(error.__cause__ or error, "strerror", None) or error
        raise ModelError(
            f"{cache_dir()}: can't store {name}: {cause}; set VOXWARP_CACHE to another folder"
        ) from error
    return target


def _is_archive(spec: FileSpec) -> bool:
    return bool(spec.wheel or (spec.url and spec.member))


def _sharing_download(config: ModelConfig, name: str) -> list[str]:
    """Return `name`, and the model's other missing files that the same archive holds."""
    spec = config.files[name]
    return [
        other
        for other, s in config.files.items()
        if other == name
        or (
            _is_archive(spec)
            and _is_archive(s)
            and s.origin == spec.origin
            and not _is_ready(location(config, other), s)
        )
    ]


def _install(config: ModelConfig, name: str, download: Path) -> None:
    spec, target = config.files[name], location(config, name)
    try:
        with atomic_path(target) as draft, tempfile.TemporaryDirectory(dir=download.parent) as tmp:
            file = Path(tmp, "file")
            if _is_archive(spec):
                with (
                    zipfile.ZipFile(download) as archive,
                    archive.open(spec.member or name) as member,
                    file.open("wb") as out,
                ):
                    shutil.copyfileobj(member, out)
            else:
                download.replace(file)
            if spec.sha256 and (found := sha256_of(file)) != spec.sha256:
                raise sources.Unavailable(f"its SHA-256 is {found}, not the pinned {spec.sha256}")
            size = file.stat().st_size
            if config.built_in and spec.url and spec.size not in (None, size):
                raise sources.Unavailable(f"it has {size} bytes, not the pinned {spec.size}")
            if spec.unpack:
                _unpack(file, draft, PurePosixPath(name).name)
            else:
                shutil.move(file, draft)
    except KeyError as error:
        raise sources.Unavailable(f"the archive has no {spec.member or name}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise sources.Unavailable(f"the download is not a readable zip ({error})") from error


def _unpack(file: Path, folder: Path, name: str) -> None:
    """Unzip into `folder`. A single top folder called `name` is not repeated."""
    with zipfile.ZipFile(file) as archive:
        inside = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX/")]
        strip = all(m.filename.startswith(f"{name}/") for m in inside)
        folder.mkdir()
        for member in inside:
            if strip:
                member.filename = member.filename.removeprefix(f"{name}/")
            if member.filename:
                archive.extract(member, folder)  # drops '..' and drive letters, makes no links


def _is_ready(path: Path, spec: FileSpec) -> bool:
    if spec.unpack:
        return path.is_dir()
    if spec.sha256 is None:
        return path.exists()
    if not path.is_file():
        return False
    # A large file is hashed once, and again only when it has changed.
    digest = file_sha256 if path.stat().st_size > 1 << 22 else sha256_of
    return digest(path) == spec.sha256


def _in_folder(config: ModelConfig, name: str, folder: Path) -> Path:
    spec = config.files[name]
    path = folder if len(config.files) == 1 and folder.is_file() else search(folder, name, spec)
    if not _is_ready(path, spec):
        _log.warning("%s is not the published %s of %s (its hash differs)", path, name, config.name)
    return path


def search(folder: Path, name: str, spec: FileSpec) -> Path:
    """Find the file `name` in a user's folder of weights, without checking its content."""
    if not folder.is_dir():
        raise ModelError(f"{folder}: the weights folder does not exist")
    relative = PurePosixPath(name)
    for layout in (relative, PurePosixPath(spec.member or name)):
        for start in range(len(layout.parts)):  # the user may have named a folder further in
            if (path := folder.joinpath(*layout.parts[start:])).exists():
                return path
    if spec.unpack and folder.resolve().name == relative.name:
        return folder
    found = [
        path
        for depth in range(1, 4)
        for path in sorted(folder.glob("*/" * depth + glob.escape(relative.name)))
    ]
    found = [path for path in found if path.as_posix().endswith(f"/{name}")] or found
    if len(found) > 1:
        raise ModelError(f"{folder}: has both {found[0]} and {found[1]}; name one's folder")
    if not found:
        hint = f"; put {describe_source(spec, name)} there" if spec.origin else ""
        raise ModelError(f"{folder}: has no {name}{hint}")
    return found[0]


def describe_source(spec: FileSpec, name: str) -> str:
    if spec.wheel:
        text = f"{spec.member or name} from the wheel {spec.wheel}"
    elif spec.hub:
        text = f"{spec.member or name} from the Hugging Face repository {spec.hub}"
    else:
        text = f"{spec.member} from {spec.url}" if spec.member else str(spec.url)
    return f"the unpacked {text}" if spec.unpack else text
