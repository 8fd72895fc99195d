"""Keeps what was compiled from a model file, so that the next start needs neither onnx nor passes.

A folder belongs to one state of one file and of this code. It holds `signature.json`, a JSON file
for each program, and their constants in files named by content, which are mapped, not read. Any
trouble with the cache only means compiling again.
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
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..._common.errors import OutputError
from ..._common.files import atomic_path, cache_dir, file_state
from ..core.program import Program, Signature, Step, Tensor, TensorSpec

_LIMIT_BYTES = 6 << 30
_DAMAGE = (OSError, ValueError, KeyError, TypeError)


def _state(path: Path) -> list[Any]:
    return [str(path), path.stat().st_ino, *file_state(path)]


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
    def __init__(self, model: Path) -> None:
        self._model = model
        self._folder = cache_dir() / "plans" / _digest([_state(model), _code_state()])
        self._external: list[Any] = []

    def _note_external(self, signature: Signature) -> None:
        self._external = [_state(self._model.parent / name) for name in signature.external_files]

    def signature(self) -> Signature | None:
        try:
            record = json.loads((self._folder / "signature.json").read_bytes())
            for side in ("inputs", "outputs"):
                record[side] = tuple(
                    TensorSpec(name, np.dtype(dtype), None if shape is None else tuple(shape))
                    for name, dtype, shape in record[side]
                )
            signature = Signature(**record)
            self._note_external(signature)
        except _DAMAGE:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder)
        return signature

    def save_signature(self, signature: Signature) -> None:
        self._note_external(signature)
        record = vars(signature) | {
            side: [[s.name, s.dtype.str, s.shape] for s in getattr(signature, side)]
            for side in ("inputs", "outputs")
        }
        with contextlib.suppress(OutputError):
            self._write("signature.json", [json.dumps(record).encode()])

    def program(self, key: Any) -> Program | None:
        try:
            record = json.loads((self._folder / self._program_name(key)).read_bytes())
            with (self._folder / record["file"]).open("rb") as file:
                memory = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
            tensors = {n: Tensor(tuple(s), np.dtype(d)) for n, (s, d) in record["tensors"].items()}
            constants = {
                name: np.ndarray(tensors[name].shape, tensors[name].dtype, memory, offset)
                for name, offset in record["offsets"].items()
            }
            steps = [Step(**step) for step in record["steps"]]
            return Program(record["inputs"], record["outputs"], steps, tensors, constants)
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
            "offsets": offsets,
            "file": (name := f"{digest.hexdigest()[:24]}.bin"),
        }
        with contextlib.suppress(OutputError, OSError):
            path = self._folder / name
            if not path.exists() or path.stat().st_size != size + 1:
                self._write(name, pieces)
            self._write(self._program_name(key), [json.dumps(record).encode()])
            self._prune()

    def _program_name(self, key: Any) -> str:
        return f"{_digest([key, self._external])}.json"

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
        constant.base.madvise(mmap.MADV_DONTNEED)
