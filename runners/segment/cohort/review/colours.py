"""The labels as viewer.js draws them."""

from __future__ import annotations

import colorsys
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_HUE_TURN = 0.58  # from a colour to its twin's: red to blue, and green to magenta
_LEAST_CHROMA = 50  # of 255; a colour nearer to grey is lost on a scan


def viewer_labels(structures: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """From a record's "volumes"."""
    colours = _visible([item["colour"] for item in structures])
    return [
        {"number": item["label"], "name": item["name"], "colour": colour}
        for item, colour in zip(structures, colours, strict=True)
    ]


def _visible(colours: list[str]) -> list[str]:
    """FreeSurfer's table has white for white matter, and one colour for left and right. Each grey
    or repeated colour gives way to the one farthest from all in use, in a hue unlike its twin's."""
    own = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    twins = np.array([colours.index(colour) for colour in colours])
    kept = (np.ptp(own, axis=1) >= _LEAST_CHROMA) & (twins == np.arange(len(own)))
    shades = np.array(list(itertools.product(np.arange(36) / 36, (1, 0.7), (255, 200))))
    spare = np.array([colorsys.hsv_to_rgb(*shade) for shade in shades]).round()
    distance = np.linalg.norm(spare[:, None] - own[kept], axis=2).min(axis=1, initial=255)
    for index in np.flatnonzero(~kept):
        turn = (shades[:, 0] - colorsys.rgb_to_hsv(*own[twins[index]])[0]) % 1
        unlike = (np.abs(turn - _HUE_TURN) < 0.1) | (twins[index] == index)
        own[index] = spare[np.argmax((distance + 1) * unlike)]
        distance = np.minimum(distance, np.linalg.norm(spare - own[index], axis=1))
    return ["#" + bytes(colour).hex() for colour in own.tolist()]
