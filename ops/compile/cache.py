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
import mmap
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..._common.cache import cache_dir, code_digest, entry_name, read_record, write_record
from ..._common.errors import OutputError
from ..._common.files import atomic_path, file_state
from ..._common.system import release_pages
from ..core.program import Program, Signature, Step, Tensor, TensorSpec

_LIMIT_BYTES = 6 << 30


def checksum(file: IO[bytes]) -> int:
    """Return a file's CRC, which is as quick to compute as the file is to read."""
    file.seek(0)
    return _crc(iter(lambda: file.read(1 << 18), b""))


def _crc(pieces: Iterable[Any]) -> int:
    return functools.reduce(lambda crc, piece: zlib.crc32(piece, crc), pieces, 0)


class _Mapping(mmap.mmap):
    """This class marks the mapped files of the cache, as opposed to what others have mapped."""


class ProgramCache:
    """The cache folder of one model file. `state` changes whenever that file does."""

    def __init__(self, state: Any) -> None:
        code = code_digest(Path(__file__).parents[1])
        self._folder = cache_dir() / "plans" / entry_name([state, code])
        self._intact: dict[str, Any] = {}  # The state of each file of constants when last checked.

    def signature(self) -> Signature | None:
        if (record := read_record(self._record("signature"))) is None:
            return None
        for side in ("inputs", "outputs"):
            record[side] = tuple(
                TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
                for name, dtype, shape in record[side]
            )
        with contextlib.suppress(OSError):
            os.utime(self._folder)
        return Signature(**record)

    def save_signature(self, signature: Signature) -> None:
        record = vars(signature) | {
            side: [[s.name, s.dtype.str, s.shape] for s in getattr(signature, side)]
            for side in ("inputs", "outputs")
        }
        write_record(self._record("signature"), record)

    def program(self, key: Any) -> Program | None:
        record = read_record(self._record(key))
        if record is None or not self._is_intact(record["file"], record["checksum"]):
            return None
        try:
            with (self._folder / record["file"]).open("rb") as file:
                memory = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:
            return None
        tensors = {n: Tensor(tuple(s), np.dtype(d)) for n, (s, d) in record["tensors"].items()}
        constants = {
            name: np.ndarray(tensors[name].shape, tensors[name].dtype, memory, offset)
            for name, offset in record["offsets"].items()
        }
        steps = [Step(**step) for step in record["steps"]]
        ends = record["inputs"], record["outputs"]
        return Program(*ends, steps, tensors, constants, record["runtime_bytes"])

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
            if not self._is_intact(name, crc):
                with atomic_path(self._folder / name) as draft, draft.open("wb") as file:
                    file.writelines(pieces)
            write_record(self._record(key), record)
            self._prune()

    def copy(self, path: Path, state: Any) -> tuple[IO[bytes], int] | None:
        """Open a copy of the file in that state, and return it with the checksum it should have."""
        copy, record = self._folder / f"{entry_name(state)}.copy", self._record(state)
        with contextlib.suppress(OutputError, OSError):
            if (crc := read_record(record)) is not None and copy.exists():
                return copy.open("rb"), crc
            with atomic_path(copy) as draft:
                shutil.copyfile(path, draft)
            self._prune()
            write_record(record, crc := checksum(file := copy.open("rb")))
            return file, crc
        return None

    def _is_intact(self, name: str, crc: int) -> bool:
        """Read the file at each start, since damaged weights would give wrong results silently."""
        with contextlib.suppress(OSError), (path := self._folder / name).open("rb") as file:
            if self._intact.get(name) == (state := file_state(path)) or checksum(file) == crc:
                self._intact[name] = state
                return True
        return False

    def _record(self, key: Any) -> Path:
        return self._folder / f"{entry_name(key)}.json"

    def _prune(self) -> None:
        """Remove the folders that were used longest ago, until the rest fit the limit."""
        os.utime(self._folder)
        total = 0
        for folder in sorted(self._folder.parent.iterdir(), key=lambda f: -f.stat().st_mtime):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > _LIMIT_BYTES and folder != self._folder:
                shutil.rmtree(folder, ignore_errors=True)


def forget_pages(program: Program) -> None:
    """Take mapped constants out of resident memory, once kernels have made their own copies."""
    constant = next(iter(program.constants.values()), None)
    if constant is not None and isinstance(constant.base, _Mapping):
        release_pages(constant.base)
