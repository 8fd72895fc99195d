"""Turns hand controls into a target. See `retarget.py` for what a target holds."""

from __future__ import annotations

import numpy as np

from ...options import Controls
from ..protocol import Target
from . import anatomy
from .curves import clamp, ramp
from .head import lip_gap
from .rest import WIDEST_GRIN, RestingMouth
from .retarget import lids_for

# What a control does at 1, in face sizes.
_SMILE_LIFT, _SAD_DROP, _WINK_LIFT = 0.046, 0.028, 0.012
_GRIN_GAP = 0.06
_WINKING_SIDE = -0.05, 0.1  # from the middle of the face
# The same, as shares of the eyes' opening.
_SMILE_SQUINT = 0.2
_LIDS_FOLLOW_UP, _LIDS_FOLLOW_DOWN, _LIDS_FOLLOW_BROWS = 0.15, 0.35, 0.15
# The same, in eye widths to the right and down.
_GAZE = np.array([0.25, -0.1])
# In units of the controls.
_GRIN_FROM = 0.4  # a larger smile parts the lips
_OWN_SMILE_COUNTS = 0.7
_LEAST_GRIN = 0.3  # the share of their gap by which lips bare the teeth, even without a smile
_WINK_FROWN = 0.4
_PRESSED_LIPS = 0.5  # the strength of a negative pout


def apply_controls(controls: Controls, rest: RestingMouth, driven: Target) -> Target:
    """Return `driven`, counted from the face that the controls set instead of the source's own."""
    source, shapes = rest.source, rest.shapes
    smile, brows, wink, up = controls.smile, controls.brows, controls.wink, controls.gaze_y
    at_rest = driven["rest"] if controls.lips is None else np.ones(1)
    own_smile = rest.smile_left(at_rest[0])
    lift = max(_SMILE_LIFT - _OWN_SMILE_COUNTS * own_smile, 0) if smile > 0 else _SAD_DROP
    skin = (smile * lift - own_smile * max(controls.pout, 0)) * shapes.smile
    skin += brows * shapes.raised_brows if brows > 0 else -brows * shapes.frown
    skin += controls.pout * (1 if controls.pout > 0 else _PRESSED_LIPS) * shapes.pout
    if wink:  # the cheek under the shut eye takes its corner of the mouth along
        side = ramp(-np.sign(wink) * source.shape[: anatomy.SKIN_POINTS, :1], *_WINKING_SIDE)
        skin += abs(wink) * side * (_WINK_LIFT * shapes.smile + _WINK_FROWN * shapes.frown)
    if controls.lips is not None:
        parting = controls.lips * rest.head.mouth_width - lip_gap(skin)
    else:
        parting = max(_GRIN_GAP * ramp(smile, _GRIN_FROM, 1) - rest.gap * (1 - at_rest[0]), 0)
    grin = clamp(parting, 0, WIDEST_GRIN) * max(ramp(smile, 0, _GRIN_FROM), _LEAST_GRIN)
    skin += grin * shapes.grin + (parting - grin) * shapes.jaw_open

    if controls.eyes is not None:
        opening = 1 + lids_for(np.full(2, controls.eyes), source)
    else:
        opening = np.full(2, 1 - _SMILE_SQUINT * max(smile, 0) + _LIDS_FOLLOW_BROWS * brows)
        opening *= 1 + up * (_LIDS_FOLLOW_UP if up > 0 else _LIDS_FOLLOW_DOWN)
    opening *= (1 - np.maximum([wink, -wink], 0)) * (1 - controls.blink)
    return driven | {
        "turn": driven["turn"] + (controls.pitch, controls.yaw, controls.roll),
        "skin": driven["skin"] + skin,
        "rest": at_rest,
        "lids": (1 + driven["lids"]) * opening - 1,
        "gaze": driven["gaze"] + _GAZE * (controls.gaze_x, up),
    }
