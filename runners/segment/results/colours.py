"""Label colours, and the tables from which viewers load names and colours."""

from __future__ import annotations

import colorsys
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .record import Structure

_GOLDEN = 0.6180339887
_HUE_TURN = 0.58  # from a colour to its twin's: red to blue, and green to magenta
_LEAST_CHROMA = 50  # of 255; a colour nearer to grey is lost on a scan


def default_colour(label: int) -> str:
    """Return "#rrggbb" for a label without a colour. Neighbouring numbers get hues far apart."""
    hue = (0.02 + (label - 1) * _GOLDEN) % 1
    shades = colorsys.hsv_to_rgb(hue, (0.8, 0.55, 0.95)[(label - 1) % 3], 1 - label // 8 % 2 / 4)
    return "#" + bytes(round(255 * shade) for shade in shades).hex()


def overlay_colours(structures: Sequence[Structure]) -> list[list[int]]:
    """Return colours that can be told from each other, and from the scan under them.

    FreeSurfer's table has white for white matter, and one colour for left and right. Each grey
    or repeated colour gives way to the one farthest from all in use, in a hue unlike its twin's.
    The regions of the cortex keep theirs, by which people know them.
    """
    listed = [item.rgb for item in structures]
    own = np.array(listed, int).reshape(-1, 3)
    twins = np.array([listed.index(colour) for colour in listed])
    kept = (np.ptp(own, axis=1) >= _LEAST_CHROMA) & (twins == np.arange(len(own)))
    kept |= np.array([item.name.startswith("ctx-") for item in structures], bool)
    shades = np.array(list(itertools.product(np.arange(36) / 36, (1, 0.7), (255, 200))))
    spare = np.array([colorsys.hsv_to_rgb(*shade) for shade in shades]).round()
    distance = np.linalg.norm(spare[:, None] - own[kept], axis=2).min(axis=1, initial=255)
    for index in np.flatnonzero(~kept):
        turn = (shades[:, 0] - colorsys.rgb_to_hsv(*own[twins[index]])[0]) % 1
        unlike = (np.abs(turn - _HUE_TURN) < 0.1) | (twins[index] == index)
        own[index] = spare[np.argmax((distance + 1) * unlike)]
        distance = np.minimum(distance, np.linalg.norm(spare - own[index], axis=1))
    return own.tolist()


def viewer_labels(structures: Sequence[Structure]) -> list[dict[str, Any]]:
    """Return the labels' numbers, names and overlay colours, as viewer.js takes them."""
    return [
        {"number": item.label, "name": item.name, "colour": "#" + bytes(rgb).hex()}
        for item, rgb in zip(structures, overlay_colours(structures), strict=True)
    ]


def slicer_table(structures: Sequence[Structure]) -> str:
    """Return a 3D Slicer colour table, whose names can't hold spaces. FreeView reads it too."""
    row = "{} {} {} {} {} 255\n".format
    rows = (row(s.label, _one_line(s.name).replace(" ", "_"), *s.rgb) for s in structures)
    return "# Color table file\n0 Background 0 0 0 0\n" + "".join(rows)


def itksnap_table(structures: Sequence[Structure]) -> str:
    """Return an ITK-SNAP label description file."""
    row = '{} {} {} {} 1 1 1 "{}"\n'.format
    rows = (row(s.label, *s.rgb, _one_line(s.name).replace('"', "'")) for s in structures)
    return '# ITK-SnAP Label Description File\n0 0 0 0 0 0 0 "Clear Label"\n' + "".join(rows)


def slicer_segments(structures: Sequence[Structure]) -> dict[str, str]:
    """Return the fields that make an NRRD file a 3D Slicer segmentation."""
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for index, item in enumerate(structures):
        colour = " ".join(f"{shade / 255:.4f}" for shade in item.rgb)
        own = {"ID": f"Segment_{item.label}", "Name": _one_line(item.name), "Color": colour}
        own |= {"LabelValue": str(item.label), "Layer": "0"}
        fields |= {f"Segment{index}_{key}": value for key, value in own.items()}
    return fields


def _one_line(name: str) -> str:
    return re.sub(r"[\s\0-\x1f]+", " ", name).strip()
