"""Motion that was measured earlier, as a driver."""

from __future__ import annotations

from collections.abc import Generator

from ...._common.errors import InputError, UsageError
from ..call import Call
from ..engines.protocol import Engine, ForeignMotion
from ..media.frame import Timeline, TimeSpan
from .driver import ChosenReferences, Driver, DrivingFace, DrivingFrame
from .poses import PoseFormat

MotionFormat = Engine | PoseFormat


class Recording(Timeline):
    """Stored motion, with the names of the `arrays` that each of its faces holds."""

    engine: str
    """The engine that measured it. No other can use it, but all can use poses."""
    arrays: frozenset[str]

    def read(self, engine: MotionFormat) -> Generator[DrivingFrame]:
        raise NotImplementedError


class ForeignRecording(Recording):
    """Another program's file, as an engine has read it."""

    def __init__(self, name: str, engine: str, found: ForeignMotion) -> None:
        self.name, self.engine, self._motions = name, engine, found.motions
        self.arrays, self.still = frozenset(found.motions[0]), len(found.motions) == 1
        self.rate, self.tick = found.rate, 1 / found.rate
        self.length = len(found.motions) * self.tick

    def read(self, engine: MotionFormat) -> Generator[DrivingFrame]:
        for index, motion in enumerate(self._motions):
            yield DrivingFrame(index * self.tick, self.tick, [DrivingFace(motion, index == 0)])


class RecordedDriver(Driver):
    def __init__(self, call: Call, recording: Recording) -> None:
        self.timeline = self._recording = recording
        self._call, name, options = call, recording.name, call.options
        self.gives_poses = recording.engine == PoseFormat.name
        self._format = engine = PoseFormat() if self.gives_poses else call.engine
        if recording.engine != engine.name:
            raise UsageError(
                f"{name}: holds motion that the {engine.name} engine can't use; "
                f"pass --engine {recording.engine}"
            )
        options.refuse(
            lambda option: "driving" in option, f"needs footage; {name} is a motion file"
        )
        if options.reference == "auto":
            raise UsageError(f"--reference auto needs footage; give a time for {name}")
        if missing := [key for key in engine.required(options) if key not in recording.arrays]:
            advice = "; save it again with this option" * options.retargets
            raise InputError(f"{name}: lacks the values for {missing[0]!r}{advice}")

    def survey(self) -> None:
        """Read the file through once, so that damage is found before any frame is drawn."""
        seen, name, engine = False, self._recording.name, self._format
        for number, frame in enumerate(self._recording.read(engine)):
            for face in filter(None, frame.faces):
                seen = True
                for key, value in face.motion.items():
                    if not engine.is_possible(key, value):
                        raise InputError(f"{name}: frame {number} has impossible values in {key!r}")
        if not seen:
            raise InputError(f"{name}: holds no face")

    def references(self) -> ChosenReferences:
        if not isinstance(time := self._call.options.reference, int | float):
            return {}
        frame = next(TimeSpan.of(time).cut(self._recording.read(self._format)), None)
        if frame is None or not all(frame.faces):
            raise InputError(f"{self._recording.name}: has no face at --reference {time:g}")
        return {(index, None): face.motion for index, face in enumerate(frame.faces) if face}

    def frames(self) -> Generator[DrivingFrame]:
        span = TimeSpan() if self._recording.still else self._call.span
        return span.cut(self._recording.read(self._format))
