"""What a driver gives for each frame, whether it is footage or a motion file."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from ..engines.protocol import Motion
from ..images import Image
from ..media.frame import Timeline
from .neutral import FaceMeasures

ChosenReferences = Mapping[tuple[int, int | None], Motion]
"""Reference frames by face and shot. Shot None stands for all."""


@dataclass(frozen=True)
class DrivingFace:
    """One driving face in one frame."""

    motion: Motion
    restarted: bool = False
    shot: int = 0
    measures: FaceMeasures | None = None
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


class Driver:
    """A source of motion. This base class gives none, which leaves a face to the hand controls."""

    needs_no_preparation = False
    """Whether `frames` may begin before `survey`, and before the engine has loaded."""
    gives_poses = False
    """Whether its motion is values of the hand controls (see `poses.py`), as a voice's is."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.timeline.name, self.timeline.still = "", True

    def suited_to(self, source: Timeline) -> Driver:
        """Return the driver to use with this source. A voice takes a source video's frame rate."""
        return self

    def survey(self) -> None:
        """Look through the input beforehand, if the options call for that."""

    def references(self) -> ChosenReferences:
        """Return the reference frames that the user has chosen. The engine has loaded by now."""
        return {}

    def frames(self) -> Generator[DrivingFrame]:
        yield DrivingFrame(Fraction(0), self.timeline.tick, [])
