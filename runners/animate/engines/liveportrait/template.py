"""The motion templates that LivePortrait's own program writes. They are pickles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....._common.errors import InputError
from .....models.checkpoint import read_pickle
from ...media.file import InputFile
from ...media.frame import frame_rate
from ..protocol import ForeignMotion, Motion
from .keypoints import LAYOUT

_PICKLE_STARTS = [bytes([0x80, protocol]) for protocol in range(2, 6)]
# Our name: today's key, then the older one.
_PER_FRAME = {"R": ("R", "R_d"), "exp": ("exp",), "t": ("t",), "scale": ("scale",)}
_LISTS = {"eyes": ("c_eyes_lst", "c_d_eyes_lst"), "lips": ("c_lip_lst", "c_d_lip_lst")}


def read_template(file: InputFile) -> ForeignMotion | None:
    if not (file.name.lower().endswith(".pkl") or file.head[:2] in _PICKLE_STARTS):
        return None
    with file.open() as stream:
        template = read_pickle(file.name, stream)
    try:
        return _motion(template)
    except ValueError as error:
        raise InputError(f"{file.name}: is not a LivePortrait motion template: {error}") from None


def _motion(template: Any) -> ForeignMotion:
    frames = template.get("motion") if isinstance(template, dict) else None
    if not isinstance(frames, list | tuple) or not frames:
        raise ValueError("it has no 'motion' list")
    count = _number(template, "n_frames", len(frames))
    if count != int(count) or not 1 <= count <= len(frames):
        raise ValueError(f"'n_frames' is {count:g}, but 'motion' has {len(frames)}")
    if not 0.01 <= (rate := _number(template, "output_fps", 25)) <= 1000:
        raise ValueError(f"'output_fps' is {rate:g}")
    return [_frame(template, index) for index in range(int(count))], frame_rate(rate)


def _frame(template: Any, index: int) -> Motion:
    found = {name: _first(template["motion"][index], keys) for name, keys in _PER_FRAME.items()}
    for name, keys in _LISTS.items():
        values = _first(template, keys)
        if isinstance(values, list | tuple) and values:
            found[name] = values[index] if index < len(values) else None
    for name, value in found.items():
        shape = LAYOUT[name][1]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
            raise ValueError(f"frame {index} has no {name!r}")
        if value.size != math.prod(shape):
            raise ValueError(f"{name!r} of frame {index} has shape {value.shape}, not {shape}")
        with np.errstate(over="ignore", invalid="ignore"):
            found[name] = value.astype(np.float32).reshape(shape)
    return found


def _number(template: Any, key: str, default: int) -> float:
    value = template.get(key, default)
    if not isinstance(value, int | float | np.integer | np.floating) or not -1e9 < value < 1e9:
        raise ValueError(f"{key!r} is not a number")
    return float(value)


def _first(table: Any, keys: tuple[str, ...]) -> Any:
    return next((table[key] for key in keys if isinstance(table, dict) and key in table), None)
