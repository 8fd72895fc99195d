"""Turns hand controls into a target. See `retarget.py` for what a target holds."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ...options import Controls
from ..protocol import Target
from . import anatomy
from .curves import Floats, ramp
from .head import Head, lip_gap
from .retarget import lids_for
from .topology import MeshTopology

# What a control does at 1, in face sizes unless it says otherwise.
_SMILE_LIFT, _SAD_DROP = 0.042, 0.028
_GRIN_GAP = 0.06
_SMILE_SQUINT = 0.2
"""As a share of the eyes' opening."""
_WINK_LIFT = 0.012
_GAZE = np.array([0.25, -0.1])
"""Right and down, in eye widths."""
_LIDS_FOLLOW_UP, _LIDS_FOLLOW_DOWN, _LIDS_FOLLOW_BROWS = 0.15, 0.35, 0.15
"""As shares of the eyes' opening."""

# From the outer end of a brow to its inner end: the lower edge, then the upper.
_BROWS = (
    ([46, 53, 52, 65, 55], [70, 63, 105, 66, 107]),
    ([276, 283, 282, 295, 285], [300, 293, 334, 296, 336]),
)


class _Shapes(NamedTuple):
    """Changes of the skin, each for its control at 1."""

    raised_brows: Floats
    frown: Floats
    pout: Floats


def by_hand(controls: Controls, source: Head, topology: MeshTopology, driven: Target) -> Target:
    """`driven`, counted from the face that the controls set instead of the source's own."""
    shapes = _shapes(topology)
    smile, brows, wink, up = controls.smile, controls.brows, controls.wink, controls.gaze_y
    skin = smile * (_SMILE_LIFT if smile > 0 else _SAD_DROP) * topology.smiling
    skin += brows * shapes.raised_brows if brows > 0 else -brows * shapes.frown
    skin += controls.pout * (1 if controls.pout > 0 else 0.5) * shapes.pout
    if wink:  # the cheek under the shut eye takes its corner of the mouth along
        side = ramp(-np.sign(wink) * source.shape[: anatomy.SKIN_POINTS, :1], -0.05, 0.1)
        skin += abs(wink) * side * (_WINK_LIFT * topology.smiling + 0.4 * shapes.frown)
    if controls.lips is not None:
        parting = controls.lips * source.mouth_width - source.lip_gap - lip_gap(skin)
    else:
        parting = max(_GRIN_GAP * ramp(smile, 0.4, 1) - max(source.lip_gap, 0), 0)
    grin = np.clip(parting, 0, 0.07) * ramp(smile, 0, 0.4)
    skin += grin * topology.baring + (parting - grin) * topology.opening

    if controls.eyes is not None:
        opening = 1 + lids_for(np.full(2, controls.eyes), source)
    else:
        opening = np.full(2, 1 - _SMILE_SQUINT * max(smile, 0) + _LIDS_FOLLOW_BROWS * brows)
        opening *= 1 + up * (_LIDS_FOLLOW_UP if up > 0 else _LIDS_FOLLOW_DOWN)
    opening *= 1 - np.maximum([wink, -wink], 0)
    return driven | {
        "turn": driven["turn"] + (controls.pitch, controls.yaw, controls.roll),
        "skin": driven["skin"] + skin,
        "lids": (1 + driven["lids"]) * opening - 1,
        "gaze": driven["gaze"] + _GAZE * (controls.gaze_x, up),
    }


@functools.lru_cache(maxsize=4)
def _shapes(topology: MeshTopology) -> _Shapes:
    raised, frown, pout = np.full((3, anatomy.SKIN_POINTS, 3), np.nan)
    lips = anatomy.UPPER_LIP + anatomy.LOWER_LIP
    for known in (raised, frown):
        known[anatomy.NOSE + anatomy.CHEEKS[:8] + anatomy.CHIN + anatomy.EARS + lips] = 0
    inner = np.linspace(0, 1, 5)
    for inward, edges in zip((1, -1), _BROWS, strict=True):
        for edge in edges:
            raised[edge] = np.outer([0.022, 0.033, 0.04, 0.042, 0.04], (0, -1, 0))
            frown[edge] = np.outer(0.25 + 0.75 * inner, (0.018 * inward, 0.026, 0))

    # The corners draw in and the lips come forward, which shows more of their red.
    across = np.linspace(-1, 1, len(anatomy.UPPER_LIP))
    middle = 1 - across**2
    pout[anatomy.RIGID + anatomy.NOSE + anatomy.CHIN] = pout[anatomy.BROWS] = 0
    for lip, down in (
        (anatomy.UPPER_LIP, 0),
        (anatomy.LOWER_LIP, 0),
        (anatomy.OUTER_UPPER_LIP, -0.01),
        (anatomy.OUTER_LOWER_LIP, 0.012),
    ):
        pout[lip] = np.column_stack([-0.042 * across, down * middle, -0.02 - 0.02 * middle])
    return _Shapes(*map(topology.spread, (raised, frown, pout)))
