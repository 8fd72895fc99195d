"""Keeps a driver's motion, so that several sources can follow it."""

from __future__ import annotations

import contextlib
import functools
import pickle
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

from ...._common.errors import OutputError, VoxwarpError
from .driver import Driver, DrivingFrame


class ReplayedDriver(Driver):
    """Measures each frame once, however often it is asked for. Take one pass at a time.

    Frames wait in a temporary file that has no name, so memory stays flat and nothing but this
    object ever writes what it reads.
    """

    def __init__(self, driver: Driver, stack: contextlib.ExitStack) -> None:
        self.timeline = driver.timeline
        self._survey, self._references = map(functools.cache, (driver.survey, driver.references))
        self._unread = stack.enter_context(contextlib.closing(driver.frames()))
        self._failure: VoxwarpError | None = None
        with self._failing_alike():
            self._kept = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._count = 0

    def survey(self) -> None:
        with self._failing_alike():
            self._survey()

    def references(self) -> Any:
        return self._references()

    def frames(self) -> Generator[DrivingFrame]:
        self._kept.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._kept)
        with self._failing_alike():
            for frame in self._unread:
                pickle.dump(frame, self._kept)
                self._kept.flush()
                self._count += 1
                yield frame

    @contextlib.contextmanager
    def _failing_alike(self) -> Iterator[None]:
        """A driver that failed once fails again at the same place, without being read again."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            self._failure = OutputError(f"{tempfile.gettempdir()}: can't be written: {error}")
            raise self._failure from error
        except VoxwarpError as error:
            self._failure = error
            raise
