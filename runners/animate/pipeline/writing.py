"""Runs a job into a file, and sums up the result."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from ...._common.errors import UsageError
from ..call import Call
from ..driving.motion_file import saving_motion
from ..driving.poses import PoseFormat
from ..media.file import name_of
from ..media.frame import TimedFrame
from ..media.output import Destination, is_folder
from ..media.output_file import OutputFile, Writable, unused_name
from ..media.video import Track
from ..result import Animation
from .job import Job


def write(
    call: Call, job: Job, output: Writable | None, name: str, save_motion: Writable | None = None
) -> Animation:
    """The result is called `name` if `output` is None, or a folder given with a format."""
    options, source, driving, cancel = call.options, job.source, job.driving, call.monitor.cancel
    inputs = [clip.name for clip in (source, driving, call.sound) if clip and clip.name]
    inputs += filter(None, [name_of(options.background)])
    if output is None or (options.format and is_folder(output)):
        stem = str(Path(name_of(output) or "", name))
        output = unused_name(stem, f".{options.format or ('png' if job.still else 'mp4')}")
    destination = Destination(output, options.format, still=job.still, inputs=inputs)
    if call.sound:
        destination.check_holds_sound()
    order = {"driving": (driving, source), "source": (source, driving)}.get(options.audio, ())
    sound = call.sound or next((clip for clip in order if clip.sound), None)
    count, start, end, shape = 0, Fraction(0), Fraction(0), (0, 0)

    def counted(frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
        nonlocal count, start, end, shape
        for count, frame in enumerate(frames, 1):
            start = frame.time if count == 1 else start
            end, shape = frame.time + frame.duration, frame.image.shape
            with call.watch.stage("encode"):
                yield frame

    with contextlib.ExitStack() as stack:
        if save_motion is not None:
            motion = OutputFile(save_motion, "save_motion")
            if not job.driven:
                raise UsageError("--save-motion needs a driver")
            if motion.same_as(destination.file):
                raise UsageError(f"{motion.name}: is named for both the motion and the result")
            motion.check(inputs)
            stored = PoseFormat() if job.posed else call.engine
            job.record = stack.enter_context(saving_motion(motion, stored, driving))
        job.prepare(stack)
        if driving.live and cancel:
            stack.enter_context(destination.keeping_existing_if(cancel.is_set))
        frames = stack.enter_context(contextlib.closing(job.frames(watched=destination.live)))
        track = Track(job.clock, source.colour, sound, source.still and options.pastes)
        destination.write(counted(frames), track)
    ends = [clip.cut_short_at for clip in (driving, source) if clip.cut_short_at is not None]
    return Animation(
        output=destination.path,
        engine=call.engine.name,
        device=call.loader.settings.device,
        frames=count,
        width=shape[1],
        height=shape[0],
        duration=0.0 if job.still else float(end - start),
        faces=job.faces,
        no_driving_face=job.driver_absent.ranges,
        no_source_face=job.source_absent.ranges,
        cut_short_at=float(min(ends)) if ends else None,
        dropped_frames=driving.dropped,
        elapsed=time.perf_counter() - call.watch.began,
        stage_seconds=dict(call.watch.seconds),
    )
