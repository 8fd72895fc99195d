"""Defines a timed frame, and what all sources of frames have in common."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from ...._common.errors import InputError, UsageError
from ..images import Image
from .file import InputFile

log = logging.getLogger("voxwarp")

MAX_PIXELS = 64_000_000
MAX_SIDE = 16_384
SYNTHETIC = "Synthetic media: animated by voxwarp"
"""Every output says this in its metadata."""

DEFAULT_RATE = Fraction(25)

T = TypeVar("T", bound=Any)


@dataclass(frozen=True)
class TimedFrame:
    """An upright picture, shown from `time` for `duration` seconds."""

    image: Any
    """An `Image`. Within a reader it is the decoder's own picture, until that is converted."""
    time: Fraction
    duration: Fraction


@dataclass(frozen=True)
class Colour:
    """How a video codes colour, in FFmpeg's numbers. The default is BT.709 in limited range."""

    matrix: int = 1
    range: int = 1
    primaries: int = 1
    transfer: int = 1


@dataclass(frozen=True)
class TimeSpan:
    """A part of a clip, in seconds from its first frame."""

    start: Fraction = Fraction(0)
    end: Fraction | None = None

    @classmethod
    def of(cls, start: float, duration: float | None = None) -> TimeSpan:
        first = Fraction(start).limit_denominator(10**6)
        if duration is None:
            return cls(first)
        return cls(first, first + Fraction(duration).limit_denominator(10**6))

    def cut(self, items: Iterable[T]) -> Generator[T]:
        """Yield the items that lie in this span, and read no further than its end."""
        for item in items:
            # A frame belongs to the span that holds its middle, so rounded stamps do no harm.
            middle = item.time + item.duration / 2
            if self.end is not None and middle > self.end:
                return
            if middle > self.start:
                yield item


class Timeline:
    """The timing of a source or a driver."""

    still = False
    live = False
    """A camera, a pipe or a stream: each frame is drawn without looking at later ones."""
    rate = DEFAULT_RATE
    """Frames a second, on average."""
    tick = 1 / DEFAULT_RATE
    """The unit of its time stamps, in seconds."""
    length: Fraction | None = None
    sound: InputFile | None = None
    """The file that holds the sound, if there is any."""
    origin = Fraction(0)
    """The time of the first frame on the sound's clock."""
    cut_short_at: Fraction | None = None
    """Set once a truncated file has been read to its end."""
    dropped = 0

    def __init__(self, name: str, rate: Fraction = DEFAULT_RATE, frames: int | None = None) -> None:
        """Describe frames that come at a steady rate."""
        self.name, self.rate, self.tick = name, rate, 1 / rate
        self.length = None if frames is None else frames / rate

    def end_of(self, span: TimeSpan) -> Fraction | None:
        """Return when the span or the input ends, whichever comes first, if that is known."""
        ends = (self.cut_short_at, self.length, span.end)
        return min((end for end in ends if end is not None), default=None)

    def count(self, span: TimeSpan) -> int | None:
        """Estimate how many frames the span holds."""
        end = self.end_of(span)
        return None if end is None else max(round((end - span.start) * self.rate), 1)

    def warn_if_cut_short(self) -> None:
        if self.cut_short_at is not None:
            of = f" of {float(self.length):.2f} s" if self.length else ""
            read = f"only the first {float(self.cut_short_at):.2f} s{of} could be read"
            log.warning("%s: is cut short or damaged; %s", self.name, read)


class Footage(Timeline):
    """Anything that gives pictures in time: a still, a clip, a camera or a caller's arrays."""

    colour = Colour()
    repeatable = True
    """Whether `frames` can be called more than once."""

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        raise NotImplementedError


class Still(Footage):
    still = True

    def __init__(self, image: Image, name: str) -> None:
        self.image, self.name = image, name

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        yield TimedFrame(self.image, Fraction(0), self.tick)

    def count(self, span: TimeSpan) -> int:
        return 1


def frame_rate(fps: float) -> Fraction:
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps is {fps}; it must be between 0.01 and 1000")
    return Fraction(fps).limit_denominator(1001)


def check_size(width: int, height: int, name: str) -> None:
    if min(width, height) < 1:
        raise InputError(f"{name}: has no pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise too_large(name, f"{width}x{height} pixels")


def too_large(name: str, size: str) -> InputError:
    return InputError(
        f"{name}: has {size}; the limit is {MAX_PIXELS // 10**6} million, and {MAX_SIDE} a side"
    )
