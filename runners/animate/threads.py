"""Runs the pipeline's stages on threads of their own, and times them."""

from __future__ import annotations

import contextlib
import contextvars
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def ahead(items: Generator[T], depth: int = 2, *, eager: bool = False) -> Iterator[Iterator[T]]:
    """Make the items on another thread, up to `depth` before they are taken.

    An error is raised at its place among them. Unless `eager`, the second item is begun only when
    it is asked for, so that the first has the cores to itself. Only that thread touches `items`.
    """
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    stop, run_on = threading.Event(), threading.Event()

    def work() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((item,))
                    if not eager:
                        run_on.wait()
                    if stop.is_set():
                        break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def taken() -> Iterator[T]:
        for entry in iter(ready.get, None):
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            run_on.set()

    context = contextvars.copy_context()  # so that a log handler can tell whose work this is
    thread = threading.Thread(target=context.run, args=[work], name="voxwarp-stage", daemon=True)
    try:
        thread.start()
        yield taken()
    finally:
        stop.set()
        run_on.set()
        while thread.is_alive():
            while not ready.empty():
                ready.get()
            thread.join(_POLL_SECONDS)


class Stopwatch:
    """The seconds spent in each stage. Stages overlap, so they add up to more than the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.began, self._lock = time.perf_counter(), threading.Lock()

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - began

    def timed(self, items: Generator[T], name: str) -> Generator[T]:
        """Yield the items, and count the time that it takes to make them under this stage."""
        with contextlib.closing(items):
            while True:
                with self.stage(name):
                    item = next(items, None)
                if item is None:
                    return
                yield item
