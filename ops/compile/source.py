"""A model as it was given, and the way from it to programs, through the cache where there is one.

onnx takes longer to import than many models take to run, so it is imported only on a miss.
"""

from __future__ import annotations

import functools
import gc
import os
from pathlib import Path
from typing import Any

from ..._common.errors import ModelError, UsageError
from ..._common.system import trim_heap
from ..core.device import Device, Runner
from ..core.program import Program, Signature
from .cache import ProgramCache
from .files import ModelFiles

Shapes = tuple[tuple[int, ...], ...]
"""These are the shapes of a model's inputs, in their order."""

_LARGE_BYTES = 1 << 22  # Of weights.


def _free_graphs() -> None:
    """Free the graphs that were read. They have cycles, and hold weights and their open files."""
    gc.collect()
    trim_heap()


class ModelSource:
    def __init__(self, model: Any, cached: bool = True) -> None:
        self._cache: ProgramCache | None = None
        self._files: ModelFiles | None = None
        if isinstance(model, str | os.PathLike):
            self.name = os.fspath(model)
            try:
                self._open(Path(model).absolute(), cached)
            except OSError as error:
                raise ModelError(f"{self.name}: {error.strerror}") from error
        elif hasattr(model, "graph") and hasattr(model, "CopyFrom"):
            # A copy, since it is compiled later and the caller may go on editing theirs.
            self.name, self._proto = "the model", type(model)()
            self._proto.CopyFrom(model)
            self.signature = self._read_signature(self._proto)
        else:
            raise UsageError(
                f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}"
            )

    def _open(self, path: Path, cached: bool) -> None:
        self._files = files = ModelFiles(path, self.name)
        self._cache = cache = ProgramCache(files.states[path]) if cached else None
        self.signature = (cache and cache.signature()) or self._read_signature(path)
        try:
            files.keep(self.signature.external_files, cache)
        except FileNotFoundError:
            self._read_signature(path)  # It names the file of weights that is missing.
            raise

    def _read_signature(self, model: Any) -> Signature:
        from ..graph import loading

        signature = loading.signature(loading.load(model, self.name))
        if isinstance(model, Path) and model.stat().st_size > _LARGE_BYTES:
            _free_graphs()
        if self._cache:
            self._cache.save_signature(signature)
        return signature

    def runner(self, device: Device) -> Runner:
        """Return a function that runs the whole model in ONNX Runtime."""
        if (files := self._files) is None:
            return device.runner(self._proto.SerializeToString(), {})
        runner_of = functools.lru_cache(1)(lambda path: device.runner(path, {}))
        runner = files.read(runner_of)
        if not self.signature.external_files:
            return runner
        # ONNX Runtime maps files of weights, so they must stay the same throughout each run.
        return lambda inputs: files.read(lambda path: runner_of(path)(inputs))

    def compile(self, shapes: Shapes, device: Device, optimize: bool) -> Program | None:
        """Return the program for these shapes, or None if none of our kernels would take part."""
        program = self.program(shapes, device, optimize)
        return program if program.outputs else None

    def program(self, shapes: Shapes, device: Device, optimize: bool) -> Program:
        """Load or compile the program, which is empty if none of our kernels would take part."""
        key = [shapes, device.variant, optimize, self._files and [*self._files.states.values()]]
        program = self._cache and self._cache.program(key)
        if not program:
            from .compiler import compile_model

            def compile_from(model: Any) -> Program:
                program = compile_model(model, self.name, shapes, device, optimize)
                # Arrays in files of weights are mapped, and may change.
                if self._cache and self.signature.external_files:
                    program.constants = {n: array.copy() for n, array in program.constants.items()}
                return program

            program = self._files.read(compile_from) if self._files else compile_from(self._proto)
            if self._cache:
                self._cache.save_program(key, program)
                program = self._cache.program(key) or program
            large = sum(array.nbytes for array in program.constants.values()) > _LARGE_BYTES
            if large or self.signature.external_files:
                _free_graphs()
        return program
