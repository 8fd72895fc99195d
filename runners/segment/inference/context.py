"""What the work on one scan may use: sessions, a progress monitor and a memory budget."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...._common.errors import InputError
from ...._common.progress import Monitor
from ....ops.core.system import memory_bytes
from ..geometry.image import Array
from ..memory import gigabytes
from .sessions import Sessions

_RUNTIME = 260 << 20  # the interpreter, the libraries and the pieces that are being resampled
_USUAL = 3_500_000_000  # what a run without a limit aims to stay under
_USUAL_SUMS = 750_000_000  # however large the rest is: with less, too many windows run twice


class RunContext:
    """What a pipeline is given for one scan. It knows nothing of the caller.

    `limit` is the most bytes that the process may take, and None means what the machine gives.
    """

    def __init__(
        self,
        sessions: Sessions,
        monitor: Monitor | None = None,
        name: str = "the scan",
        limit: int | None = None,
        scan_bytes: int = 0,
    ) -> None:
        self.sessions, self.monitor, self.name = sessions, monitor or Monitor(), name
        self.memory = MemoryBudget(sessions, name, limit, scan_bytes)


class MemoryBudget:
    """Counts the large arrays of one scan while they live, and refuses work that would not fit."""

    def __init__(self, sessions: Sessions, name: str, limit: int | None, scan_bytes: int) -> None:
        self._sessions, self._name, self.limit = sessions, name, limit
        self._used = _RUNTIME + scan_bytes

    def zeros(
        self, shape: Sequence[int], dtype: DTypeLike, order: Literal["C", "F"] = "C"
    ) -> NDArray[Any]:
        """Allocate an array if it fits, and count it until it is freed."""
        self.require(math.prod(shape) * np.dtype(dtype).itemsize)
        return self.hold(np.zeros(shape, dtype, order))

    def hold(self, array: Array) -> Array:
        """Count an array that was allocated elsewhere until it is freed, and return it."""
        self._count(array.nbytes)
        weakref.finalize(array, self._count, -array.nbytes)
        return array

    def _count(self, size: int) -> None:
        self._used += size

    def require(self, size: int, *, network: int | None = None) -> None:
        """Refuse the scan unless `size` more bytes fit, for work that allocates for itself.

        If that work runs a network, `network` is its `Sessions.bytes_for`. It stands in for the
        buffers that the sessions keep now, which the run frees or uses again.
        """
        needed = self._used + size + (self._sessions.held_bytes if network is None else network)
        if needed > (limit := self.limit or memory_bytes()):
            source = "the memory limit is" if self.limit else "this machine gives"
            raise InputError(
                f"{self._name}: needs at least {gigabytes(needed + 5e6)} of memory with this "
                f"model, and {source} {gigabytes(limit)}"
            )

    def room(self, taken: int) -> int:
        """Return the bytes that window sums should stay within, once `taken` are in use too."""
        left = (self.limit or memory_bytes()) - self._used - taken
        return left if self.limit else min(left, max(_USUAL - self._used - taken, _USUAL_SUMS))
