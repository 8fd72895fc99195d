"""Reads what a user gives as a new background."""

from __future__ import annotations

import contextlib
import os
from numbers import Integral
from typing import Any

import numpy as np
from PIL import ImageColor

from ...._common.errors import UsageError
from ..images import Image, flatten
from .inputs import as_image


def open_background(given: Any) -> Image | None:
    """Return a picture, a colour as a picture of one pixel, or None for the word "none"."""
    if isinstance(given, str):
        if given.lower() == "none":
            return None
        with contextlib.suppress(ValueError):
            return np.array([[ImageColor.getrgb(given)[:3]]]).clip(0, 255).astype(np.uint8)
        if given.removeprefix("#").isalnum() and not os.path.exists(given):  # noqa: PTH110
            raise UsageError(
                f"--background is {given!r}; it must be none, a picture, "
                "or a colour such as green or '#00b140'"
            )
    if isinstance(given, tuple | list):
        if len(given) != 3 or not all(isinstance(v, Integral) and 0 <= int(v) < 256 for v in given):
            raise UsageError(f"--background is {given!r:.40}; a colour is 3 levels from 0 to 255")
        return np.array([[given]], np.uint8)
    return flatten(as_image(given, "background"))
