"""A model as it was given, and the way from it to programs, through the cache where there is one.

onnx takes longer to import than many models take to run, so it is imported only on a miss.
"""

from __future__ import annotations

import gc
import os
from pathlib import Path
from typing import Any

from ..._common.errors import ModelError, UsageError
from ..._common.heap import trim_heap
from ..core.device import Device
from ..core.program import Program, Signature
from .cache import ProgramCache

Shapes = tuple[tuple[int, ...], ...]
"""Of a model's inputs, in their order."""


class ModelSource:
    def __init__(self, model: Any, cached: bool = True) -> None:
        self._cache: ProgramCache | None = None
        self._model: Any
        if isinstance(model, str | os.PathLike):
            self.name, self._model = os.fspath(model), Path(model).absolute()
            try:
                self._cache = ProgramCache(self._model) if cached else None
            except OSError as error:
                raise ModelError(f"{self.name}: {error.strerror}") from error
        elif hasattr(model, "graph") and hasattr(model, "CopyFrom"):
            # A copy, since it is compiled later and the caller may go on editing theirs.
            self.name, self._model = "the model", type(model)()
            self._model.CopyFrom(model)
        else:
            raise UsageError(
                f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}"
            )
        self.signature = (self._cache and self._cache.signature()) or self._read_signature()

    def _read_signature(self) -> Signature:
        from ..graph import loading

        signature = loading.signature(loading.load(self._model, self.name))
        if self._cache:
            self._cache.save_signature(signature)
        return signature

    def for_runtime(self) -> Path | bytes:
        return self._model if isinstance(self._model, Path) else self._model.SerializeToString()

    def compile(self, shapes: Shapes, device: Device, optimize: bool) -> Program | None:
        """None if none of our kernels would take part."""
        key = [shapes, device.variant, optimize]
        program = self._cache and self._cache.program(key)
        if not program:
            from .compiler import compile_model

            program = compile_model(self._model, self.name, shapes, device, optimize)
            if self._cache:
                self._cache.save_program(key, program)
                program = self._cache.program(key) or program
            if sum(array.nbytes for array in program.constants.values()) > 1 << 24:
                gc.collect()  # The graph has cycles, and holds the weights several times over.
                trim_heap()
        return program if program.outputs else None
