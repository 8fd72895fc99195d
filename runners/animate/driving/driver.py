"""What a driver gives for each frame, whether it is footage or a motion file."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Protocol

from ...._common.progress import Monitor
from ..engines.protocol import Motion
from ..images import Image
from ..media.frame import Timeline, TimeSpan

ChosenReferences = Mapping[tuple[int, int | None], Motion]
"""Reference frames by face and shot. Shot None stands for all."""


@dataclass(frozen=True)
class DrivingFace:
    """One driving face in one frame."""

    motion: Motion
    restarted: bool = False
    shot: int = 0
    reference: Motion | None = None
    strain: str | None = None
    """What is not neutral about it. Only the first frame of a shot is examined."""


@dataclass(frozen=True)
class DrivingFrame:
    """The motion that one frame of a driver holds."""

    time: Fraction
    duration: Fraction
    faces: list[DrivingFace | None]
    """For each driving face, None while it is absent. Empty before any has been seen."""
    crops: list[Image] = field(default_factory=list)
    """The driving faces, for showing side by side."""


class Driver(Protocol):
    timeline: Timeline

    def survey(self, span: TimeSpan, monitor: Monitor) -> None:
        """Look through the footage beforehand, if the options call for that."""
        ...

    def references(self) -> ChosenReferences: ...

    def driving_frames(self, span: TimeSpan) -> Generator[DrivingFrame]: ...


class References:
    """Gives each driving face its neutral frame: the chosen one, or else the first of its shot."""

    def __init__(self, chosen: ChosenReferences) -> None:
        self._chosen = chosen
        self._current: dict[int, tuple[int, Motion]] = {}

    def attach(self, driving_frame: DrivingFrame) -> DrivingFrame:
        faces = [
            r and self._with_reference(index, r) for index, r in enumerate(driving_frame.faces)
        ]
        return replace(driving_frame, faces=faces)

    def _with_reference(self, index: int, face: DrivingFace) -> DrivingFace:
        if index not in self._current or self._current[index][0] != face.shot:
            chosen = self._chosen.get((index, face.shot)) or self._chosen.get((index, None))
            self._current[index] = face.shot, chosen or face.motion
        return replace(face, reference=self._current[index][1])


class NoDriver:
    """Leaves the source to the hand controls."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.timeline.name, self.timeline.still = "", True

    def survey(self, span: TimeSpan, monitor: Monitor) -> None:
        pass

    def references(self) -> ChosenReferences:
        return {}

    def driving_frames(self, span: TimeSpan) -> Generator[DrivingFrame]:
        yield DrivingFrame(Fraction(0), self.timeline.tick, [])
