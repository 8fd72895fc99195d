"""Hand controls as changes of expression.

The directions are those of the sliders on LivePortrait's own page (MIT licence), and a control at 1
is a stated value of its slider. Our pout is its "pursing": its "pouting" moves the mouth sideways.
"""

from __future__ import annotations

import numpy as np

from ...options import Controls
from .keypoints import Floats

_Entries = dict[tuple[int, int], float]
"""For a keypoint and an axis, the change that one unit of a slider makes, in thousandths."""

_SMILE = {(20, 1): -10, (14, 1): -20, (17, 1): 6.5, (17, 2): 3, (3, 1): -3.5, (7, 1): -3.5}
_SMILE |= {(13, 1): -2.75, (16, 1): -2.75}
_PURSING = {(14, 1): 1, (3, 1): -0.5, (7, 1): -0.5, (17, 2): -0.5}
_GAZE_UP = {(11, 1): -0.5, (15, 1): -0.5, (13, 1): -0.15, (16, 1): -0.15}
_BOTH_LIDS = {(11, 1): 1, (13, 1): -0.3, (15, 1): 1, (16, 1): -0.3}

# For each control: the slider's value and its entries at 1, then at -1.
_SLIDERS: dict[str, tuple[tuple[float, _Entries], tuple[float, _Entries]]] = {
    "smile": ((1, _SMILE), (-0.3, _SMILE)),
    "brows": (
        (20, {(1, 1): 1, (2, 1): -1}),
        (-20, {(1, 0): -1, (2, 0): 1, (1, 1): 0.3, (2, 1): -0.3}),
    ),
    # The page winks one eye only. The other is its mirror image.
    "wink": (
        (25, {(11, 1): 1, (13, 1): -0.3, (17, 0): 0.3, (17, 1): 0.3, (3, 1): -0.3}),
        (25, {(15, 1): 1, (16, 1): -0.3, (17, 0): -0.3, (17, 1): 0.3, (7, 1): -0.3}),
    ),
    "blink": ((25, _BOTH_LIDS), (0, _BOTH_LIDS)),
    "pout": ((15, _PURSING), (-15, _PURSING)),
    "gaze_x": ((20, {(11, 0): 0.7, (15, 0): 1}), (-20, {(11, 0): 1, (15, 0): 0.7})),
    "gaze_y": ((25, _GAZE_UP), (-25, _GAZE_UP)),
}
EXPRESSIONS = tuple(_SLIDERS)


def expression(controls: Controls) -> Floats:
    """Return the (21, 3) change of `exp` that the controls ask for."""
    change = np.zeros((21, 3))
    for name, ends in _SLIDERS.items():
        amount = getattr(controls, name)
        slider, entries = ends[amount < 0]
        for place, step in entries.items():
            change[place] += abs(amount) * slider * step / 1000
    return change
