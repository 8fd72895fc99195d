"""Label colours, and the tables from which viewers load names and colours."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Mapping

Colour = tuple[int, int, int]

_GOLDEN = 0.6180339887


def label_colour(label: int, chosen: str | None = None) -> Colour:
    """`chosen` is "#rrggbb". Without it, neighbouring numbers get hues far apart."""
    if chosen is None:
        hue = (0.02 + (label - 1) * _GOLDEN) % 1
        shades = colorsys.hsv_to_rgb(
            hue, (0.8, 0.55, 0.95)[(label - 1) % 3], 1 - label // 8 % 2 / 4
        )
        chosen = "#" + bytes(round(255 * shade) for shade in shades).hex()
    red, green, blue = bytes.fromhex(chosen[1:])
    return red, green, blue


def slicer_table(names: Mapping[int, str], colours: Mapping[int, Colour]) -> str:
    """A 3D Slicer colour table, whose names can't hold spaces. FreeView reads it too."""
    rows = (
        "{} {} {} {} {} 255".format(label, _one_line(name).replace(" ", "_"), *colours[label])
        for label, name in names.items()
    )
    return "\n".join(["# Color table file", "0 Background 0 0 0 0", *rows, ""])


def itksnap_table(names: Mapping[int, str], colours: Mapping[int, Colour]) -> str:
    """An ITK-SNAP label description file."""
    rows = (
        '{} {} {} {} 1 1 1 "{}"'.format(label, *colours[label], _one_line(name).replace('"', "'"))
        for label, name in names.items()
    )
    return "\n".join(
        ["# ITK-SnAP Label Description File", '0 0 0 0 0 0 0 "Clear Label"', *rows, ""]
    )


def slicer_segments(names: Mapping[int, str], colours: Mapping[int, Colour]) -> dict[str, str]:
    """The fields that make an NRRD file a 3D Slicer segmentation."""
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for index, (label, name) in enumerate(names.items()):
        colour = " ".join(f"{shade / 255:.4f}" for shade in colours[label])
        own = {"ID": f"Segment_{label}", "Name": _one_line(name), "Color": colour}
        own |= {"LabelValue": str(label), "Layer": "0"}
        fields |= {f"Segment{index}_{key}": value for key, value in own.items()}
    return fields


def _one_line(name: str) -> str:
    return re.sub(r"[\s\0-\x1f]+", " ", name).strip()
