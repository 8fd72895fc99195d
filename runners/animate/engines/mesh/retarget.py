"""Carries a driver's motion over to the source's face.

A target holds changes from the source, so that zeros draw the source itself:

- `turn`: pitch, yaw and roll in degrees
- `shift`: right and down in face sizes, and the logarithm of the zoom
- `skin`: (468, 3), along the head's own axes and in face sizes
- `lids`: each eye's change of opening as a share of the source's; -1 is shut
- `gaze`: right and down in eye widths
"""

from __future__ import annotations

import numpy as np

from ...options import Options
from ..protocol import Motion, Target
from . import anatomy
from .creases import strengths
from .curves import Floats, clamp, ramp
from .head import Head, lip_gap
from .topology import MeshTopology

_OPEN_EYE = 0.3
_NARROWEST_OPEN_EYE = 0.2
_SHUT_EYE = 0.085
"""The tracker leaves up to this gap between lids that touch."""
_LEVEL_GAZE = np.array([0, -0.1])
_GAZE_GAIN = 1.7
"""The tracker reports about half of the way that an iris really goes."""
_FULL_SMILE, _FAINT_SMILE = 0.04, 0.012
"""How far the mouth's corners rise in them."""
_SMILE_BOOST, _CHEEK_BOOST = 0.12, 0.5
"""The tracker falls short of a smile's corners, and more so of its cheeks."""
_BROW_GAIN = 1.2
_SMILE_SQUINT = 0.18
_NARROWING = 0.9
_PARTED_LIPS = 0.008
_LIPS = np.reshape(anatomy.OUTER_LIPS + anatomy.UPPER_LIP + anatomy.LOWER_LIP, (2, 2, -1))
"""The outer edges and the inner ones, of the upper and the lower lip."""

_REGIONS = {
    "all": {"turn", "shift", "brows", "mouth", "lids", "gaze"},
    "expression": {"brows", "mouth", "lids", "gaze"},
    "pose": {"turn", "shift"},
    "lips": {"mouth"},
    "eyes": {"brows", "lids", "gaze"},
}


def at_rest() -> Target:
    sizes = {"turn": [3], "shift": [3], "skin": [anatomy.SKIN_POINTS, 3], "lids": [2], "gaze": [2]}
    return {name: np.zeros(size) for name, size in sizes.items()}


class Retargeter:
    """`first_eyes` is how open the eyes are in a source video's first frame; None for a still."""

    def __init__(
        self, source: Head, topology: MeshTopology, options: Options, first_eyes: Floats | None
    ) -> None:
        self._source, self._topology, self._options = source, topology, options
        self._first_eyes = first_eyes
        self._reference: tuple[Floats, Head] | None = None
        heights = source.shape[: anatomy.SKIN_POINTS, 1:2]
        eye_line, nose_base = heights[anatomy.LOWER_LIDS].mean(), heights[anatomy.NOSE].mean()
        self._lower_face = ramp(heights, eye_line, max(nose_base, eye_line + 0.01))

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        options, source = self._options, self._source
        if options.relative and reference is not None:
            neutral = self.neutral(reference["points"])
            driver = neutral.moved_to(motion["points"])
            target = self._relative(driver, neutral)
            if origin is not None:
                start = neutral.moved_to(origin["points"])
                target["turn"] = _between(start.angles, driver.angles)
                target["shift"] = self._shift(driver, start)
        else:
            driver = Head.of(motion["points"])
            target = self._absolute(driver, reference)
        self._keep_region(target)

        if options.relative and (options.retarget_eyes or options.retarget_lips):
            target = at_rest()
        if options.retarget_eyes:
            target["lids"] = self._lids_for(_seen_eyes(driver))
        elif options.steady_eyes and self._first_eyes is not None:
            steady = np.where(self._first_eyes < _NARROWEST_OPEN_EYE, _OPEN_EYE, self._first_eyes)
            target["lids"] = self._lids_for(steady * (1 + target["lids"]))
        if options.retarget_lips:
            self._set_lips(target, driver.lip_gap / driver.mouth_width * source.mouth_width)
        elif options.normalize_lips and options.relative and source.lip_gap > _PARTED_LIPS:
            target["skin"] = target["skin"] - source.lip_gap * self._topology.opening
        return {name: change * options.multiplier for name, change in target.items()}

    def neutral(self, points: Floats) -> Head:
        known = self._reference
        if known is None or not np.array_equal(known[0], points):
            known = self._reference = points.copy(), Head.of(points)
        return known[1]

    def _relative(self, driver: Head, neutral: Head) -> Target:
        # If the reference frame caught a blink or a wink, count from open eyes.
        wider = neutral.eyes.max()
        blinking = wider < 0.75 * _NARROWEST_OPEN_EYE
        usual = np.where(neutral.eyes < 0.75 * wider, wider, neutral.eyes)
        usual = np.full(2, _OPEN_EYE) if blinking else np.maximum(usual, 0.8 * _NARROWEST_OPEN_EYE)
        gaze = driver.gaze - (_LEVEL_GAZE if blinking else neutral.gaze)
        turn = _between(neutral.angles, driver.angles)
        # In profile the tracker guesses half of the face.
        seen = ramp(np.abs(driver.angles[:2]).max(), 65, 35)
        change = (driver.shape - neutral.shape)[: anatomy.SKIN_POINTS]
        change[anatomy.WHOLE_BROWS] *= _BROW_GAIN
        change[anatomy.OUTER_LIPS, 1] = self._outer_lips(driver, neutral)
        seen *= ramp(np.abs(change).max(), 0.8, 0.5)  # no face changes that much
        return {
            "turn": turn,
            "shift": self._shift(driver, neutral),
            "skin": seen * self._smiled(self._topology.clean(change)),
            "lids": seen * _paired(_narrowed(_seen_eyes(driver) / usual) - 1),
            "gaze": seen * _GAZE_GAIN * gaze * _is_open(driver).max(),
        }

    def _smiled(self, change: Floats) -> Floats:
        """Completes a tracked smile, and leaves out as much of it as the source shows already."""
        topology, source = self._topology, self._source
        smile = _FULL_SMILE * sum(strengths(change)[0].tolist()) / 2
        shown = clamp(source.seeming_smile - _FAINT_SMILE, 0, 0.8 * smile)
        bared = clamp(min(source.lip_gap, lip_gap(change)), 0, 0.07) * ramp(smile, 0.005, 0.03)
        change = change + (self._smile_boost(smile) - 1.2 * shown) * topology.smiling
        return change + _CHEEK_BOOST * (smile - shown) * topology.cheeks - bared * topology.baring

    def _smile_boost(self, smile: float) -> float:
        """A faint smile needs the most help to be seen, above all on lips that turn down."""
        glum = clamp(0.004 - self._source.seeming_smile, 0, 0.015)
        return float(_SMILE_BOOST * smile + (0.004 + 0.8 * glum) * ramp(smile, 0.004, 0.022))

    def _outer_lips(self, driver: Head, neutral: Head) -> Floats:
        """How far down their edges go, if full and thin lips alike change by the same share."""
        own, now, before = heights = np.array(
            [head.shape[_LIPS, 1] for head in (self._source, driver, neutral)]
        )
        thickness = np.abs(heights[1:, 0, :, 2:-2] - heights[1:, 1, :, 2:-2]).mean(axis=2)
        growth = (thickness[0] / np.maximum(thickness[1], 0.01) - 1).clip(-0.35, 0.35)
        return (now[1] - before[1] + (own[0] - own[1]) * growth[:, None]).ravel()

    def _absolute(self, driver: Head, reference: Motion | None) -> Target:
        """Copies measures, not points, which would also copy the driver's features."""
        source, relative = self._source, self._options.relative
        target = at_rest()
        # A source that smiles already has gone part of the way.
        theirs, own = driver.seeming_smile, source.seeming_smile
        smile = theirs - (np.clip(own - _FAINT_SMILE, 0, max(theirs, 0)) if relative else own)
        smile += self._smile_boost(smile) * ramp(smile, 0.045, 0.02)
        target["skin"] = np.clip(smile, -0.03, 0.05) * self._topology.smiling
        gap = max(driver.lip_gap, source.lip_gap) if relative else driver.lip_gap
        grin = np.clip(gap - source.lip_gap, 0, 0.075) * ramp(theirs, 0.003, 0.02)
        target["skin"] = target["skin"] + grin * self._topology.baring
        self._set_lips(target, gap)
        openness = _paired(_seen_eyes(driver) / _OPEN_EYE)
        # How high an iris lies says more of a face than of its gaze.
        gaze = (driver.gaze - (_LEVEL_GAZE if relative else source.gaze)) * (1, 0.3)
        target["gaze"] = _GAZE_GAIN * gaze * _is_open(driver).max()
        if relative:
            target["lids"] = (
                np.minimum(openness, 1.1 - (0.1 + _SMILE_SQUINT) * ramp(smile, 0, 0.03)) - 1
            )
            return target
        target["lids"] = self._lids_for(openness * _OPEN_EYE)
        target["turn"] = _between(source.angles, driver.angles)
        if reference is not None:
            target["shift"] = self._shift(driver, self.neutral(reference["points"]))
        return target

    def _shift(self, driver: Head, neutral: Head) -> Floats:
        if self._first_eyes is not None:
            return np.zeros(3)
        moved = (driver.pivot - neutral.pivot)[:2] / neutral.size
        return np.append(moved, np.log(driver.size / neutral.size))

    def _keep_region(self, target: Target) -> None:
        if self._options.region == "all":
            return
        kept = _REGIONS[self._options.region]
        for name in {"turn", "shift", "lids", "gaze"} - kept:
            target[name] = np.zeros_like(target[name])
        if "shift" in kept and "mouth" not in kept:
            target["shift"][2] = 0
        share = self._lower_face * ("mouth" in kept) + (1 - self._lower_face) * ("brows" in kept)
        target["skin"] = target["skin"] * share

    def _lids_for(self, openness: Floats) -> Floats:
        return lids_for(openness, self._source)

    def _set_lips(self, target: Target, gap: float) -> None:
        missing = gap - self._source.lip_gap - lip_gap(target["skin"])
        target["skin"] = target["skin"] + missing * self._topology.opening


def lids_for(openness: Floats, source: Head) -> Floats:
    """The `lids` that give each eye this gap over its width."""
    return openness / np.maximum(source.eyes, _SHUT_EYE) - 1


def _between(start: Floats, end: Floats) -> Floats:
    return (end - start + 180) % 360 - 180


def _is_open(head: Head) -> Floats:
    return ramp(head.eyes, _SHUT_EYE, _NARROWEST_OPEN_EYE)


def _seen_eyes(head: Head) -> Floats:
    """How open the eyes are, without the gap that the tracker leaves between shut lids."""
    return head.eyes * ramp(head.eyes, 0.5 * _SHUT_EYE, 2 * _SHUT_EYE)


def _narrowed(openness: Floats) -> Floats:
    """Lids that slide over a picture of an open eye look less closed than real ones.

    The slit of a downcast eye stays open.
    """
    return openness - _NARROWING * openness**2 * np.maximum(1 - openness, 0)


def _paired(lids: Floats) -> Floats:
    """Both eyes alike, unless one clearly winks."""
    left, right = lids.tolist()
    both = (left + right) / 2
    return both + (lids - both) * ramp(abs(left - right), 0.15, 0.55)
