"""Cameras and pipes: sources that don't wait for a slow reader."""

from __future__ import annotations

import contextlib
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


class Live(Footage):
    """A thread reads frames into one slot, where a newer frame replaces one that is overdue."""

    live = True
    repeatable = False
    patience: float | None = None
    """How many seconds past its own time a frame may wait for the slot. None: not at all."""

    until: threading.Event | None = None
    """Ends the footage when it is set."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._changed = threading.Condition()
        self._slot: TimedFrame | None = None
        self._stopped = False
        self._error: BaseException | None = None

    def stop(self) -> None:
        """End the footage, as if its source had run out. Any thread may call this."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        reader = threading.Thread(target=self._fill, args=(span,), name="live", daemon=True)
        reader.start()
        try:
            while frame := self._take():
                yield frame
        finally:
            self.stop()
            reader.join(5 * _POLL_SECONDS)  # a read from a silent pipe never returns
        if self._error:
            raise self._error

    def _capture(self) -> Generator[TimedFrame]:
        raise NotImplementedError

    def _take(self) -> TimedFrame | None:
        with self._changed:
            while not (self.until and self.until.is_set()):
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
                for frame in frames:
                    if self._stopped or span.is_after(frame.time, frame.duration):
                        break
                    if not span.is_before(frame.time, frame.duration):
                        zero = time.monotonic() - float(frame.time) if zero is None else zero
                        self._put(frame, zero + float(frame.time))
        except BaseException as error:
            self._error = error
        finally:
            self.stop()

    def _put(self, frame: TimedFrame, due: float) -> None:
        with self._changed:
            if self.patience is not None:
                wait = due + self.patience - time.monotonic()
                self._changed.wait_for(lambda: self._slot is None or self._stopped, wait)
            self.dropped += self._slot is not None
            self._slot = frame
            self._changed.notify_all()


class Pipe(Live):
    """A video stream on standard input or in a named pipe.

    A file can be poured in faster than it plays, so a frame is dropped only once the reader has
    fallen behind the stream's own clock.
    """

    patience = 0.1

    def __init__(self, path: Path | None) -> None:
        super().__init__(str(path) if path else "standard input")
        self._path = path

    def _capture(self) -> Generator[TimedFrame]:
        if self._path is None and sys.stdin.isatty():
            raise InputError("standard input is a terminal; pipe a video into it")
        # Unbuffered, so that a read returns what has arrived and holds no lock at exit.
        target = self._path or sys.stdin.fileno()
        with open(target, "rb", buffering=0, closefd=bool(self._path)) as file:
            try:
                container = open_for_reading(file, analyzeduration="100000", fpsprobesize="2")
            except (av.FFmpegError, OSError) as error:
                raise self._unreadable() from error
            with container:
                decoder = Decoder(container, self.name, exact=False)
                self.rate, self.tick = decoder.rate, decoder.tick
                origin = None
                for picture, stamp in decoder.pictures():
                    if origin is None:
                        origin = stamp
                        if container.streams.audio:
                            log.warning("%s: the sound of a pipe is not carried over", self.name)
                    yield TimedFrame(
                        decoder.image(picture), stamp - origin, decoder.duration(picture)
                    )
                if origin is None:
                    raise self._unreadable()

    def _unreadable(self) -> InputError:
        return InputError(
            f"{self.name}: holds no video that can be read from a pipe; "
            "send Matroska, WebM, MPEG-TS, NUT or Y4M"
        )


class Camera(Live):
    rate = Fraction(30)
    tick = Fraction(1, 1000)

    def __init__(self, device: int | str, name: str) -> None:
        super().__init__(name)
        self._device = device

    def _capture(self) -> Generator[TimedFrame]:
        # OpenCV's own complaints would bury our line. Its switch for them moved in 4.13.
        switch: Any = getattr(cv2.utils, "logging", cv2)
        level = switch.setLogLevel(0)
        camera = cv2.VideoCapture(self._device)
        switch.setLogLevel(level)
        try:
            working, image = camera.read() if camera.isOpened() else (False, None)
            if not working:
                raise InputError(f"{self.name}: no such camera, or it is in use or not permitted")
            zero, ticks = time.monotonic(), 0
            while working:
                rgb = cv2.cvtColor(np.asarray(image), cv2.COLOR_BGR2RGB)
                yield TimedFrame(np.asarray(rgb, np.uint8), ticks * self.tick, 33 * self.tick)
                working, image = camera.read()
                ticks = max(round((time.monotonic() - zero) / self.tick), ticks + 1)
            self.cut_short_at = ticks * self.tick
        finally:
            camera.release()
