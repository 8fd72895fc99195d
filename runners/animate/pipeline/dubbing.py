"""Makes a clip and the speech that dubs it equally long, so that nothing of either is lost."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from fractions import Fraction

from ..driving.driver import DrivingFace, DrivingFrame
from ..media.frame import Footage, TimedFrame, Timeline, TimeSpan

log = logging.getLogger("voxwarp")

_RELAXING_SECONDS = 0.06
_UNHEARD = Fraction(1, 50)
"""Encoders pad a sound. So many seconds at its end are not worth another frame."""
_REVERSED_BYTES, _REVERSED_SECONDS = 256 << 20, Fraction(4)
"""A clip is played backwards in pieces that are decoded forwards, and are at most this large."""


def then_at_rest(poses: Iterator[DrivingFrame]) -> Iterator[DrivingFrame]:
    """Yield the poses, and then ease the last one into rest and hold that for ever."""
    last = None
    for last in poses:
        yield last
    if last is None:
        return
    for step in itertools.count(1):
        left = math.exp(-step * last.duration / _RELAXING_SECONDS)
        faces = [f and DrivingFace({k: left * v for k, v in f.motion.items()}) for f in last.faces]
        yield DrivingFrame(last.time + step * last.duration, last.duration, faces)


def lengthened(clip: Footage, span: TimeSpan, speech: Timeline) -> Generator[TimedFrame]:
    """Yield the span's frames, and then play them backwards and forwards until the speech ends."""
    first = last = None
    for last in clip.frames(span):
        first = last.time if first is None else first
        yield last
    if first is None or last is None:
        return
    time, end = last.time + last.duration, (speech.end_of(span) or 0) - _UNHEARD
    if time >= end or (span.end is not None and time + last.duration / 2 > span.end):
        return
    more = "plays backwards and forwards" if clip.repeatable else "holds its last frame"
    log.info("%s is shorter than the speech, so it %s from %.2f s on", clip.name, more, time)
    with contextlib.closing(_to_and_fro(clip, span, first, last)) as frames:
        while time < end:
            frame = next(frames, last)
            yield replace(frame, time=time)
            time += frame.duration


def _to_and_fro(
    clip: Footage, span: TimeSpan, first: Fraction, last: TimedFrame
) -> Generator[TimedFrame]:
    """Yield the frames from the last but one to the first, back to the last, and so on."""
    piece = min(max(_REVERSED_BYTES // last.image.nbytes, 1) / clip.rate, _REVERSED_SECONDS)
    while clip.repeatable and first < last.time:
        start = last.time
        while start > first:
            start, end = max(start - piece, first), start
            yield from reversed(list(clip.frames(TimeSpan(start, end))))
        yield from itertools.islice(clip.frames(span), 1, None)
