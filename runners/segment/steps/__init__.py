"""The steps that model configs are made of.

A step is a frozen dataclass whose fields are its keys in the TOML, with one method, `apply`.
One that runs networks lists their files and builders as `helpers`.
"""

from typing import Annotated

from ....configs.schema import ChosenBy
from .cleaning import Blur, FillHoles, KeepTopology, LargestPart
from .geometry import Crop, Orient, Pad, Resample, Resize, Transpose
from .intensity import ClipValues, Rescale, Standardise
from .protocol import BeforeStep
from .regions import Align, Locate

_BEFORE: dict[str, type] = {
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
_AFTER: dict[str, type] = {"fill_holes": FillHoles, "largest_part": LargestPart}

Before = Annotated[BeforeStep, ChosenBy("step", _BEFORE)]
Refine = Annotated[Blur | KeepTopology, ChosenBy("step", {"blur": Blur, "topology": KeepTopology})]
After = Annotated[FillHoles | LargestPart, ChosenBy("step", _AFTER)]
