"""A model compiled for one device and one set of input shapes. Plain data, so it can be cached."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class TensorSpec:
    """This describes a model's input or output. A dynamic axis has a name or None for its size.

    `dtype` is `object` for what is not a tensor of numbers.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Signature:
    """A signature is what is known of a model before it is compiled."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    defaults: tuple[str, ...]  # Inputs that have a stored value. They are not in `inputs`.
    has_fast_operators: bool  # It has operators that we may run faster.
    optimized: bool  # It has our own operators, so ONNX Runtime alone can't run it.
    external_files: tuple[str, ...]


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass
class Step:
    """A step is a device's kernel, a `SEGMENT` or a `VIEW`. An input that is left out is ""."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)  # Only what JSON can hold.


VIEW = "View"
"""A view step gives the same memory another name and shape."""

LEADS = "leads"
"""A step that may overwrite its inputs as it goes has this attribute.

For each input, it gives how many bytes before that input the first output must start.
"""

ROUGH = "rough"
"""A step has this attribute if it rounds as 16-bit numbers do, although its tensors are float32."""

SEGMENT = "OnnxRuntime"
"""A run of standard nodes. Attributes: `model`, the constant that holds the serialised model;
`weights`, the constants that are its external initializers; `op_types`; `work`, a rough count of
operations; `bound`, false if the shapes of its outputs are only known once it has run; `exact`,
true if its products need all of float32's digits; and `shared`, if it is there, the constant that
holds the model of this and some other segments (see `graph.segments.merge`)."""


@dataclass
class Program:
    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    tensors: dict[str, Tensor]
    constants: dict[str, Array]
    runtime_bytes: int = 0  # the most tensors that ONNX Runtime holds at once, inside its steps

    @property
    def has_sixteen_bits(self) -> bool:
        halves = any(tensor.dtype == np.float16 for tensor in self.tensors.values())
        return halves or any(step.attributes.get(ROUGH) for step in self.steps)


def sharing(program: Program, segment: Step) -> list[Step]:
    """List the segments that share a session with this one, itself included, in order."""
    if (shared := segment.attributes.get("shared")) is None:
        return [segment]
    return [step for step in program.steps if step.attributes.get("shared") == shared]
