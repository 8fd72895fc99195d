"""Reads cameras and pipes, whose frames arrive at their own pace."""

from __future__ import annotations

import contextlib
import itertools
import logging
import sys
import threading
import time
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from ...._common.errors import InputError
from .decode import Decoder, open_for_reading
from .frame import Footage, TimedFrame, TimeSpan

log = logging.getLogger("voxwarp")

_POLL_SECONDS = 0.1
_PIPE_PATIENCE = 0.1
"""A live output may fall this many seconds behind a pipe's own clock before frames are dropped."""


class Live(Footage):
    """A thread reads frames into one slot. A frame that has waited too long is replaced."""

    live = True
    repeatable = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._changed = threading.Condition()
        self._slot: TimedFrame | None = None
        self._stopped = False
        self._error: BaseException | None = None
        self._until: threading.Event | None = None

    def start(self, until: threading.Event | None, *, watched: bool) -> None:
        """Get ready on the caller's thread. Setting `until` later ends the footage.

        `watched` says that the result is shown as it is drawn, and must not lag.
        """
        self._until, self._watched = until, watched

    def stop(self) -> None:
        """End the footage, as if its source had run out. Any thread may call this."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        reader = threading.Thread(target=self._fill, args=(span,), name="live", daemon=True)
        reader.start()
        try:
            yield from iter(self._take, None)
        finally:
            self.stop()
            reader.join(5 * _POLL_SECONDS)  # a read from a silent pipe never returns
        if self._error:
            raise self._error

    def _capture(self) -> Generator[TimedFrame]:
        raise NotImplementedError

    def _patience(self, due: float) -> float | None:
        """Return how many seconds a frame that is `due` may wait for the slot. None is for ever."""
        return 0

    def _take(self) -> TimedFrame | None:
        with self._changed:
            while not (self._until and self._until.is_set()):
                if self._slot or self._stopped:
                    frame, self._slot = self._slot, None
                    self._changed.notify_all()
                    return frame
                self._changed.wait(_POLL_SECONDS)
            return None

    def _fill(self, span: TimeSpan) -> None:
        zero = None
        try:
            with contextlib.closing(self._capture()) as frames:
                for frame in span.cut(itertools.takewhile(lambda _: not self._stopped, frames)):
                    zero = time.monotonic() - float(frame.time) if zero is None else zero
                    with self._changed:
                        wait = self._patience(zero + float(frame.time))
                        self._changed.wait_for(lambda: not self._slot or self._stopped, wait)
                        self.dropped += self._slot is not None and not self._stopped
                        self._slot = frame
                        self._changed.notify_all()
        except BaseException as error:
            self._error = error
        finally:
            self.stop()


class Pipe(Live):
    """A video stream on standard input or in a named pipe. Its writer waits while we draw."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(str(path) if path else "standard input")
        self._path = path

    def _patience(self, due: float) -> float | None:
        return due + _PIPE_PATIENCE - time.monotonic() if self._watched else None

    def _capture(self) -> Generator[TimedFrame]:
        if self._path is None and sys.stdin.isatty():
            raise InputError("standard input is a terminal; pipe a video into it")
        unreadable = InputError(
            f"{self.name}: holds no video that can be read from a pipe; "
            "send Matroska, WebM, MPEG-TS, NUT or Y4M"
        )
        # Unbuffered, so that a read returns what has arrived and holds no lock at exit.
        target = self._path or sys.stdin.fileno()
        with open(target, "rb", buffering=0, closefd=bool(self._path)) as file:
            try:
                container = open_for_reading(file, analyzeduration="100000", fpsprobesize="2")
            except (av.FFmpegError, OSError) as error:
                raise unreadable from error
            with container:
                decoder = Decoder(container, self.name, exact=False)
                self.rate, self.tick, origin = decoder.rate, decoder.tick, None
                if container.streams.audio:
                    log.warning("%s: the sound of a pipe is not carried over", self.name)
                for picture, stamp in decoder.pictures():
                    origin = stamp if origin is None else origin
                    image = decoder.image(picture)
                    yield TimedFrame(image, stamp - origin, decoder.duration(picture))
                if origin is None:
                    raise unreadable


class Camera(Live):
    rate = Fraction(30)
    tick = Fraction(1, 1000)

    def __init__(self, device: int | str, name: str) -> None:
        super().__init__(name)
        self._device = device

    def start(self, until: threading.Event | None, *, watched: bool) -> None:
        """Open the camera here, because macOS can ask for permission only on the main thread."""
        super().start(until, watched=watched)
        # OpenCV's own complaints would bury our line. Its switch for them moved in 4.13.
        switch: Any = getattr(cv2.utils, "logging", cv2)
        level = switch.setLogLevel(0)
        self._camera = cv2.VideoCapture(self._device)
        switch.setLogLevel(level)

    def _capture(self) -> Generator[TimedFrame]:
        try:
            working, image = self._camera.read() if self._camera.isOpened() else (False, None)
            if not working:
                raise InputError(f"{self.name}: no such camera, or it is in use or not permitted")
            zero, ticks = time.monotonic(), 0
            while working:
                rgb = cv2.cvtColor(np.asarray(image), cv2.COLOR_BGR2RGB)
                yield TimedFrame(rgb, ticks * self.tick, 33 * self.tick)
                working, image = self._camera.read()
                ticks = max(round((time.monotonic() - zero) / self.tick), ticks + 1)
            self.cut_short_at = ticks * self.tick
        finally:
            self._camera.release()
