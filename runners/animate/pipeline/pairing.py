"""Pairs the frames of a source video with a driver's."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

from ..driving.driver import DrivingFrame
from ..media.frame import Timeline
from ..render.renderer import FramePair
from ..render.scenes import Scene

log = logging.getLogger("voxwarp")


def paired_by_time(
    frames: Iterator[DrivingFrame], driving: Timeline, scenes: Iterator[Scene], source: Timeline
) -> Iterator[FramePair]:
    """Pair each source frame with the driving frame that shows at its time, while both last."""
    frame, began = next(frames, None), False
    for scene in scenes:
        time, duration = scene.frame.time, scene.frame.duration
        while frame and not driving.still:
            if frame.time + frame.duration > time + min(duration, frame.duration) / 2:
                break
            frame = _inheriting_restarts(next(frames, None), frame)
        if frame is None:
            break
        began = True
        yield FramePair(time, duration, frame, scene)
        frame = replace(frame, faces=[f and replace(f, restarted=False) for f in frame.faces])
    if began and not driving.still and (frame is None or next(frames, None)):
        shorter = driving if frame is None else source
        log.info("%s is the shorter clip, and sets the length", shorter.name)


def _inheriting_restarts(frame: DrivingFrame | None, skipped: DrivingFrame) -> DrivingFrame | None:
    """A cut must reset the smoothing even if its first frame falls between two output frames."""
    restarts = {index for index, face in enumerate(skipped.faces) if face and face.restarted}
    if frame is None or not restarts:
        return frame
    faces = [
        face and replace(face, restarted=face.restarted or index in restarts)
        for index, face in enumerate(frame.faces)
    ]
    return replace(frame, faces=faces)
