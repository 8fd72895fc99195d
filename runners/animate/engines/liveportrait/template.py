"""The motion templates that LivePortrait's own program writes. They are pickles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import InputError
from .....models.checkpoint import read_pickle
from ...media.file import InputFile
from ..protocol import ForeignMotion
from .keypoints import LAYOUT

_PICKLE_STARTS = [bytes([0x80, protocol]) for protocol in range(2, 6)]
# Our name: today's key, then the older one.
_PER_FRAME = {"R": ("R", "R_d"), "exp": ("exp",), "t": ("t",), "scale": ("scale",)}
_LISTS = {"eyes": ("c_eyes_lst", "c_d_eyes_lst"), "lips": ("c_lip_lst", "c_d_lip_lst")}


def read_template(file: InputFile) -> ForeignMotion | None:
    if not (file.name.lower().endswith(".pkl") or file.head[:2] in _PICKLE_STARTS):
        return None
    with file.open() as stream:
        return _Template(file.name).motion(read_pickle(file.name, stream))


@dataclass(frozen=True)
class _Template:
    name: str

    def motion(self, template: Any) -> ForeignMotion:
        frames = template.get("motion") if isinstance(template, dict) else None
        if not isinstance(frames, list | tuple) or not frames:
            raise self._invalid("it has no 'motion' list")
        count = self._number(template, "n_frames", len(frames))
        if count != int(count) or not 1 <= count <= len(frames):
            raise self._invalid(f"'n_frames' is {count:g}, but 'motion' has {len(frames)}")
        rate = self._number(template, "output_fps", 25)
        if not 0.01 <= rate <= 1000:
            raise self._invalid(f"'output_fps' is {rate:g}")
        motions = [self._motion(template, frames, index) for index in range(int(count))]
        return ForeignMotion(motions, Fraction(rate).limit_denominator(1001))

    def _motion(self, template: Any, frames: Any, index: int) -> dict[str, NDArray[Any]]:
        frame = frames[index] if isinstance(frames[index], dict) else {}
        found = {name: _first(frame, keys) for name, keys in _PER_FRAME.items()}
        for name, keys in _LISTS.items():
            values = _first(template, keys)
            if isinstance(values, list | tuple) and values:
                found[name] = values[index] if index < len(values) else None
        return {name: self._array(value, name, index) for name, value in found.items()}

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
