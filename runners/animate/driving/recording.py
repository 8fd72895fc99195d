"""Motion that was measured earlier, as a driver."""

from __future__ import annotations

import contextlib
from collections.abc import Generator

from ...._common.errors import InputError, UsageError
from ...._common.progress import Monitor
from ..engines.protocol import Engine, ForeignMotion
from ..media.frame import Timeline, TimeSpan
from ..options import Options
from .driver import ChosenReferences, DrivingFace, DrivingFrame


class Recording(Timeline):
    engine: str
    """The engine that measured it. No other can use it."""
    arrays: frozenset[str]

    def read(self, engine: Engine) -> Generator[DrivingFrame]:
        raise NotImplementedError


class ForeignRecording(Recording):
    """Another program's file, as an engine has read it."""

    def __init__(self, name: str, engine: str, found: ForeignMotion) -> None:
        self.name, self.engine, self._motions = name, engine, found.motions
        self.arrays, self.still = frozenset(found.motions[0]), len(found.motions) == 1
        self.rate, self.tick = found.rate, 1 / found.rate
        self.length = len(found.motions) * self.tick

    def read(self, engine: Engine) -> Generator[DrivingFrame]:
        for index, motion in enumerate(self._motions):
            yield DrivingFrame(index * self.tick, self.tick, [DrivingFace(motion, index == 0)])


class RecordedDriver:
    def __init__(self, recording: Recording, engine: Engine, options: Options) -> None:
        self.timeline: Timeline = recording
        self._recording, self._engine, self._options = recording, engine, options
        name = recording.name
        if recording.engine != engine.name:
            raise UsageError(
                f"{name}: holds motion that the {engine.name} engine can't use; "
                f"pass --engine {recording.engine}"
            )
        for option in options.changed():
            if option.startswith("driving_") or option == "crop_driving":
                raise UsageError(f"{options.flag(option)} needs footage; {name} is a motion file")
        if options.reference == "auto":
            raise UsageError(f"--reference auto needs footage; give a time for {name}")
        if missing := [key for key in engine.required(options) if key not in recording.arrays]:
            advice = "; save it again with this option" * options.retargets
            raise InputError(f"{name}: lacks the values for {missing[0]!r}{advice}")

    def survey(self, span: TimeSpan, monitor: Monitor) -> None:
        """Read it through once, so that damage is found before any frame is drawn."""
        seen = False
        for number, frame in enumerate(self._recording.read(self._engine)):
            seen = seen or any(frame.faces)
            for key, value in (
                item for face in frame.faces if face for item in face.motion.items()
            ):
                if not self._engine.is_possible(key, value):
                    raise InputError(
                        f"{self._recording.name}: frame {number} has impossible values in {key!r}"
                    )
        if not seen:
            raise InputError(f"{self._recording.name}: holds no face")

    def references(self) -> ChosenReferences:
        if not isinstance(time := self._options.reference, int | float):
            return {}
        with contextlib.closing(self.driving_frames(TimeSpan.of(time))) as driving_frames:
            driving_frame = next(driving_frames, None)
        if driving_frame is None or not all(driving_frame.faces):
            raise InputError(f"{self._recording.name}: has no face at --reference {time:g}")
        return {(face, None): r.motion for face, r in enumerate(driving_frame.faces) if r}

    def driving_frames(self, span: TimeSpan) -> Generator[DrivingFrame]:
        span = TimeSpan() if self._recording.still else span
        with contextlib.closing(self._recording.read(self._engine)) as driving_frames:
            for driving_frame in driving_frames:
                if span.is_after(driving_frame.time, driving_frame.duration):
                    return
                if not span.is_before(driving_frame.time, driving_frame.duration):
                    yield driving_frame
