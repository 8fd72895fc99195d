"""What the work on one scan may use."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...._common.errors import InputError
from ...._common.progress import Monitor
from ....ops.core.system import memory_bytes
from ..memory import gigabytes
from .sessions import Sessions

_RUNTIME = 260 << 20  # the interpreter, the libraries and the pieces that are being resampled
_USUAL = 3_500_000_000
_USUAL_SUMS = 750_000_000  # however large the rest is: with less, too many windows run twice


@dataclass(frozen=True)
class RunContext:
    """Sessions, a monitor and a memory budget. It is handed down, and knows nothing of the caller.

    `limit` is the most bytes that the process may take; None means what the machine gives. `held`
    are those that stay in use meanwhile, such as the scan's and its labels'.
    """

    sessions: Sessions
    monitor: Monitor = field(default_factory=Monitor)
    name: str = "the scan"
    limit: int | None = None
    held: int = 0

    def holding(self, size: int) -> RunContext:
        """The context for work during which `size` more bytes are in use. It checks nothing."""
        return replace(self, held=self.held + size)

    def room(self, taken: int) -> int:
        """What window sums should stay within, once `taken` is gone too."""
        left = (self.limit or memory_bytes()) - _RUNTIME - self.held - taken
        usual = max(_USUAL - _RUNTIME - self.held - taken, _USUAL_SUMS)
        return left if self.limit else min(left, usual)

    def reserve(self, size: int) -> None:
        """Call it before taking `size` bytes. It refuses the scan if they are not there."""
        needed, limit = _RUNTIME + self.held + size, self.limit or memory_bytes()
        if needed > limit:
            source = "the memory limit is" if self.limit else "this machine gives"
            raise InputError(
                f"{self.name}: needs at least {gigabytes(needed + 5e6)} of memory with this model, "
                f"and {source} {gigabytes(limit)}"
            )
