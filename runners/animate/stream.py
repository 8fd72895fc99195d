"""Animates a portrait from frames that the caller pushes."""

from __future__ import annotations

from collections.abc import Generator
from fractions import Fraction
from typing import Any

from .call import Call
from .driving.driver import Driver, DrivingFrame
from .driving.extractor import MotionExtractor
from .images import Image
from .media.frame import TimedFrame, Timeline
from .media.inputs import Input, as_image
from .pipeline.inputs import open_source
from .pipeline.job import Job

_NOT_FOR_STREAMS = ("reference", "start", "duration", "audio", "format", "steady_eyes")


class _PushedDriver(Driver):
    """Gives the frame that was pushed last, whenever the job asks for one."""

    frame: DrivingFrame

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.timeline.name, self.timeline.live = "the stream", True

    def frames(self) -> Generator[DrivingFrame]:
        while True:
            yield self.frame


class Stream:
    """Animates one portrait from frames that arrive one at a time. Get it from `Animator.stream`.

    A result depends only on the frames so far. Use a stream from one thread at a time.
    """

    def __init__(self, call: Call, source: Input) -> None:
        call.options.refuse(_NOT_FOR_STREAMS, "does not go with a stream")
        self._call, self._driver = call, _PushedDriver()
        self._source = open_source(call, source, still_for="a stream")
        self._time = -1 / call.rate
        self.reset()

    def reset(self) -> None:
        """Choose the driving face anew, and count motion from its next neutral frame."""
        job = Job(self._call, self._source, self._driver)
        job.prepare()
        self._extractor = MotionExtractor(self._call, self._driver.timeline)
        self._drawn, self._found = job.drawn(), False

    @property
    def face_found(self) -> bool:
        """Whether the last frame showed the driving face. If not, its last motion was held."""
        return self._found

    def push(self, frame: Any, time: float | None = None) -> Image:
        """Return the portrait as this (height, width, 3) uint8 RGB frame moves it.

        Give `time`, in seconds on any clock, if frames are dropped or come unevenly.
        """
        step = 1 / self._call.rate
        self._time = self._time + step if time is None else Fraction(time)
        given = TimedFrame(as_image(frame, "frame"), self._time, step)
        self._driver.frame = self._extractor.extract(given)
        self._found = all(self._driver.frame.faces)
        try:
            return next(self._drawn).image.copy()
        except BaseException:
            self.reset()  # The error has ended the job.
            raise
