"""Keeps what was compiled from a model file, so that the next start needs neither onnx nor passes.

A folder belongs to one state of one file and of this code. It holds a record of the signature and
one for each program, their constants in files named by content, which are mapped, and a copy of a
large model. All have checksums, and any trouble with the cache only means compiling again.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import mmap
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..._common.errors import OutputError
from ..._common.files import atomic_path, cache_dir, file_state
from ..._common.system import release_pages
from ..core.program import Program, Signature, Step, Tensor, TensorSpec

_LIMIT_BYTES = 6 << 30
_DAMAGE = (OSError, ValueError, KeyError, TypeError)


def checksum(file: IO[bytes]) -> int:
    """Read piece by piece, so that it takes no memory. A CRC is as quick as the reading."""
    file.seek(0)
    return _crc(iter(lambda: file.read(1 << 18), b""))


def _crc(pieces: Iterable[Any]) -> int:
    return functools.reduce(lambda crc, piece: zlib.crc32(piece, crc), pieces, 0)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


@functools.cache
def _code_state() -> str:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


class _Mapping(mmap.mmap):
    """A file of the cache, as opposed to memory that someone else mapped."""


class ProgramCache:
    def __init__(self, state: Any) -> None:
        """`state` tells the model's file from any other, and from itself at other times."""
        self._folder = cache_dir() / "plans" / _digest([state, _code_state()])
        self._sound: dict[str, Any] = {}  # The state of each file of constants when it was checked.

    def signature(self) -> Signature | None:
        try:
            record = self._load_record("signature")
            for side in ("inputs", "outputs"):
                record[side] = tuple(
                    TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
                    for name, dtype, shape in record[side]
                )
            signature = Signature(**record)
        except _DAMAGE:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder)
        return signature

    def save_signature(self, signature: Signature) -> None:
        record = vars(signature) | {
            side: [[s.name, s.dtype.str, s.shape] for s in getattr(signature, side)]
            for side in ("inputs", "outputs")
        }
        with contextlib.suppress(OutputError):
            self._save_record("signature", record)

    def program(self, key: Any) -> Program | None:
        try:
            record = self._load_record(_digest(key))
            if not self._is_sound(record["file"], record["checksum"]):
                return None
            with (self._folder / record["file"]).open("rb") as file:
                memory = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
            tensors = {n: Tensor(tuple(s), np.dtype(d)) for n, (s, d) in record["tensors"].items()}
            constants = {
                name: np.ndarray(tensors[name].shape, tensors[name].dtype, memory, offset)
                for name, offset in record["offsets"].items()
            }
            steps = [Step(**step) for step in record["steps"]]
            ends = record["inputs"], record["outputs"]
            return Program(*ends, steps, tensors, constants, record["runtime_bytes"])
        except _DAMAGE:
            return None

    def save_program(self, key: Any, program: Program) -> None:
        offsets, digest, size = {}, hashlib.sha256(), 0
        pieces: list[Any] = []
        for name, array in program.constants.items():
            offsets[name] = size
            padding = bytes(64 - array.nbytes % 64)
            pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), padding]
            size += array.nbytes + len(padding)
        pieces.append(b"\0")  # An empty file can't be mapped.
        for piece in pieces:
            digest.update(piece)
        record = {
            "inputs": program.inputs,
            "outputs": program.outputs,
            "steps": [dataclasses.asdict(step) for step in program.steps],
            "tensors": {name: [t.shape, t.dtype.str] for name, t in program.tensors.items()},
            "runtime_bytes": program.runtime_bytes,
            "offsets": offsets,
            "file": (name := f"{digest.hexdigest()[:24]}.bin"),
            "checksum": (crc := _crc(pieces)),
        }
        with contextlib.suppress(OutputError, OSError):
            if not self._is_sound(name, crc):
                self._write(name, pieces)
            self._save_record(_digest(key), record)
            self._prune()

    def copy(self, path: Path, state: Any) -> tuple[IO[bytes], int] | None:
        """A copy of the file in that state, open, and the checksum that it should have."""
        name = f"{_digest(state)}.copy"
        with contextlib.suppress(*_DAMAGE):
            crc = self._load_record(name)
            return (self._folder / name).open("rb"), crc
        with contextlib.suppress(OutputError, OSError):
            with atomic_path(self._folder / name) as draft:
                shutil.copyfile(path, draft)
            self._prune()
            self._save_record(name, crc := checksum(file := (self._folder / name).open("rb")))
            return file, crc
        return None

    def _is_sound(self, name: str, crc: int) -> bool:
        with contextlib.suppress(OSError), (path := self._folder / name).open("rb") as file:
            if self._sound.get(name) == (state := file_state(path)) or checksum(file) == crc:
                self._sound[name] = state
                return True
        return False

    def _load_record(self, name: str) -> Any:
        crc, record = json.loads((self._folder / f"{name}.json").read_bytes())
        if crc != _crc([record.encode()]):
            raise ValueError("damaged")
        return json.loads(record)

    def _save_record(self, name: str, record: Any) -> None:
        text = json.dumps(record)
        self._write(f"{name}.json", [json.dumps([_crc([text.encode()]), text]).encode()])

    def _write(self, name: str, pieces: Iterable[Any]) -> None:
        with atomic_path(self._folder / name) as draft, draft.open("wb") as file:
            file.writelines(pieces)

    def _prune(self) -> None:
        """Removes the folders that were used longest ago."""
        os.utime(self._folder)
        total = 0
        for folder in sorted(self._folder.parent.iterdir(), key=lambda f: -f.stat().st_mtime):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > _LIMIT_BYTES and folder != self._folder:
                shutil.rmtree(folder, ignore_errors=True)


def forget_pages(program: Program) -> None:
    """Takes mapped constants out of resident memory, once kernels have made their own copies."""
    constant = next(iter(program.constants.values()), None)
    if constant is not None and isinstance(constant.base, _Mapping):
        release_pages(constant.base)
