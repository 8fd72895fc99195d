"""Turns a step into a call of the C++ kernel that runs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ...._common.errors import DeviceError, ModelError
from ...core.arrays import triple
from ...core.device import Slot
from ...core.program import Step
from ...operators.resize_linear import neighbours
from ...operators.resize_nearest import source_indices
from ...operators.schema import Attributes

Arguments = dict[str, Any]


def buffer(name: str | None) -> Arguments | None:
    """Return the placeholder for a tensor's address in a step's `arguments`."""
    return None if name is None else {"@buffer": name}


def array(name: str) -> Arguments:
    """Return the placeholder for a constant, which the kernel reads when it is made."""
    return {"@array": name}


def _resolve(value: Any, slots: Mapping[str, Slot]) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_resolve(item, slots) for item in value]
    if not isinstance(value, dict):
        return value
    if "@buffer" in value:
        return slots[value["@buffer"]].buffer
    if "@array" in value:
        return slots[value["@array"]].array
    return {key: _resolve(item, slots) for key, item in value.items()}


def _grid_sample(attributes: Attributes, x: Slot, grid: Slot, y: Slot) -> Arguments:
    return {
        **attributes,
        "theta" if "size" in attributes else "grid": grid.buffer,
        "batch": x.shape[0],
        "channels": x.shape[1],
        "rank": len(x.shape) - 2,
        "input_size": triple(x.shape[2:]),
        "output_size": triple(y.shape[2:]),
    }


def _resize_nearest(attributes: Attributes, x: Slot, y: Slot) -> Arguments:
    last = attributes["channels_last"]
    size = x.shape[1:-1] if last else x.shape[2:]
    *_, from_z, from_y, from_x = [0], *source_indices(attributes, size)
    return {
        "planes": math.prod(x.shape[: 1 if last else 2]),
        "item_bytes": x.dtype.itemsize * (x.shape[-1] if last else 1),
        "input_size": triple(size),
        "from_z": from_z,
        "from_y": from_y,
        "from_x": from_x,
    }


def _resize_linear(attributes: Attributes, x: Slot, y: Slot) -> Arguments:
    axes = [([0], [0], [0.0]), *neighbours(attributes, x.shape[1:-1])][-3:]
    return {
        "images": x.shape[0],
        "channels": x.shape[-1],
        "input_size": triple(x.shape[1:-1]),
        "axes": [dict(zip(("low", "high", "weight"), axis, strict=True)) for axis in axes],
    }


def _bias_split_gelu(attributes: Attributes, x: Slot, bias: Slot, y: Slot) -> Arguments:
    return {"bias": bias.buffer, "rows": math.prod(y.shape[:-1]), "half": y.shape[-1]}


# Operators that run as they stand in the graph. Other steps bring their kernel's arguments along.
OPERATORS: dict[str, tuple[str, Callable[..., Arguments]]] = {
    "AffineGridSample": ("grid_sample", _grid_sample),
    "BiasSplitGelu": ("bias_split_gelu", _bias_split_gelu),
    "GridSample": ("grid_sample", _grid_sample),
    "ResizeLinear": ("resize_linear", _resize_linear),
    "ResizeNearest": ("resize_nearest", _resize_nearest),
}


class Kernel:
    def __init__(
        self, module: ModuleType, threads: int, step: Step, slots: Mapping[str, Slot]
    ) -> None:
        if step.op in OPERATORS:
            name, describe = OPERATORS[step.op]
            tensors = [slots[name] for name in (*step.inputs, *step.outputs)]
            arguments = describe(step.attributes, *tensors)
            arguments |= {"x": tensors[0].buffer, "y": tensors[-1].buffer}
        else:
            name, arguments = (
                step.attributes["kernel"],
                _resolve(step.attributes["arguments"], slots),
            )
        self.description = step.attributes.get("description", "")
        try:
            self.native = module.kernel(name, arguments, threads)
        except IndexError as error:
            raise DeviceError(f"the built kernels lack {name!r}; rebuild or reinstall") from error
        except (RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"the model's {step.op} has invalid attributes: {error}") from error
        self._alone = module.Sequence([self.native], threads)

    def __call__(self) -> None:
        self._alone()
