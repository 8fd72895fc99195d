"""A portrait that is prepared once, and then moved by hand controls, pushed frames or sound."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from ..._common.arguments import naming_arguments
from ...models.voice.timing import SAMPLE_RATE
from .call import Call
from .driving.driver import Driver, DrivingFrame
from .driving.footage import MotionExtractor
from .driving.voice.drivers import VoiceMotion
from .images import Image
from .media.frame import TimedFrame
from .media.inputs import Input, as_image
from .media.sound import SampleConverter
from .options import Controls
from .pipeline.inputs import open_driver, open_source
from .pipeline.job import Job
from .render.renderer import laid_out

_NOT_FOR_STREAMS = (
    *("reference", "start", "duration", "audio", "format", "steady_eyes", "voice", "idle"),
)


class _Prepared:
    """A still with a job that is ready to draw it, but is run by hand. `use` is for messages."""

    def __init__(self, call: Call, source: Input, driver: Driver, use: str) -> None:
        self._call, self._driver = call, driver
        self._source = open_source(call, source, still_for=use)
        self._start()

    def _start(self) -> None:
        self._job = Job(self._call, self._source, self._driver)
        self._job.prepare()
        self.warn_again()

    def warn_again(self) -> None:
        """Warn when a control next passes an engine's limit, though one has done so before."""
        self._warned = False
        self._accepted: Controls | None = None

    def _controls(self, given: Mapping[str, Any]) -> Controls:
        """Return these controls, with the others as they were at the start, ready to be drawn."""
        call, controls = self._call, self._call.controls.updated(given)
        if controls != self._accepted:
            call.engine.check(call.options, controls, still_by_video=True)
            call.load(controls)
            # A slider that is held past a limit would repeat the warning with every frame.
            self._warned = self._warned or self._source.still_scene.warn_of_shortfalls(controls)
            self._accepted = controls
        return controls

    def _draw(self, frame: DrivingFrame) -> Image:
        frame = self._job.references.for_live(frame)
        return self._job.renderer.push(frame, self._source.still_scene)[0].image.copy()


class Puppet(_Prepared):
    """A portrait that is prepared once. Get it from `Animator.puppet`. Threads may share it."""

    def __init__(self, call: Call, source: Input) -> None:
        call.options.refuse(["start", "duration", "audio"], "needs a driver")
        call.options.refuse(["idle"], "gives a video; use `animate` or `frames`")
        super().__init__(call, source, open_driver(call, None), "editing by hand")

    @naming_arguments()
    def draw(self, **controls: float | None) -> Image:
        """Return the portrait with these controls, as a new (height, width, 3) uint8 RGB array.

        They are `pitch`, `yaw`, `roll`, `eyes`, `lips`, `smile`, `brows`, `wink`, `blink`, `pout`,
        `gaze_x` and `gaze_y`. One that is left out is as `Animator.puppet` was given it.
        """
        scene, chosen = self._source.still_scene, self._controls(controls)
        targets = [face.edit(chosen) if face else None for face in scene.portraits]
        return laid_out(self._call.options, scene, *scene.draw(targets), [])


class Stream(_Prepared):
    """Animates one portrait from frames that arrive one at a time. Get it from `Animator.stream`.

    A result depends only on the frames so far. Use a stream from one thread at a time.
    """

    def __init__(self, call: Call, source: Input) -> None:
        call.options.refuse(_NOT_FOR_STREAMS, "does not go with a stream")
        super().__init__(call, source, Driver("the stream", live=True), "a stream")
        self._extractor, self._time = MotionExtractor(call, self._driver.timeline), -1 / call.rate
        self.face_found = False
        """Whether the last frame showed the driving face. If not, its last motion was held."""

    def reset(self) -> None:
        """Choose the driving face anew, and count motion from its next neutral frame."""
        self._start()
        self._extractor, self.face_found = MotionExtractor(self._call, self._driver.timeline), False

    @naming_arguments()
    def push(self, frame: Any, time: float | None = None, **controls: float | None) -> Image:
        """Return the portrait as this (height, width, 3) uint8 RGB frame moves it.

        Give `time`, in seconds on any clock, if frames are dropped or come unevenly. `controls`
        such as `smile=0.5` hold for this frame; the others are as the stream was made with.
        """
        self._job.renderer.controls = self._controls(controls)
        step = 1 / self._call.rate
        self._time = self._time + step if time is None else Fraction(time)
        driving = self._extractor.extract(TimedFrame(as_image(frame, "frame"), self._time, step))
        self.face_found = all(driving.faces)
        return self._draw(driving)


class VoiceStream(_Prepared):
    """Animates one portrait from sound that arrives in chunks. Get it from `Animator.voice_stream`.

    Frame n shows the time n / fps of the sound, and comes once 200 ms past that have been pushed.
    Use a stream from one thread at a time.
    """

    def __init__(self, call: Call, source: Input, sample_rate: int) -> None:
        self._converter = SampleConverter(sample_rate, SAMPLE_RATE)
        call.options.refuse(_NOT_FOR_STREAMS, "does not go with a stream")
        super().__init__(call, source, Driver("the stream", live=True, poses=True), "a stream")
        self._motion = VoiceMotion(call, call.rate, live=True)

    @naming_arguments()
    def push(self, samples: Any, **controls: float | None) -> list[Image]:
        """Return the frames that are now ready, if any. Push silence to keep them coming.

        `samples` is an array of floats from -1 to 1 or of int16, of shape (n,) or (n, channels),
        or the bytes of mono 16-bit PCM. `controls` such as `smile=0.5` hold for these frames.
        """
        self._job.renderer.controls = self._controls(controls)
        return list(map(self._draw, self._motion.push(self._converter.convert(samples))))

    @naming_arguments()
    def flush(self) -> list[Image]:
        """Return the frames that still wait for more sound, as if silence followed."""
        return list(map(self._draw, self._motion.push(self._converter.flush(), flush=True)))
