"""Runs an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@dataclass(frozen=True)
class TensorSpec:
    """A model's input or output. An axis is a size, or a name or None where it is dynamic."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Session:
    def __init__(
        self, model: Any, device: str = "cpu", *, optimize: bool = True, threads: int | None = None
    ) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = threads or 0
        source = model.SerializeToString() if hasattr(model, "graph") else os.fspath(model)
        self._ort = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        self.device = "cpu"
        self.inputs, self.outputs = (
            tuple(
                TensorSpec(v.name, np.dtype(v.type[7:-1].replace("float", "f")), tuple(v.shape))
                for v in values
            )
            for values in (self._ort.get_inputs(), self._ort.get_outputs())
        )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        results = self._ort.run(None, dict(inputs))
        return {spec.name: array for spec, array in zip(self.outputs, results, strict=True)}
