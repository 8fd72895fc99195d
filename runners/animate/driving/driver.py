"""What a driver gives for each frame: an engine's motion, or a pose.

A pose is values of the hand controls, so that every engine can draw it. A voice gives poses.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..engines.protocol import Motion, MotionFormat
from ..images import Image
from ..media.frame import Timeline
from ..options import Controls, Options
from ..tracking.face import FaceMeasures

ChosenReferences = Mapping[tuple[int, int | None], Motion]
"""Reference frames by face and shot. Shot None stands for all."""
_STORED = ("pitch", "yaw", "roll", "pout", "brows", "blink", "gaze_x", "gaze_y")
"""The order of a pose's `controls`, in memory and in motion files."""
_LIMITS = {control.name: control.metadata["limits"] for control in fields(Controls)}
_EYES, _LIPS = ("brows", "blink", "gaze_x", "gaze_y"), ("pout", "lips")
_REGIONS = {"pose": _STORED[:3], "expression": _EYES + _LIPS, "eyes": _EYES, "lips": _LIPS}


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

    def __init__(self, name: str = "", *, live: bool = False, poses: bool = False) -> None:
        self.timeline, self.gives_poses = Timeline(name), poses
        self.timeline.still, self.timeline.live = not live, live

    def suit(self, source: Timeline) -> None:
        """Adapt to the source that is about to be animated, or refuse it."""

    def survey(self) -> None:
        """Look through the input beforehand, if the options call for that."""

    def references(self) -> ChosenReferences:
        """Return the reference frames that the user has chosen. The engine has loaded by now."""
        return {}

    def frames(self) -> Generator[DrivingFrame]:
        yield DrivingFrame(Fraction(0), self.timeline.tick, [])


class PoseFormat(MotionFormat):
    """Describes poses to a motion file, as an engine describes its own motion."""

    name = "any"
    layout: ClassVar[Mapping[str, tuple[str, tuple[int, ...]]]] = {
        "controls": ("float32", (len(_STORED),)),
        "opening": ("float32", (1,)),
    }

    def is_possible(self, name: str, value: NDArray[Any]) -> bool:
        return bool((np.abs(value) <= 90).all())

    def required(self, options: Options) -> list[str]:
        return ["controls"]


def pose(lips: float | None = None, **controls: float) -> Motion:
    """Make one frame's motion. Without `lips`, the source's own opening stays."""
    motion = {"controls": np.array([controls.get(name, 0) for name in _STORED], np.float32)}
    return motion if lips is None else motion | {"opening": np.array([lips], np.float32)}


def is_pose(motion: Motion) -> bool:
    return "controls" in motion


def added_to(controls: Controls, motion: Motion, options: Options) -> Controls:
    """Add a pose to the user's controls, within the options' region and scaled as they say."""
    values = dict(zip(_STORED, motion["controls"].tolist(), strict=True))
    if "opening" in motion:
        values["lips"] = motion["opening"].item()
    sums = {}
    for name in filter(values.__contains__, _REGIONS.get(options.region, values)):
        # A blink that shuts the eyes only halfway is no smaller blink, but a wrong one.
        scale = bool(options.multiplier) if name == "blink" else options.multiplier
        low, high = _LIMITS[name]
        sums[name] = min(max((getattr(controls, name) or 0) + scale * values[name], low), high)
    return replace(controls, **sums)
