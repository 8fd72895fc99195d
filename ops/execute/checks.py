"""Checks a caller's arrays before their addresses reach a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._common.errors import InputError
from ..compile.source import ModelSource, Shapes
from ..core.device import Device
from ..core.program import TensorSpec
from ..operators import OPERATORS
from ..operators.schema import Attributes


def fixed_shapes(specs: Sequence[TensorSpec]) -> Shapes | None:
    shapes: Any = tuple(spec.shape for spec in specs)
    fixed = all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
    return shapes if fixed else None


def inputs(source: ModelSource, given: Mapping[str, Any], device: Device) -> dict[str, Any]:
    specs = {spec.name: spec for spec in source.signature.inputs}
    known = ", ".join(map(repr, specs))
    if not isinstance(given, Mapping):
        raise InputError(f"{source.name} takes its inputs as a dict with the keys {known}")
    for name in given:
        if name not in specs and (
            name not in source.signature.defaults or source.signature.optimized
        ):
            raise InputError(f"{source.name} has no input {name!r}; it has {known}")
    arrays = dict(given)
    for name, spec in specs.items():
        if spec.dtype == object:
            continue
        if name not in given:
            raise InputError(f"{source.name} needs the input {name!r}")
        array = given[name]
        if isinstance(array, list | tuple | int | float):
            array = np.asarray(array, spec.dtype)
        arrays[name] = array = device.accept(array)
        if array.dtype != spec.dtype:
            raise InputError(f"{source.name}: input {name!r} is {array.dtype}, not {spec.dtype}")
        if spec.shape is not None and (
            len(spec.shape) != len(array.shape)
            or any(
                isinstance(n, int) and n != m for n, m in zip(spec.shape, array.shape, strict=True)
            )
        ):
            raise InputError(
                f"{source.name}: input {name!r} has shape {tuple(array.shape)}, not {spec.shape}"
            )
    return arrays


def outputs(
    source: ModelSource, out: Mapping[str, Any], known: Mapping[str, Any], given: Mapping[str, Any]
) -> None:
    """Check the arrays in `out` against the shapes and types of the outputs that are `known`."""
    for name, array in out.items():
        if name not in (spec.name for spec in source.signature.outputs):
            raise InputError(f"{source.name} has no output {name!r}")
        if name not in known:
            raise InputError(f"{source.name}: the shape of {name!r} depends on the input's values")
        others = [*given.values(), *(other for key, other in out.items() if key != name)]
        writable(f"out[{name!r}]", array, known[name].shape, known[name].dtype, others)


def result_shape(function: str, op: str, attributes: Attributes, arrays: Sequence[Any]) -> Any:
    try:
        return OPERATORS[op].shape(attributes, *(array.shape for array in arrays))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{function}: {error}") from None


def writable(
    label: str, out: Any, shape: Sequence[int | None], dtype: Any, others: Iterable[Any]
) -> None:
    if not hasattr(out, "flags"):
        raise InputError(f"{label} is a {type(out).__name__}, not an array")
    if out.shape != tuple(shape) or out.dtype != dtype:
        raise InputError(
            f"{label} is {out.dtype} {out.shape}; the result is {dtype} {tuple(shape)}"
        )
    if not out.flags.c_contiguous:
        raise InputError(f"{label} must be C-contiguous")
    if isinstance(out, np.ndarray):
        if not (out.flags.writeable and out.flags.aligned):
            raise InputError(f"{label} must be writable and aligned")
        if any(isinstance(a, np.ndarray) and np.may_share_memory(out, a) for a in others):
            raise InputError(f"{label} overlaps another array of this call")
