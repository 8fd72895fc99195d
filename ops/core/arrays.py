"""Arrays outside a session: those on the host, and the kernels that a device has for its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ..._common.errors import InputError
from .program import Array

Box = tuple[slice, ...]
Table = tuple[Array, Array]
"""A table has source indices and weights along one axis, each of shape (outputs, taps)."""


Value = TypeVar("Value")


@dataclass(frozen=True)
class Pending(Generic[Value]):
    """This holds a result that a device may still be working on.

    Its arrays on the device can be given to further work at once. Those on the host are complete
    only after `wait`, which returns False if a value is not finite.
    """

    value: Value
    wait: Callable[[], bool] = lambda: True
    is_ready: Callable[[], bool] = lambda: True  # Whether `wait` would return at once.


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def triple(sizes: Sequence[int], fill: int = 1) -> list[int]:
    """Pad spatial sizes to (z, y, x), since kernels see a 2D tensor as 3D with a depth of one."""
    return [fill] * (3 - len(sizes)) + list(sizes)


def host_array(value: Any) -> Array:
    """Return `value` as a NumPy array, without a copy where that is possible."""
    try:
        return np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(value).__name__} is no array in host memory: {error}") from None


class ArrayKernels(Protocol):
    """Each device has these kernels. `ops.arrays` and `ops.functional` document and guard them."""

    def upload(self, array: Array) -> Any: ...

    def download(self, array: Any) -> Array: ...

    def zeros(self, shape: Sequence[int]) -> Any: ...

    def has_room(self, nbytes: int) -> bool: ...

    def to_planes(self, pixels: Array) -> Any: ...

    def to_pixels(self, planes: Any) -> Pending[Array]: ...

    def add_window(
        self, sums: Any, totals: Any, box: Box, values: Any, weights: Any, picks: Array
    ) -> None: ...

    def finish_mean(self, sums: Any, totals: Any, projection: Array | None) -> Any: ...

    def decide(
        self, scores: Any, tables: list[Table], labels: Array, out: Array, threshold: float | None
    ) -> Pending[None]: ...

    def run_operator(
        self, function: str, op: str, attributes: Mapping[str, Any], given: list[Any], out: Any
    ) -> Any:
        """Run one of our operators on a user's arrays. Errors call it by the name `function`."""
