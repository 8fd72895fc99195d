"""Pairs the frames of a source with a driver's."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

from ..driving.driver import DrivingFrame
from ..media.frame import Timeline
from ..render.scenes import Scene

log = logging.getLogger("voxwarp")

Pair = tuple[DrivingFrame, Scene]
"""The driver's motion, with the time of the output frame, and the source's frame."""


def paired_by_time(
    frames: Iterator[DrivingFrame],
    driving: Timeline,
    scenes: Iterator[Scene],
    source: Timeline,
    *,
    quiet: bool,
) -> Iterator[Pair]:
    """Pair each source frame with the driving frame that shows at its time, while both last.

    Unless `quiet`, say which of them ended first.
    """
    frame, began = next(frames, None), False
    for scene in scenes:
        time, duration = scene.frame.time, scene.frame.duration
        # A cut must reset the smoothing even if its first frame falls between two output frames.
        restarts = set() if began else _restarts(frame)
        while frame and not driving.still:
            if frame.time + frame.duration > time + min(duration, frame.duration) / 2:
                break
            restarts |= _restarts(frame := next(frames, None))
        if frame is None:
            break
        began = True
        faces = [f and replace(f, restarted=i in restarts) for i, f in enumerate(frame.faces)]
        yield DrivingFrame(time, duration, faces, frame.crops), scene
    if began and not driving.still and (frame is None or next(frames, None)) and not quiet:
        shorter = driving if frame is None else source
        log.info("%s is the shorter clip, and sets the length", shorter.name)


def _restarts(frame: DrivingFrame | None) -> set[int]:
    return {i for i, face in enumerate(frame.faces if frame else []) if face and face.restarted}
