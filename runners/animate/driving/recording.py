"""Motion that was measured earlier, as a driver."""

from __future__ import annotations

from collections.abc import Generator

from ...._common.errors import InputError, UsageError
from ..call import Call
from ..engines.protocol import MotionFormat
from ..media.frame import TimeSpan
from .driver import ChosenReferences, Driver, DrivingFrame, PoseFormat
from .motion_file import MotionFile, Template


class RecordedDriver(Driver):
    def __init__(self, call: Call, recording: MotionFile | Template) -> None:
        self.timeline = self._recording = recording
        self._call, name, options = call, recording.name, call.options
        self.gives_poses = recording.engine == PoseFormat.name
        self._format: MotionFormat = PoseFormat() if self.gives_poses else call.engine
        if recording.engine != self._format.name:
            raise UsageError(
                f"{name}: holds motion that the {self._format.name} engine can't use; "
                f"pass --engine {recording.engine}"
            )
        options.refuse(
            lambda option: "driving" in option, f"needs footage; {name} is a motion file"
        )
        if options.reference == "auto":
            raise UsageError(f"--reference auto needs footage; give a time for {name}")
        if missing := [k for k in self._format.required(options) if k not in recording.arrays]:
            advice = "; save it again with this option" * options.retargets
            raise InputError(f"{name}: lacks the values for {missing[0]!r}{advice}")

    def survey(self) -> None:
        """Read the file through once, so that damage is found before any frame is drawn."""
        seen, name, engine = False, self._recording.name, self._format
        for number, frame in enumerate(self._recording.read()):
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
        frame = next(TimeSpan.of(time).cut(self._recording.read()), None)
        if frame is None or not all(frame.faces):
            raise InputError(f"{self._recording.name}: has no face at --reference {time:g}")
        return {(index, None): face.motion for index, face in enumerate(frame.faces) if face}

    def frames(self) -> Generator[DrivingFrame]:
        span = TimeSpan() if self._recording.still else self._call.span
        return span.cut(self._recording.read())
