"""What a user can choose. Each option means the same in every engine."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from ..._common.errors import UsageError

Region = Literal["all", "expression", "pose", "lips", "eyes"]
FaceChoice = int | Literal["largest", "all"] | tuple[float, float, float, float]
"""The largest face, all, one by its number from the left (from 1), or a box in pixels."""

_RANGES = {
    "multiplier": (0, 10),
    "smoothing": (0, 1),
    "crop_scale": (0.5, 10),
    "crop_x": (-1, 1),
    "crop_y": (-1, 1),
    "driving_crop_scale": (0.5, 10),
    "driving_crop_x": (-1, 1),
    "driving_crop_y": (-1, 1),
    "max_size": (16, 1e7),
    "start": (0, 1e7),
    "duration": (1e-3, 1e7),
    "reference": (0, 1e7),
    "pitch": (-90, 90),
    "yaw": (-90, 90),
    "roll": (-90, 90),
    "eyes": (0, 1),
    "lips": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to animate. Times are seconds from the start of the clip."""

    face: FaceChoice = "largest"
    driving_face: FaceChoice = "largest"

    relative: bool = True
    """Add the driver's change since its reference frame, or else copy its pose and expression."""
    reference: float | Literal["auto"] | None = None
    """The time of the driver's neutral frame. By default each shot has its own: its first with a
    face, or with "auto" its most neutral."""
    region: Region = "all"
    multiplier: float = 1.0
    """Scales the whole change from the source. At 0 nothing moves."""
    smoothing: float | None = None
    """A Kalman filter's observation variance. None is 3e-7 for two videos, 3e-6 live, else 0."""
    stitching: bool = True
    """Keep the head on the source's shoulders."""
    retarget_eyes: bool = False
    """Open the eyes as wide as the driver's. With `relative`, nothing else is taken from it."""
    retarget_lips: bool = False
    """The same for the lips."""
    normalize_lips: bool = False
    """Close the source's lips before adding relative motion."""
    steady_eyes: bool = False
    """Hold a source video's eyes as open as in its first frame."""

    crop: bool = True
    """False takes both inputs as ready crops."""
    crop_scale: float = 2.3
    """The side of the square that is animated, in face sizes."""
    crop_x: float = 0.0
    """How far the square lies to the right of the face, as a share of its side."""
    crop_y: float = -0.125
    crop_rotation: bool = True
    crop_driving: bool | None = None
    """None crops a driver unless it is square and framed like a crop."""
    driving_crop_scale: float = 2.2
    driving_crop_x: float = 0.0
    driving_crop_y: float = -0.1
    max_size: int | None = None
    """Shrink the source so that its longer side has at most this many pixels."""

    paste_back: bool | None = None
    """Give the whole picture, not the 512-pixel crop. None does so when cropping and stitching."""
    side_by_side: bool = False
    """Give the driver's crop, the source's crop and the result in a row."""
    start: float = 0.0
    duration: float | None = None
    audio: Literal["driving", "source", "none"] = "driving"
    """Whose sound to take when both have any."""

    def __post_init__(self) -> None:
        _check_ranges(self)
        _check_choice("region", self.region, get_args(Region))
        _check_choice("audio", self.audio, ("driving", "source", "none"))
        for name in ("face", "driving_face"):
            _check_face(name, getattr(self, name))
        if self.driving_face == "all" and self.face != "all":
            raise UsageError("--driving-face all needs --face all")
        if self.reference is not None and not self.relative:
            raise UsageError("--reference does not go with --absolute")
        if not self.crop:
            cropping = ("crop_", "driving_", "face")
            clashes = [name for name in self.changed() if name.startswith(cropping)]
            clashes += ["paste_back"] * bool(self.paste_back)
            if clashes := [name for name in clashes if name != "crop_driving" or self.crop_driving]:
                raise UsageError(f"{self.flag(clashes[0])} does not go with --no-crop")

    @property
    def pastes(self) -> bool:
        return self.crop and self.stitching if self.paste_back is None else self.paste_back

    @property
    def retargets(self) -> bool:
        return self.retarget_eyes or self.retarget_lips

    @property
    def measures_openness(self) -> bool:
        """Whether the source's eyes or lips must be measured."""
        return self.retargets or self.normalize_lips or self.steady_eyes

    def changed(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]

    def flag(self, name: str) -> str:
        """The option as it is written on the command line."""
        if name == "relative":
            return "--relative" if self.relative else "--absolute"
        return ("--no-" if getattr(self, name) is False else "--") + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Pose:
    """An edit by hand. Angles are degrees added to the source's own; None keeps an opening."""

    pitch: float = 0.0
    """Positive looks down."""
    yaw: float = 0.0
    """Positive turns the nose to the picture's left."""
    roll: float = 0.0
    """Positive is clockwise on the screen."""
    eyes: float | None = None
    """The gap between the lids over the eye's width: 0 is shut, about 0.35 open."""
    lips: float | None = None
    """The gap between the lips over the mouth's width: 0 is shut, 0.5 wide open."""

    def __post_init__(self) -> None:
        _check_ranges(self)


def _check_ranges(values: Options | Pose) -> None:
    for name, value in vars(values).items():
        if name in _RANGES and value is not None and (name, value) != ("reference", "auto"):
            low, high = _RANGES[name]
            if not (isinstance(value, Real) and low <= float(value) <= high):
                span = f"at least {low:g}" if high >= 1e7 else f"between {low:g} and {high:g}"
                raise UsageError(f"--{name.replace('_', '-')} is {value!r}; it must be {span}")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"--{name} is {value!r}; it must be one of {', '.join(choices)}")


def _check_face(name: str, choice: FaceChoice) -> None:
    match choice:
        case "largest" | "all":
            return
        case int() if choice >= 1:
            return
        case (left, top, right, bottom) if 4 <= right - left < 1e6 and 4 <= bottom - top < 1e6:
            return
    raise UsageError(
        f"--{name.replace('_', '-')} is {choice!r}; it must be largest, all, a number from 1, "
        "or a box LEFT,TOP,RIGHT,BOTTOM of at least 4 pixels a side"
    )
