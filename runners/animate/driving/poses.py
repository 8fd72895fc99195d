"""Motion that is given as values of the hand controls, so that every engine can draw it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..engines.protocol import Motion
from ..options import Controls, Options

_STORED = ("pitch", "yaw", "roll", "pout", "brows", "blink", "gaze_x", "gaze_y")
"""The order of a pose's `controls`, in memory and in motion files."""
_LIMITS = {control.name: control.metadata["limits"] for control in fields(Controls)}
_EYES, _LIPS = ("brows", "blink", "gaze_x", "gaze_y"), ("pout", "lips")
_REGIONS = {"pose": _STORED[:3], "expression": _EYES + _LIPS, "eyes": _EYES, "lips": _LIPS}


class PoseFormat:
    """Describes poses to a motion file, as an engine describes its own motion."""

    name: ClassVar[str] = "any"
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
