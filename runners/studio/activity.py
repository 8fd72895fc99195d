"""Makes the progress of the studio's work visible to requests that ask for it."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from ..._common.progress import Pace, Progress
from .schemas import JobProgress


def reporter(show: Callable[[JobProgress], object]) -> Progress:
    """Return a progress callback that hands each report to `show`, with the time left."""
    pace = Pace()

    def report(stage: str, done: int, total: int | None) -> None:
        left = pace.seconds_left(stage, done, total)
        show(JobProgress(stage=stage, done=done, total=total, seconds_left=left))

    return report


class Activity:
    """This follows slow work that is no job, such as a download for the first preview."""

    def __init__(self) -> None:
        self._latest: dict[int, deque[JobProgress]] = {}

    def current(self) -> list[JobProgress]:
        return [latest[0] for latest in list(self._latest.values()) if latest]

    @contextlib.contextmanager
    def watched(self) -> Iterator[Progress]:
        """Yield a progress callback whose latest report is listed until the block ends."""
        latest = deque[JobProgress](maxlen=1)
        self._latest[id(latest)] = latest
        try:
            yield reporter(latest.append)
        finally:
            del self._latest[id(latest)]
