"""What a driver gives for each frame, whether it is footage or a motion file."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

from ...._common.progress import Monitor
from ..engines.protocol import Motion
from ..images import Image
from ..media.frame import Timeline, TimeSpan
from .neutral import Looks

ChosenReferences = Mapping[tuple[int, int | None], Motion]
"""Reference frames by face and shot. Shot None stands for all."""


@dataclass(frozen=True)
class DrivingFace:
    """One driving face in one frame."""

    motion: Motion
    restarted: bool = False
    shot: int = 0
    looks: Looks | None = None
    """None where no landmarks were taken."""
    reference: Motion | None = None
    origin: Motion | None = None
    """The frame that pose counts from, if that is not `reference`."""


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
