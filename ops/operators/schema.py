"""What every operator declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ..core.program import Array

DOMAIN = "voxwarp"
VERSION = 1

Attributes = Mapping[str, Any]
Shape = tuple[int | None, ...]
"""None stands for a size that is not known yet."""
Size = TypeVar("Size", bound=int | None)


@dataclass(frozen=True)
class Operator:
    """An operator has one output, of its first input's type.

    `shape(attributes, *shapes)` and `reference(attributes, *arrays)` take None for an optional
    input that is left out. `shape` raises ValueError if the inputs don't fit together.
    """

    name: str
    defaults: Attributes
    shape: Callable[..., Shape]
    reference: Callable[..., Array]
    same_type: tuple[int, ...] = (0,)  # The inputs that go to float16 along with the first.


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def agree(a: Shape, b: Shape) -> bool:
    """Tell whether two shapes can be the same, once their unknown sizes are known."""
    return len(a) == len(b) and all(
        None in pair or pair[0] == pair[1] for pair in zip(a, b, strict=True)
    )


def split_shape(
    shape: tuple[Size, ...], channels_last: bool
) -> tuple[Size, Size, tuple[Size, ...]]:
    """Split a shape into its batch, its channels and its spatial sizes."""
    require(len(shape) in (4, 5), f"a tensor of shape {shape} is neither 2D nor 3D images")
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_shape(batch: int | None, channels: int | None, size: Shape, channels_last: bool) -> Shape:
    return (batch, *size, channels) if channels_last else (batch, channels, *size)
