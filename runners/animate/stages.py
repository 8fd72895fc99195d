"""Runs the pipeline's stages side by side, and times them."""

from __future__ import annotations

import contextlib
import contextvars
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.05


def ahead(items: Generator[T], depth: int = 2) -> Generator[T]:
    """The same items, made on another thread while the caller works, up to `depth` in advance.

    The first item gets the cores to itself: the second is begun only when it is asked for.
    """
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    stop, run_on = threading.Event(), threading.Event()

    def work() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((item,))
                    run_on.wait()
                    if stop.is_set():
                        break
        except BaseException as error:
            ready.put(error)
        else:
            ready.put(None)

    context = contextvars.copy_context()  # so that a log handler can tell whose work this is
    thread = threading.Thread(target=context.run, args=[work], name="voxwarp-stage", daemon=True)
    thread.start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            run_on.set()
    finally:
        stop.set()
        run_on.set()
        while thread.is_alive():
            with contextlib.suppress(queue.Empty):
                while True:
                    ready.get_nowait()
            thread.join(_POLL_SECONDS)


def head_start(items: Generator[T], task: Callable[[], object], most: int) -> Generator[T]:
    """The same items, up to `most` of them made on another thread while this one does `task`.

    An error in making them is raised at its place among them. The caller closes `items`.
    """
    made: deque[T] = deque()
    done = threading.Event()

    def work() -> None:
        for item in items:
            made.append(item)
            if done.is_set() or len(made) >= most:
                return

    with ThreadPoolExecutor(1, "voxwarp-stage") as pool:
        working = pool.submit(contextvars.copy_context().run, work)
        try:
            task()
        finally:
            done.set()

    def all_items() -> Generator[T]:
        while made:
            yield made.popleft()
        working.result()
        yield from items

    return all_items()


class Stopwatch:
    """The seconds spent in each stage. Stages overlap, so they add up to more than the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - began

    def timed(self, items: Generator[T], name: str) -> Generator[T]:
        """The same items. The time that it takes to make them goes to the stage."""
        with contextlib.closing(items):
            while True:
                with self.stage(name):
                    item = next(items, None)
                if item is None:
                    return
                yield item
