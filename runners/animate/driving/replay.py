"""Lets many portraits share one pass over a driver."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Generator, Iterator

from ...._common.errors import OutputError, VoxwarpError
from ...._common.progress import Monitor
from ..media.frame import TimeSpan
from .driver import ChosenReferences, Driver, DrivingFrame


class ReplayedDriver:
    """Measures each frame once, however often it is asked for. Take one pass at a time.

    Frames wait in a temporary file that has no name, so memory stays flat and nothing but this
    object ever writes what it reads.
    """

    def __init__(self, driver: Driver, stack: contextlib.ExitStack) -> None:
        self.timeline, self._driver, self._stack = driver.timeline, driver, stack
        self._surveyed = False
        self._references: ChosenReferences | None = None
        self._unread: Generator[DrivingFrame] | None = None
        self._failure: VoxwarpError | None = None
        with self._keeping():
            self._kept = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._count = 0

    def survey(self, span: TimeSpan, monitor: Monitor) -> None:
        if not self._surveyed:
            with self._keeping():
                self._driver.survey(span, monitor)
        self._surveyed = True

    def references(self) -> ChosenReferences:
        if self._references is None:
            self._references = self._driver.references()
        return self._references

    def driving_frames(self, span: TimeSpan) -> Generator[DrivingFrame]:
        self._kept.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._kept)
        if self._unread is None:
            self._unread = self._driver.driving_frames(span)
            self._stack.callback(self._unread.close)
        with self._keeping():
            for frame in self._unread:
                pickle.dump(frame, self._kept)
                self._kept.flush()
                self._count += 1
                yield frame

    @contextlib.contextmanager
    def _keeping(self) -> Iterator[None]:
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
