"""The steps that model configs are made of.

A step is a frozen dataclass whose fields are its keys in the TOML, with one method, `apply`.
One that runs networks lists their files and builders as `helpers`.
"""

from __future__ import annotations

from .align import Align
from .geometry import Crop, Orient, Pad, Resample, Resize, Transpose
from .intensity import ClipValues, Rescale, Standardise
from .labels import FillHoles, LargestPart
from .locate import Locate
from .scores import Blur, KeepTopology

BEFORE: dict[str, type] = {
    "align": Align,
    "clip": ClipValues,
    "crop": Crop,
    "locate": Locate,
    "orient": Orient,
    "pad": Pad,
    "resample": Resample,
    "rescale": Rescale,
    "resize": Resize,
    "standardise": Standardise,
    "transpose": Transpose,
}
REFINE: dict[str, type] = {"blur": Blur, "topology": KeepTopology}
AFTER: dict[str, type] = {"fill_holes": FillHoles, "largest_part": LargestPart}
