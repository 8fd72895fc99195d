"""Runs a job into a file, and sums up the result."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from ...._common.errors import UsageError
from ...._common.files import names_folder, unused_name
from ..call import Call
from ..driving.driver import PoseFormat
from ..driving.motion_file import saving_motion
from ..media.file import OutputFile, Writable, name_of
from ..media.output import Destination
from ..media.video import Track
from .job import Job


@dataclass(frozen=True)
class Animation:
    """A summary of a finished animation. Times are seconds on the input's own clock."""

    output: Path | None
    """None if the result went into a file object."""
    engine: str
    device: str
    frames: int
    width: int
    height: int
    duration: float
    faces: int
    no_driving_face: list[tuple[float, float]]
    """Where the last motion was held."""
    no_source_face: list[tuple[float, float]]
    """Where a source video was left as it is."""
    cut_short_at: float | None
    """How far a truncated input could be read."""
    dropped_frames: int
    """Frames of a camera or a pipe that were skipped to keep up."""
    elapsed: float
    stage_seconds: dict[str, float]
    """Time spent to decode, track, render and encode. The stages overlap."""

    def describe(self) -> str:
        """Describe the result in one line: its name, size and length, and how fast it was made."""
        size = f"{self.width}x{self.height}"
        if self.duration:
            pace = self.frames / self.elapsed
            speed = f"{pace:.0f} frames a second" if pace >= 2 else f"{1 / pace:.1f} s a frame"
            size += f", {self.frames} frames, {self.duration:.2f} s (made at {speed})"
        return f"{self.output}: {size}"


def write(
    call: Call, job: Job, output: Writable | None, name: str, save_motion: Writable | None = None
) -> Animation:
    """The result is called `name` if `output` is None, or a folder given with a format."""
    options, source, driving, cancel = call.options, job.source, job.driving, call.monitor.cancel
    inputs = [source, driving, call.sound, options.background]
    if output is None or (options.format and names_folder(output)):
        stem = str(Path(name_of(output) or "", name))
        output = unused_name(stem, f".{options.format or ('png' if job.still else 'mp4')}")
    destination = Destination(output, options.format, job.still, inputs)
    if call.sound:
        destination.check_holds_sound()
    order = {"driving": (driving, source), "source": (source, driving)}.get(options.audio, ())
    sound = call.sound or next((clip for clip in order if clip.sound), None)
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
        destination.write(frames, track)
    height, width = job.last.image.shape[:2]
    ends = [clip.cut_short_at for clip in (driving, source) if clip.cut_short_at is not None]
    return Animation(
        output=destination.path,
        engine=call.engine.name,
        device=call.models.settings.device,
        frames=job.done,
        width=width,
        height=height,
        duration=0.0 if job.still else float(job.last.time + job.last.duration - job.start),
        faces=job.faces,
        no_driving_face=job.driver_absent.ranges,
        no_source_face=job.source_absent.ranges,
        cut_short_at=float(min(ends)) if ends else None,
        dropped_frames=driving.dropped,
        elapsed=time.perf_counter() - call.watch.began,
        stage_seconds=dict(call.watch.seconds),
    )
