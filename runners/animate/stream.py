"""Frames in, frames out."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .driving.extractor import MotionExtractor
from .driving.references import References
from .images import Image
from .media.frame import TimedFrame
from .media.inputs import as_image
from .render.renderer import FramePair, Renderer
from .render.scenes import Scene


class Stream:
    """Animates one portrait from frames that arrive one at a time. Get it from `Animator.stream`.

    A result depends only on the frames so far. Use a stream from one thread at a time.
    """

    def __init__(
        self,
        scene: Scene,
        begin: Callable[[], tuple[MotionExtractor, References, Renderer]],
        rate: Fraction,
    ) -> None:
        self._scene, self._begin, self._step = scene, begin, 1 / rate
        self._time = -self._step
        self.reset()

    def reset(self) -> None:
        """Choose the driving face anew, and count motion from its next neutral frame."""
        self._extractor, self._references, self._renderer = self._begin()
        self._found = False

    @property
    def face_found(self) -> bool:
        """Whether the last frame showed the driving face. If not, its last motion was held."""
        return self._found

    def push(self, frame: Any, time: float | None = None) -> Image:
        """The portrait as this (height, width, 3) uint8 RGB frame moves it.

        Give `time`, in seconds on any clock, if frames are dropped or come unevenly.
        """
        self._time = self._time + self._step if time is None else Fraction(time)
        given = TimedFrame(as_image(frame, "frame"), self._time, self._step)
        driving = self._references.for_live(self._extractor.extract(given))
        self._found = all(driving.faces)
        pair = FramePair(driving.time, driving.duration, driving, self._scene)
        (result,) = self._renderer.push(pair)
        return result.image.copy()
