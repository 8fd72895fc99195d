"""Animates a portrait from frames or from sound that the caller pushes."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from fractions import Fraction
from typing import Any

from ...models.voice.timing import SAMPLE_RATE
from .arguments import naming_arguments
from .call import Call
from .driving.driver import Driver, DrivingFrame
from .driving.extractor import MotionExtractor
from .driving.voice.drivers import VoiceMotion
from .images import Image
from .media.frame import TimedFrame, Timeline
from .media.inputs import Input, as_image
from .media.sound import SampleConverter
from .pipeline.inputs import open_source
from .pipeline.job import Job

_NOT_FOR_STREAMS = (
    *("reference", "start", "duration", "audio", "format", "steady_eyes", "voice", "idle"),
)


class _PushedJob(Driver):
    """Runs a job by hand. It is that job's driver, and gives it each frame that is pushed."""

    def __init__(self, call: Call, source: Input, *, poses: bool) -> None:
        call.options.refuse(_NOT_FOR_STREAMS, "does not go with a stream")
        self.timeline, self.gives_poses = Timeline(), poses
        self.timeline.name, self.timeline.live = "the stream", True
        self._call, self._source = call, open_source(call, source, still_for="a stream")
        self.restart()

    def restart(self) -> None:
        self._job = Job(self._call, self._source, self)
        self._job.prepare()
        self._drawn, self._warned = self._job.drawn(), False

    def frames(self) -> Generator[DrivingFrame]:
        while True:
            yield self._frame

    def set_controls(self, given: Mapping[str, Any]) -> None:
        """Draw with these controls from now on, and the others as the stream was made with."""
        call, controls = self._call, self._call.controls.updated(given)
        if controls != self._job.renderer.controls:
            call.engine.check(call.options, controls, still_by_video=True)
            call.load(controls)
            self._warned = self._warned or self._source.still_scene.warn_of_shortfalls(controls)
            self._job.renderer.controls = controls

    def draw(self, frame: DrivingFrame) -> Image:
        self._frame = frame
        try:
            return next(self._drawn).image.copy()
        except BaseException:
            self.restart()  # The error has ended the job.
            raise


class Stream:
    """Animates one portrait from frames that arrive one at a time. Get it from `Animator.stream`.

    A result depends only on the frames so far. Use a stream from one thread at a time.
    """

    def __init__(self, call: Call, source: Input) -> None:
        self._call, self._job = call, _PushedJob(call, source, poses=False)
        self._extractor, self._found = MotionExtractor(call, self._job.timeline), False
        self._time = -1 / call.rate

    def reset(self) -> None:
        """Choose the driving face anew, and count motion from its next neutral frame."""
        self._job.restart()
        self._extractor, self._found = MotionExtractor(self._call, self._job.timeline), False

    @property
    def face_found(self) -> bool:
        """Whether the last frame showed the driving face. If not, its last motion was held."""
        return self._found

    @naming_arguments()
    def push(self, frame: Any, time: float | None = None, **controls: float | None) -> Image:
        """Return the portrait as this (height, width, 3) uint8 RGB frame moves it.

        Give `time`, in seconds on any clock, if frames are dropped or come unevenly. `controls`
        such as `smile=0.5` hold for this frame; the others are as the stream was made with.
        """
        self._job.set_controls(controls)
        step = 1 / self._call.rate
        self._time = self._time + step if time is None else Fraction(time)
        driving = self._extractor.extract(TimedFrame(as_image(frame, "frame"), self._time, step))
        self._found = all(driving.faces)
        return self._job.draw(driving)


class VoiceStream:
    """Animates one portrait from sound that arrives in chunks. Get it from `Animator.voice_stream`.

    Frame n shows the time n / fps of the sound, and comes once 200 ms past that have been pushed.
    Use a stream from one thread at a time.
    """

    def __init__(self, call: Call, source: Input, sample_rate: int) -> None:
        self._converter = SampleConverter(sample_rate, SAMPLE_RATE)
        self._job = _PushedJob(call, source, poses=True)
        self._motion = VoiceMotion(call, call.rate, live=True)

    @naming_arguments()
    def push(self, samples: Any, **controls: float | None) -> list[Image]:
        """Return the frames that are now ready, if any. Push silence to keep them coming.

        `samples` is an array of floats from -1 to 1 or of int16, of shape (n,) or (n, channels),
        or the bytes of mono 16-bit PCM. `controls` such as `smile=0.5` hold for these frames.
        """
        self._job.set_controls(controls)
        return self._draw(self._converter.convert(samples), flush=False)

    @naming_arguments()
    def flush(self) -> list[Image]:
        """Return the frames that still wait for more sound, as if silence followed."""
        return self._draw(self._converter.flush(), flush=True)

    def _draw(self, samples: Any, *, flush: bool) -> list[Image]:
        return [self._job.draw(frame) for frame in list(self._motion.push(samples, flush=flush))]
