"""Reads torch's files without torch: zip, pre-zip, TorchScript and safetensors."""

from __future__ import annotations

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .._common.errors import InputError, ModelError, VoxwarpError
from .unpickle import Refused, ScriptObject, Storage, Unknown, Unpickler, finish

_PRE_ZIP_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_MODULES = 100_000
_SAFETENSORS_TYPES = {
    "F32": "<f4", "F64": "<f8", "F16": "<f2", "BF16": "bfloat16", "I64": "<i8", "I32": "<i4",
    "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?",
}  # fmt: skip


def read_checkpoint(path: str | os.PathLike[str]) -> Any:
    """Return what `torch.load` would, with read-only NumPy arrays for tensors.

    A TorchScript file gives its state dict. bfloat16 becomes float32. Other Python objects, as in
    the state of an optimiser or a scheduler, become `Unknown` placeholders.
    """
    saved = _read_any_format(Path(path))
    if isinstance(saved, Unknown):
        raise ModelError(
            f"{path}: holds the Python object {saved.name!r}, which is never run, "
            "instead of named tensors; save its state_dict()"
        )
    return saved


def _read_any_format(path: Path) -> Any:
    with _reading(path, "checkpoint", ModelError) as file:
        head = file.read(64)
        file.seek(0)
        if head.startswith(b"PK"):
            return _read_zip(file)
        if head[8:9] == b"{":
            return _read_safetensors(file.read())
        if head.startswith(b"version https://git-lfs"):
            raise ModelError(f"{path}: is a Git LFS pointer, not the weights; run 'git lfs pull'")
        return _read_pre_zip(io.BytesIO(file.read()))


def read_pickle(
    path: str | os.PathLike[str], opened: IO[bytes] | None = None, *, strict: bool = True
) -> Any:
    """Read a pickle of plain data and NumPy arrays. Anything else in it is an `InputError`.

    Without `strict`, it becomes an `Unknown` instead. If `opened` already, `path` only names it.
    """
    with _reading(Path(path), "pickle", InputError, opened) as file:
        return finish(Unpickler(io.BytesIO(file.read())).load(), strict=strict)


@contextlib.contextmanager
def _reading(
    path: Path, noun: str, failure: type[VoxwarpError], opened: IO[bytes] | None = None
) -> Iterator[IO[bytes]]:
    try:
        file = opened or path.open("rb")
    except OSError as error:
        raise failure(f"{path}: can't be read: {error.strerror}") from error
    try:
        with file:
            yield file
    except VoxwarpError:
        raise
    except Refused as error:
        raise failure(
            f"{path}: refused, because {error}; only tensors and plain data are read"
        ) from error
    except Exception as error:  # damage can surface as nearly any built-in exception
        raise failure(f"{path}: is not a {noun}, or is damaged or cut short") from error


def _read_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        root = min((name for name in names if name.endswith("/data.pkl")), key=len)[:-8]
        if f"{root}byteorder" in names and archive.read(f"{root}byteorder") != b"little":
            raise Refused("it was written on a big-endian machine")
        reader = Unpickler(io.BytesIO(archive.read(f"{root}data.pkl")))
        pending = reader.load()
        for key, storage in reader.storages.items():
            storage.fill(archive.read(f"{root}data/{key}"))
    result = finish(pending)
    return _state_dict(result) if isinstance(result, ScriptObject) else result


def _state_dict(root: ScriptObject) -> dict[str, Any]:
    tensors, modules = {}, [("", root)]
    for prefix, module in modules:  # grows as it is walked
        for name, value in module.items():
            if isinstance(value, ScriptObject):
                modules.append((f"{prefix}{name}.", value))
            elif hasattr(value, "shape"):
                tensors[f"{prefix}{name}"] = value
        if len(modules) > _MAX_MODULES:
            raise ValueError("too many modules")
    return tensors


def _read_pre_zip(file: IO[bytes]) -> Any:
    if Unpickler(file).load() != _PRE_ZIP_MAGIC:
        raise ValueError("no magic number")
    Unpickler(file).load()  # the protocol version
    if not Unpickler(file).load()["little_endian"]:
        raise Refused("it was written on a big-endian machine")
    reader = Unpickler(file)
    pending = reader.load()
    for key in Unpickler(file).load():
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        storage = reader.storages[key]
        size = int.from_bytes(file.read(8), "little") * storage.item_size
        if len(raw := file.read(size)) != size:
            raise EOFError
        storage.fill(raw)
    return finish(pending)


def _read_safetensors(data: bytes) -> dict[str, Any]:
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            storage = Storage(_SAFETENSORS_TYPES[entry["dtype"]])
            storage.fill(memoryview(data)[start + begin : start + end])
            assert storage.data is not None
            tensors[name] = storage.data.reshape(entry["shape"])
    return tensors
