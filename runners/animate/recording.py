"""Motion that was measured earlier, as a driver."""

from __future__ import annotations

import contextlib
from collections.abc import Generator

import numpy as np

from ..._common.errors import InputError, UsageError
from ..._common.progress import Monitor
from .cues import Chosen, Cue
from .engine import Engine, Motion
from .media.frame import Span, Timeline
from .options import Options

# Landmarks are in pixels; everything else is of the order of 1.
_LIMITS = {"points": 1e5}
_USUAL_LIMIT = 100


class Recording(Timeline):
    engine: str
    """The engine that measured it. No other can use it."""
    arrays: frozenset[str]

    def read(self, engine: Engine) -> Generator[Cue]:
        raise NotImplementedError


def check_values(motion: Motion, name: str, frame: int) -> None:
    for key, value in motion.items():
        sane = bool((np.abs(value) < _LIMITS.get(key, _USUAL_LIMIT)).all())
        if key == "scale":
            sane = sane and value.min() > 1e-3
        if key == "points":
            sane = sane and np.ptp(value, axis=0).min() > 1e-2
        if not sane:
            raise InputError(f"{name}: frame {frame} has impossible values in {key!r}")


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

    def survey(self, span: Span, monitor: Monitor) -> None:
        """Read it through once, so that damage is found before any frame is drawn."""
        if not sum(any(cue.readings) for cue in self._recording.read(self._engine)):
            raise InputError(f"{self._recording.name}: holds no face")

    def references(self) -> Chosen:
        if not isinstance(time := self._options.reference, int | float):
            return {}
        with contextlib.closing(self.cues(Span.of(time))) as cues:
            cue = next(cues, None)
        if cue is None or not all(cue.readings):
            raise InputError(f"{self._recording.name}: has no face at --reference {time:g}")
        return {(face, None): r.motion for face, r in enumerate(cue.readings) if r}

    def cues(self, span: Span) -> Generator[Cue]:
        span = Span() if self._recording.still else span
        with contextlib.closing(self._recording.read(self._engine)) as cues:
            for cue in cues:
                if span.is_after(cue.time, cue.duration):
                    return
                if not span.is_before(cue.time, cue.duration):
                    yield cue
