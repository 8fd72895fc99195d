"""What a driver gives for each frame, whether it is footage or a motion file."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Protocol

from ..._common.progress import Monitor
from .engine import Image, Motion
from .media.frame import Span, Timeline

Chosen = Mapping[tuple[int, int | None], Motion]
"""Reference frames by face and shot. Shot None stands for all."""


@dataclass(frozen=True)
class Reading:
    """One driving face in one frame."""

    motion: Motion
    restarted: bool = False
    shot: int = 0
    reference: Motion | None = None
    strain: str | None = None
    """What is not neutral about it. Only the first frame of a shot is examined."""


@dataclass(frozen=True)
class Cue:
    time: Fraction
    duration: Fraction
    readings: list[Reading | None]
    """For each driving face, None while it is absent. Empty before any has been seen."""
    crops: list[Image] = field(default_factory=list)
    """The driving faces, for showing side by side."""


class Driver(Protocol):
    timeline: Timeline

    def survey(self, span: Span, monitor: Monitor) -> None:
        """Look through the footage beforehand, if the options call for that."""
        ...

    def references(self) -> Chosen: ...

    def cues(self, span: Span) -> Generator[Cue]: ...


class References:
    """Gives each reading its neutral frame: the chosen one, or else the first of its shot."""

    def __init__(self, chosen: Chosen) -> None:
        self._chosen = chosen
        self._current: dict[int, tuple[int, Motion]] = {}

    def attach(self, cue: Cue) -> Cue:
        readings = [r and self._with_reference(face, r) for face, r in enumerate(cue.readings)]
        return replace(cue, readings=readings)

    def _with_reference(self, face: int, reading: Reading) -> Reading:
        if face not in self._current or self._current[face][0] != reading.shot:
            chosen = self._chosen.get((face, reading.shot)) or self._chosen.get((face, None))
            self._current[face] = reading.shot, chosen or reading.motion
        return replace(reading, reference=self._current[face][1])
