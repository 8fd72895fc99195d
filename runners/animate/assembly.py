"""Opens the inputs of one call, and puts together the parts that it needs."""

from __future__ import annotations

import contextlib
import os
import re
import time
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from ..._common.errors import UsageError
from ..._common.progress import Monitor
from .driving.driver import Driver, NoDriver
from .driving.extractor import MotionExtractor
from .driving.footage import FootageDriver
from .driving.motion_file import open_recording, saving_motion
from .driving.recording import RecordedDriver
from .driving.references import References
from .engines.loader import EngineLoader
from .engines.protocol import Engine
from .media.file import as_file, name_of
from .media.frame import DEFAULT_RATE
from .media.inputs import Arrays, Input, open_footage, open_input
from .media.output import Destination, is_folder
from .media.output_file import OutputFile, Writable, unused_name
from .media.sound import SoundFile
from .options import Controls, Options
from .pipeline.job import LIVE_SMOOTHING, AnimationJob
from .puppet import Puppet
from .render.renderer import Renderer
from .render.scenes import Scene, SceneBuilder
from .result import Animation
from .stages import Stopwatch
from .tracking import FaceFinder

_WITHOUT_DRIVER = (
    *("face", "stitching", "max_size", "paste_back", "side_by_side", "start", "duration", "audio"),
    "format",
    *("crop", "crop_scale", "crop_x", "crop_y", "crop_rotation"),
)
_FOR_VIDEOS = ("start", "duration", "audio")


class Assembly:
    def __init__(
        self, loader: EngineLoader, options: Options, controls: Controls, monitor: Monitor
    ) -> None:
        self._loader, self.options, self.controls, self.monitor = loader, options, controls, monitor
        self._watch = Stopwatch()

    @property
    def engine(self) -> Engine:
        return self._loader.engine(self.options, self.monitor)

    @cached_property
    def sound(self) -> SoundFile | None:
        """The sound that was given apart from the inputs."""
        file = as_file(self.options.audio_file, "audio")
        return SoundFile(file) if file else None

    def check(self) -> None:
        """Fail now for what is wrong whatever the inputs are."""
        _ = self.engine, self.sound

    def load(self) -> None:
        self._loader.load(self.options, self.controls, self.monitor)

    def scene_builder(
        self, source: Input, rate: Fraction = DEFAULT_RATE, *, any_controls: bool = False
    ) -> SceneBuilder:
        """With `any_controls`, the face is looked for in case its openings are set later."""
        source = open_input(source, "source")
        if recording := open_recording(source):
            raise UsageError(f"{recording.name}: is a motion file; the portrait comes first")
        footage, options = open_footage(source, "source", rate, exact=True), self.options
        measured = any_controls or options.measures_openness or self.controls.sets_openness
        wanted = (options.crop or measured) and not self._loader.settings.animal
        return SceneBuilder(
            self.engine, self._loader.finder(wanted, self.monitor), options, footage
        )

    def driver(self, driving: Input | None, rate: Fraction) -> Driver:
        if driving is None:
            self._check_without_driver()
            return NoDriver()
        driving = open_input(driving, "driving")
        if recording := open_recording(driving):
            return RecordedDriver(recording, self.engine, self.options)
        footage = open_footage(driving, "driving", rate, exact=False)
        return FootageDriver(
            footage, self.engine, self._driving_finder(), self.options, self._watch
        )

    def job(self, builder: SceneBuilder, driver: Driver) -> AnimationJob:
        moved = isinstance(driver, NoDriver) or not driver.timeline.still
        self.engine.check(
            self.options, self.controls, still_by_video=builder.source.still and moved
        )
        self._watch.seconds.clear()
        return AnimationJob(builder, driver, self.options, self.controls, self._watch)

    def write(
        self,
        job: AnimationJob,
        output: Writable | None,
        name: str,
        save_motion: Writable | None,
        began: float,
    ) -> Animation:
        """Run the job. The result gets `name` if `output` is None, or a folder with a `format`."""
        format, sound, cancel = self.options.format, self.sound, self.monitor.cancel
        inputs = [clip.name for clip in (job.source, job.driving, sound) if clip and clip.name]
        if output is None or (format and is_folder(output)):
            stem = str(Path(name_of(output) or "", name))
            output = unused_name(stem, f".{format or ('png' if job.still else 'mp4')}")
        destination = Destination(output, format, still=job.still, inputs=inputs)
        if sound and not destination.holds_sound:
            raise UsageError(
                f"{destination.name}: can't hold the sound of --audio; name a .mp4 file"
            )
        with contextlib.ExitStack() as stack:
            if save_motion is not None:
                motion = OutputFile(save_motion, "save_motion")
                if not job.driven:
                    raise UsageError("--save-motion needs a driver")
                if motion.same_as(destination.file):
                    raise UsageError(f"{motion.name}: is named for both the motion and the result")
                motion.check(inputs)
                job.record = stack.enter_context(
                    saving_motion(motion, self.engine, job.driving)
                ).add
            stack.enter_context(job.head_start())
            job.prepare(self.monitor, self.load)
            if job.driving.live and cancel:
                stack.enter_context(destination.sparing(cancel.is_set))
            frames = stack.enter_context(contextlib.closing(job.frames(self.monitor)))
            destination.write(frames, job.track(sound))
        device = self._loader.settings.device
        return job.summary(destination.path, self.engine.name, device, time.perf_counter() - began)

    def still_scene(self, builder: SceneBuilder, purpose: str) -> Scene:
        """The source, ready to be drawn."""
        if not builder.source.still:
            raise UsageError(f"{builder.source.name}: is a video, and {purpose} needs a still")
        self.engine.check(self.options, self.controls, still_by_video=True)
        scene = builder.still_scene
        self.load()
        return scene

    def live(self, scene: Scene, rate: Fraction) -> tuple[MotionExtractor, References, Renderer]:
        """The parts of a stream."""
        options, clock = self.options, Arrays((), rate, "the stream")
        smoothing = LIVE_SMOOTHING if options.smoothing is None else options.smoothing
        return (
            MotionExtractor(self.engine, self._driving_finder(), options, clock),
            References(clock.name, {}, options, scene.looks),
            Renderer(options, self.controls, smoothing, lag=0),
        )

    def puppet(self, builder: SceneBuilder) -> Puppet:
        self._check_without_driver(but=_FOR_VIDEOS)
        scene, engine = self.still_scene(builder, "editing by hand"), self.engine

        def load(controls: Controls) -> None:
            engine.check(self.options, controls, still_by_video=True)
            engine.load(self.options, controls, self.monitor)

        return Puppet(scene, self.options, self.controls, load)

    def _driving_finder(self) -> FaceFinder | None:
        return self._loader.finder(self.options.crop or self.options.retargets, self.monitor)

    def _check_without_driver(self, but: tuple[str, ...] = ()) -> None:
        for name in self.options.changed():
            if name not in _WITHOUT_DRIVER or name in but:
                raise UsageError(f"{self.options.flag(name)} needs a driver")


def result_name(source: Input, driving: Input | None) -> str:
    """`SOURCE--DRIVING`, for a result that the caller does not name."""
    stems = []
    for given, role in ((source, "source"), (driving, "edited" if driving is None else "driving")):
        name = name_of(given) or role
        stem = "pipe" if name == "-" else re.sub("[:<>]", "", Path(name).stem)
        stems.append(os.fsencode(stem)[:100].decode(errors="ignore"))
    return "--".join(stems)
