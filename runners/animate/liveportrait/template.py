"""The motion templates that LivePortrait's own program writes. They are pickles."""

from __future__ import annotations

import math
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError
from ....models.checkpoint import read_pickle
from ..cues import Cue, Reading
from ..engine import Engine
from ..recording import Recording, check_values
from .keypoints import LAYOUT

# Our name: today's key, then the older one.
_PER_FRAME = {"R": ("R", "R_d"), "exp": ("exp",), "t": ("t",), "scale": ("scale",)}
_LISTS = {"eyes": ("c_eyes_lst", "c_d_eyes_lst"), "lips": ("c_lip_lst", "c_d_lip_lst")}


class Template(Recording):
    engine = "liveportrait"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        template = read_pickle(path)
        frames = template.get("motion") if isinstance(template, dict) else None
        if not isinstance(frames, list | tuple) or not frames:
            raise self._invalid("it has no 'motion' list")
        count = self._number(template, "n_frames", len(frames))
        if count != int(count) or not 1 <= count <= len(frames):
            raise self._invalid(f"'n_frames' is {count:g}, but 'motion' has {len(frames)}")
        rate = self._number(template, "output_fps", 25)
        if not 0.01 <= rate <= 1000:
            raise self._invalid(f"'output_fps' is {rate:g}")

        self._motions = [self._motion(template, frames, index) for index in range(int(count))]
        self.arrays = frozenset(self._motions[0])
        self.rate = Fraction(rate).limit_denominator(1001)
        self.tick, self.still = 1 / self.rate, count == 1
        self.length = len(self._motions) * self.tick

    def read(self, engine: Engine) -> Generator[Cue]:
        for index, motion in enumerate(self._motions):
            yield Cue(index * self.tick, self.tick, [Reading(motion, restarted=index == 0)])

    def _motion(self, template: Any, frames: Any, index: int) -> dict[str, NDArray[Any]]:
        frame = frames[index] if isinstance(frames[index], dict) else {}
        found = {name: _first(frame, keys) for name, keys in _PER_FRAME.items()}
        for name, keys in _LISTS.items():
            values = _first(template, keys)
            if isinstance(values, list | tuple) and values:
                found[name] = values[index] if index < len(values) else None
        motion = {name: self._array(value, name, index) for name, value in found.items()}
        check_values(motion, self.name, index)
        return motion

    def _array(self, value: Any, name: str, index: int) -> NDArray[np.float32]:
        shape = LAYOUT[name][1]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
            raise self._invalid(f"frame {index} has no {name!r}")
        if value.size != math.prod(shape):
            raise self._invalid(f"{name!r} of frame {index} has shape {value.shape}, not {shape}")
        with np.errstate(over="ignore", invalid="ignore"):
            return value.astype(np.float32).reshape(shape)

    def _number(self, template: Any, key: str, default: int) -> float:
        value = template.get(key, default)
        if not isinstance(value, int | float | np.integer | np.floating) or not -1e9 < value < 1e9:
            raise self._invalid(f"{key!r} is not a number")
        return float(value)

    def _invalid(self, cause: str) -> InputError:
        return InputError(f"{self.name}: is not a LivePortrait motion template: {cause}")


def _first(table: dict[Any, Any], keys: tuple[str, ...]) -> Any:
    return next((table[key] for key in keys if key in table), None)
