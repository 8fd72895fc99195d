"""What a user can choose. Each option means the same in every engine.

The command builds its flags from these fields, so this file imports no large library.
"""

# ruff: noqa: RUF009  (`_option` makes a field, as `field` does)

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

from ..._common.errors import UsageError

Region = Literal["all", "expression", "pose", "lips", "eyes"]
FaceChoice = int | Literal["largest", "all"] | tuple[float, float, float, float]
"""The largest face, all, one by its number from the left (from 1), or a box in pixels."""

_ENDLESS = 1e7
_FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)
_DATA = ("audio", "background")
_SOUNDS = ("driving", "source", "none")
FORMATS = ("mp4", "mov", "mkv", "webm", "gif", "y4m", "png", "jpg", "webp")
_FACE = "N|all|L,T,R,B"


def _option(
    default: Any, help: str, metavar: str | None = None, limits: tuple[float, float] | None = None
) -> Any:
    """Make a field that holds all that the command needs to offer it as a flag."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "limits": limits})


@dataclass(frozen=True, kw_only=True)
class _Choices:
    def __post_init__(self) -> None:
        for option in fields(self):
            value, limits = getattr(self, option.name), option.metadata["limits"]
            unset = value is None and option.default is None
            if not limits or unset or (option.name, value) == ("reference", "auto"):
                continue
            low, high = limits
            if not (isinstance(value, Real) and low <= float(value) <= high):
                span = f"at least {low:g}" if high == _ENDLESS else f"between {low:g} and {high:g}"
                raise UsageError(f"{self.flag(option.name)} is {value!r}; it must be {span}")

    def changed(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        values = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        return [n for n, v, usual in values if (v is not None if usual is None else v != usual)]

    def refuse(self, names: Iterable[str] | Callable[[str], bool], reason: str) -> None:
        """Raise `UsageError` if an option that is listed, or passes the test, has been changed."""
        for name in filter(names if callable(names) else [*names].__contains__, self.changed()):
            raise UsageError(f"{self.flag(name)} {reason}")

    def flag(self, name: str) -> str:
        """Return the option as it is written on the command line."""
        if name == "relative":
            return "--relative" if getattr(self, name) else "--absolute"
        return ("--no-" if getattr(self, name) is False else "--") + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options(_Choices):
    """How to animate. Times are seconds from the start of the clip."""

    face: FaceChoice = _option(
        "largest", "The source's face: its number from the left, all, or a box in pixels.", _FACE
    )
    driving_face: FaceChoice = _option("largest", "The same for the driver.", _FACE)

    voice: bool = _option(False, "Drive by a clip's sound, not its picture.")
    idle: float | None = _option(
        None, "With no driver: a living face that loops after this long.", "TIME", (0.1, _ENDLESS)
    )
    seed: int = _option(0, "Varies the blinks and sway of a voice or --idle.", "N", (0, _ENDLESS))

    relative: bool = _option(True, "Add the driver's change, or copy its pose and expression.")
    reference: float | Literal["auto"] | None = _option(
        None,
        "The driver's neutral frame.  [default: its first, if that is neutral]",
        "TIME|auto",
        (0, _ENDLESS),
    )
    region: Region = _option("all", "What moves.", "|".join(get_args(Region)))
    multiplier: float = _option(1.0, "Scale the motion.", "X", (0, 10))
    smoothing: float | None = _option(
        None, "Smooth the motion: 1e-6 is light, 1e-4 strong.", "VARIANCE", (0, 1)
    )
    stitching: bool = _option(True, "Keep the head on the source's shoulders.")
    retarget_eyes: bool = _option(False, "Take only how far the driver's eyes are open.")
    retarget_lips: bool = _option(False, "Take only how far the driver's lips are open.")
    normalize_lips: bool = _option(False, "Close the source's lips first.")
    steady_eyes: bool = _option(False, "Cancel a source video's own blinks.")

    crop: bool = _option(True, "--no-crop takes both inputs as ready crops.")
    crop_scale: float = _option(2.3, "The crop's side, in face sizes.", "X", (0.5, 10))
    crop_x: float = _option(0.0, "Move the crop to the right.", "SHARE", (-1, 1))
    crop_y: float = _option(-0.125, "Move the crop down.", "SHARE", (-1, 1))
    crop_rotation: bool = _option(True, "Turn the crop with the head.")
    crop_driving: bool | None = _option(None, "Crop the driver. On, unless it looks like a crop.")
    driving_crop_scale: float = _option(2.2, "The driver's crop's side.", "X", (0.5, 10))
    driving_crop_x: float = _option(0.0, "Move it to the right.", "SHARE", (-1, 1))
    driving_crop_y: float = _option(-0.1, "Move it down.", "SHARE", (-1, 1))
    max_size: int | None = _option(
        None, "Shrink the source's longer side to this.", "PIXELS", (16, _ENDLESS)
    )

    paste_back: bool | None = _option(
        None,
        "Give the whole picture, or the 512-pixel crop. "
        "By default the picture, unless cropping or stitching is off.",
    )
    background: Any = _option(
        None, "Put this behind the people in a still. none is transparent.", "COLOUR|PICTURE|none"
    )
    side_by_side: bool = _option(False, "Show the driver, the source and the result.")
    start: float = _option(0.0, "Begin here: seconds or M:SS.", "TIME", (0, _ENDLESS))
    duration: float | None = _option(None, "Stop after this long.", "TIME", (1e-3, _ENDLESS))
    audio: Any = _option(
        "driving", "Whose sound to take if both have any, or a file.", "|".join([*_SOUNDS, "FILE"])
    )
    format: str | None = _option(
        None, "Of the output, if its name does not say. y4m is uncompressed.", "|".join(FORMATS)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("region", self.region, get_args(Region))
        check_choice("format", self.format or FORMATS[0], FORMATS)
        if not (isinstance(self.audio, _FILE_TYPES) or hasattr(self.audio, "read")):
            raise UsageError(f"--audio is a {type(self.audio).__name__}, not a word or a file")
        if isinstance(self.audio, str) and self.audio.isalpha() and not Path(self.audio).exists():
            check_choice("audio", self.audio, (*_SOUNDS, "or a file"))
        if not isinstance(self.seed, int):
            raise UsageError(f"--seed is {self.seed!r}; it must be a whole number")
        for name in ("face", "driving_face"):
            _check_face(name, getattr(self, name))
        if self.driving_face == "all" and self.face != "all":
            raise UsageError("--driving-face all needs --face all")
        if not self.relative:
            self.refuse(["reference"], "does not go with --absolute")
        if not self.crop:
            self.refuse(self._needs_crop, "does not go with --no-crop")

    def _needs_crop(self, name: str) -> bool:
        cropping = name.startswith(("crop_", "driving_", "face", "paste_back"))
        return cropping and (name == "crop_rotation" or getattr(self, name) is not False)

    @property
    def pastes(self) -> bool:
        return self.crop and self.stitching if self.paste_back is None else self.paste_back

    @property
    def audio_file(self) -> Any:
        """What `audio` is set to, unless that is one of its words."""
        return None if isinstance(self.audio, str) and self.audio in _SOUNDS else self.audio

    @property
    def retargets(self) -> bool:
        return self.retarget_eyes or self.retarget_lips

    @property
    def measures_openness(self) -> bool:
        """Whether the source's eyes or lips must be measured."""
        return self.retargets or self.normalize_lips or self.steady_eyes


@dataclass(frozen=True, kw_only=True)
class Controls(_Choices):
    """A face set by hand. A driver's motion comes on top, and so does a source video's own.

    `eyes` and `lips` replace the source's opening, a gap over its width. The rest add to it.
    """

    pitch: float = _option(0.0, "Look down.", "DEGREES", (-90, 90))
    yaw: float = _option(0.0, "Turn to the picture's left.", "DEGREES", (-90, 90))
    roll: float = _option(0.0, "Tilt clockwise.", "DEGREES", (-90, 90))
    eyes: float | None = _option(None, "Open the eyes: 0 is shut, 0.35 open.", "RATIO", (0, 1))
    lips: float | None = _option(None, "Open the lips: 0 is shut, 0.5 wide.", "RATIO", (0, 1))
    smile: float = _option(0.0, "1 is a broad smile, -1 a sad mouth.", "X", (-1, 1))
    brows: float = _option(0.0, "1 raises the brows, -1 frowns.", "X", (-1, 1))
    wink: float = _option(0.0, "1 shuts the eye on the picture's left, -1 the other.", "X", (-1, 1))
    blink: float = _option(0.0, "1 shuts both eyes.", "X", (0, 1))
    pout: float = _option(0.0, "1 purses the lips, -1 presses them wide.", "X", (-1, 1))
    gaze_x: float = _option(0.0, "1 looks to the picture's right, -1 to its left.", "X", (-1, 1))
    gaze_y: float = _option(0.0, "1 looks up, -1 down.", "X", (-1, 1))

    @property
    def sets_openness(self) -> bool:
        return self.eyes is not None or self.lips is not None

    def updated(self, given: Mapping[str, Any]) -> Controls:
        """Return a copy with the controls that a caller has given by name."""
        return replace(self, **_known_values(given, [*vars(self)], "control"))


def parse_choices(given: Mapping[str, Any]) -> tuple[Options, Controls]:
    """Sort a caller's keyword arguments into options and controls."""
    controls = Controls.__dataclass_fields__
    plain = _known_values(given, [*Options.__dataclass_fields__, *controls], "option")
    by_hand = {name: plain.pop(name) for name in controls if name in plain}
    return Options(**plain), Controls(**by_hand)


def _known_values(given: Mapping[str, Any], known: list[str], kind: str) -> dict[str, Any]:
    """Check the names, and make plain Python values of NumPy's boxes and numbers."""
    if unknown := [name for name in given if name not in known]:
        raise UsageError(f"unknown {kind} {unknown[0]!r}; the {kind}s are {', '.join(known)}")
    return {
        name: value.tolist() if hasattr(value, "tolist") and name not in _DATA else value
        for name, value in given.items()
    }


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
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
