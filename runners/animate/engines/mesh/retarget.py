"""Carries a driver's motion over to the source's face.

A target holds changes from the source, so that zeros draw the source itself:

- `turn`: pitch, yaw and roll in degrees
- `shift`: right and down in face sizes, and the logarithm of the zoom
- `skin`: (468, 2), right and down along the head's own axes and in face sizes
- `rest`: the share of `RestingMouth.change` that is added to `skin`; 1 shuts the source's lips
- `lids`: each eye's change of opening as a share of the source's; -1 is shut
- `gaze`: right and down in eye widths
"""

from __future__ import annotations

import numpy as np

from ...options import Options
from ..protocol import Motion, Target
from . import anatomy
from .creases import expressions
from .curves import Floats, clamp, ramp, soft_limit
from .head import FAINT_SMILE, FULL_SMILE, Head, lip_gap
from .rest import WIDEST_GRIN, RestingMouth, lips_apart

# The lids' gap over the eye's width.
_OPEN_EYE, _NARROWEST_OPEN_EYE = 0.3, 0.2
_SHUT_EYE = 0.085  # the tracker leaves up to this gap between lids that touch
# As shares of an eye's opening.
_BLINKING, _NARROWEST_USUAL = 0.75, 0.8
_WINK = 0.4, 0.7  # between the two eyes; one often leads the other into a blink
_STILL_WIDENS, _SMILE_SQUINT = 0.1, 0.18
_EXTRA_CLOSING = 0.9
_LIDS_BY_BROWS = 3.5  # for each face size that they drop
# Gaze, in eye widths.
_LEVEL_GAZE = np.array([0, -0.1])
# In degrees. In profile the tracker guesses half of the face.
_FACE_SEEN = 65, 35
_MOST_FALSE_PITCH = 2.8
# In degrees for each face size of a move down.
_PITCH_BY_CHIN, _PITCH_BY_BROWS, _PITCH_BY_NOSE = -29, 23, 92
# Gains on what the tracker reports, which falls short of the real moves.
_GAZE_GAIN, _BROW_GAIN, _SMILE_BOOST, _CHEEK_BOOST = 1.3, 1.1, 0.12, 0.5
# Gains on what it overstates.
_NOSE_GAIN, _VERTICAL_GAZE_GAIN = 0.8, 0.3
# Other shares.
_CHIN_FOLLOWS_LIP, _LIFT_BY_CORNERS = 0.65, 0.9
_MOST_LIP_GROWTH, _WIDENING_LOST = 0.28, 0.5
_MOST_SMILE_SHOWN, _SHOWN_SMILE_GAIN = 0.8, 1.2
_GLUM_BOOST, _LOPSIDED_LOST = 0.8, 0.45
_BARED_ALREADY = 0.7  # a toothy source's gums are unknown, and painted ones look sore
_LIP_KNEE, _BROW_KNEE = 0.35, 0.5  # of their limits, up to which moves are followed in full
# The rise of the mouth's corners, in face sizes.
_GLUM_BELOW, _MOST_GLUM, _FAINT_BOOST = 0.004, 0.015, 0.004
_BOOSTED_SMILE, _UNBOOSTED_SMILE = (0.004, 0.022), (0.045, 0.02)
_GRINNING_STILL, _SQUINTING = (0.003, 0.02), (0, 0.03)
_STILL_SMILES, _SMILING = (-0.03, 0.05), (0.002, 0.02)
# Other lengths, in face sizes.
_THINNEST_LIP, _FARTHEST_BROW = 0.01, 0.042
_LIP_REACH, _BARED_GUMS = 0.016, 0.024  # the upper one's, and how much further a smile lifts it
_FARTHEST_ASIDE, _MOST_TILT = 0.024, 0.018  # of the whole mouth, and of each corner
_LIP_DROP_ALONE, _MORE_IN_A_GRIN = 0.006, 0.04  # without the chin
_ROUNDED, _GAPING = (0.005, 0.05), (0.06, 0.16)  # the narrowing and the gap that end any smile
_JAW_SHUT = 0.08, 0.045  # the lower lip's drop, up to which a smile keeps the teeth together
_FACE_DEPTH = 0.3  # before the pivot
_PLAUSIBLE_MOVE = 0.8, 0.5

_LIP_EDGES = np.reshape(anatomy.OUTER_LIPS + anatomy.INNER_LIPS, (2, 2, -1))
_LIPS = _LIP_EDGES.ravel()
_ACROSS_LIPS = np.tile(np.linspace(-1, 1, len(anatomy.UPPER_LIP)), 4)
_BROWS = np.ravel(anatomy.BROW_EDGES)

_REGIONS = {
    "expression": {"brows", "mouth", "rest", "lids", "gaze"},
    "pose": {"turn", "shift"},
    "lips": {"mouth", "rest"},
    "eyes": {"brows", "lids", "gaze"},
}


def at_rest() -> Target:
    sizes = {"turn": [3], "shift": [3], "skin": [anatomy.SKIN_POINTS, 2], "lids": [2], "gaze": [2]}
    return {name: np.zeros(size) for name, size in (sizes | {"rest": [1]}).items()}


class Retargeter:
    """Makes targets for one source face.

    `first_eyes` is how open the eyes are in a source video's first frame, and None for a still.
    """

    def __init__(self, rest: RestingMouth, options: Options, first_eyes: Floats | None) -> None:
        self._rest, self._options = rest, options
        self._source, self._shapes = rest.source, rest.shapes
        self._first_eyes = first_eyes
        self._reference: tuple[Floats, Head] | None = None
        heights = rest.source.shape[: anatomy.SKIN_POINTS, 1:2]
        eye_line, nose_base = heights[anatomy.LOWER_LIDS].mean(), heights[anatomy.NOSE].mean()
        self._lower_face = ramp(heights, eye_line, max(nose_base, eye_line + 1e-2))

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        options, source = self._options, self._source
        if options.relative and reference is not None:
            neutral = self._neutral(reference["points"])
            driver = neutral.moved_to(motion["points"])
            start = neutral if origin is None else neutral.moved_to(origin["points"])
            target = self._relative_expression(driver, neutral, start)
            target["turn"] = _turn(start.angles, driver.angles)
            nod = -_false_pitch(target["skin"])
            target["turn"][0] += nod
            target["shift"] = self._shift(driver, start, nod)
        else:
            driver = Head.of(motion["points"])
            target = self._absolute(driver, reference)
        self._keep_region(target)

        if options.relative and options.retargets:
            target = at_rest()
        if options.retarget_eyes:
            target["lids"] = lids_for(_eye_openness(driver), source)
        elif options.steady_eyes and self._first_eyes is not None:
            steady = np.where(self._first_eyes < _NARROWEST_OPEN_EYE, _OPEN_EYE, self._first_eyes)
            target["lids"] = lids_for(steady * (1 + target["lids"]), source)
        if options.retarget_lips:
            self._set_lips(target, driver.lip_gap / driver.mouth_width * source.mouth_width)
        elif options.normalize_lips and options.relative:
            target["rest"] = np.ones(1)
        target = {name: change * options.multiplier for name, change in target.items()}
        return target | {"rest": np.minimum(target["rest"], 1)}

    def _neutral(self, points: Floats) -> Head:
        known = self._reference
        if known is None or not np.array_equal(known[0], points):
            known = self._reference = points.copy(), Head.of(points)
        return known[1]

    def _relative_expression(self, driver: Head, neutral: Head, first: Head) -> Target:
        # A reference that was chosen for its shut lips may look down, or catch a blink or a wink.
        alert = max(neutral, first, key=lambda head: head.eyes.sum())
        wider = alert.eyes.max()
        usual = np.where(alert.eyes < _BLINKING * wider, wider, alert.eyes)
        usual = np.maximum(usual, _NARROWEST_USUAL * _NARROWEST_OPEN_EYE)
        rest_gaze = np.array([min(neutral.gaze[0], first.gaze[0], key=abs), alert.gaze[1]])
        if wider < _BLINKING * _NARROWEST_OPEN_EYE:
            usual, rest_gaze = np.full(2, _OPEN_EYE), _LEVEL_GAZE
        change = (driver.shape - neutral.shape)[: anatomy.SKIN_POINTS, :2]
        change[_BROWS] = soft_limit(_BROW_GAIN * change[_BROWS], _FARTHEST_BROW, _BROW_KNEE)
        change[anatomy.OUTER_LIPS, 1] = self._outer_lips(driver, neutral)
        trust = ramp(np.abs(driver.angles[:2]).max(), *_FACE_SEEN)
        trust *= ramp(np.abs(change).max(), *_PLAUSIBLE_MOVE)
        # The source's lips start no further apart than the reference's, so that both shut together.
        start = lips_apart(neutral)
        rest = self._rest.closed_share(start)
        if self._first_eyes is not None:  # a video's own speech gives way to the driver's
            rest, change = 1, change + start * self._shapes.jaw_open
        smiling = ramp(driver.apparent_smile - neutral.apparent_smile, *_SMILING)
        # The tracked lids move with the brows, which will widen or narrow the drawn eyes again.
        openness = _eye_openness(driver) / usual * (1 + _LIDS_BY_BROWS * change[_BROWS, 1].mean())
        return {
            "rest": np.full(1, float(rest)),
            "skin": trust * self._complete_smile(self._clean(change, smiling), rest),
            "lids": trust * (_pair_eyes(_close_further(openness)) - 1),
            "gaze": trust * _GAZE_GAIN * (driver.gaze - rest_gaze) * _gaze_trust(driver),
        }

    def _clean(self, change: Floats, smiling: float) -> Floats:
        """Take the tracker's usual errors out of a change of shape, and smooth it.

        A speaker's lips only shut when pressed together. Counted from there, plain speech would
        look like a grimace, so lips widen and rise in full only as far as the driver is `smiling`.
        """
        aside, down, topology = change[:, 0], change[:, 1], self._shapes.topology
        wider = max(aside[anatomy.UPPER_LIP[-1]] - aside[anatomy.UPPER_LIP[0]], 0)
        aside[_LIPS] -= (1 - smiling) * _WIDENING_LOST * wider / 2 * _ACROSS_LIPS
        # An upper lip that rises without its corners is a sneer.
        lift, corners = _mean(down, anatomy.UPPER_LIP[4:7]), _mean(down, anatomy.UPPER_LIP[::10])
        bared = _BARED_GUMS * smiling * (1 - _BARED_ALREADY * self._rest.toothy)
        highest = _LIP_REACH + clamp(-_LIFT_BY_CORNERS * corners, 0, bared)
        down[_LIPS] += soft_limit(lift, highest if lift < 0 else _LIP_REACH, _LIP_KNEE) - lift
        # A stranger's lopsided speech, and the tracker's errors in a turn, would bend the face.
        lips = change[_LIP_EDGES]
        change[_LIP_EDGES] += _LOPSIDED_LOST * (lips[:, :, ::-1] * (-1, 1) - lips) / 2
        shift = _mean(aside, anatomy.INNER_LIPS)
        aside[_LIPS] += soft_limit(shift, _FARTHEST_ASIDE, _LIP_KNEE) - shift
        tilt = (down[anatomy.UPPER_LIP[-1]] - down[anatomy.UPPER_LIP[0]]) / 2
        down[_LIPS] += (soft_limit(tilt, _MOST_TILT, _LIP_KNEE) - tilt) * _ACROSS_LIPS
        change[topology.nose] *= _NOSE_GAIN
        # The tracker's jaw lags and narrows to a point, so the lower lip moves the jaw instead.
        change[anatomy.JAW] = 0
        drop, smile = max(down[anatomy.LOWER_LIP[5]], 0), sum(expressions(change)["smile"]) / 2
        grin = min(max(smile, smiling * ramp(drop, *_JAW_SHUT)), 1)
        alone = soft_limit(drop, _LIP_DROP_ALONE + _MORE_IN_A_GRIN * grin, _LIP_KNEE)
        down[anatomy.JAW] = _CHIN_FOLLOWS_LIP * (drop - alone) * self._shapes.chin[anatomy.JAW]
        return topology.smooth(change)

    def _complete_smile(self, change: Floats, rest: float) -> Floats:
        """Strengthen a tracked smile, and leave out as much of it as the source shows already."""
        shapes = self._shapes
        smile = FULL_SMILE * sum(expressions(change)["smile"]) / 2
        own = self._rest.smile_left(rest)
        shown = min(own, _MOST_SMILE_SHOWN * smile)
        # Nobody says "oo" or gapes with a wide smile.
        narrower = change[anatomy.UPPER_LIP[0], 0] - change[anatomy.UPPER_LIP[-1], 0]
        ended = (own - shown) * max(ramp(narrower, *_ROUNDED), ramp(lip_gap(change), *_GAPING))
        added = self._smile_boost(smile) - _SHOWN_SMILE_GAIN * shown - ended
        return change + added * shapes.smile + _CHEEK_BOOST * (smile - shown) * shapes.cheeks

    def _smile_boost(self, smile: float) -> float:
        """Return what to add to a smile. A faint one needs most, above all on downturned lips."""
        glum = clamp(_GLUM_BELOW - self._source.apparent_smile, 0, _MOST_GLUM)
        faint = (_FAINT_BOOST + _GLUM_BOOST * glum) * ramp(smile, *_BOOSTED_SMILE)
        return float(_SMILE_BOOST * smile + faint)

    def _outer_lips(self, driver: Head, neutral: Head) -> Floats:
        """Return how far the lips' outer edges drop, so that full and thin lips change alike."""
        own, now, before = heights = np.array(
            [head.shape[_LIP_EDGES, 1] for head in (self._source, driver, neutral)]
        )
        thickness = np.abs(heights[1:, 0, :, 2:-2] - heights[1:, 1, :, 2:-2]).mean(axis=2)
        growth = thickness[0] / np.maximum(thickness[1], _THINNEST_LIP) - 1
        growth = growth.clip(-_MOST_LIP_GROWTH, _MOST_LIP_GROWTH)
        return (now[1] - before[1] + (own[0] - own[1]) * growth[:, None]).ravel()

    def _absolute(self, driver: Head, reference: Motion | None) -> Target:
        """Copy the driver's measures. Its landmarks would also copy the shape of its face."""
        source, relative = self._source, self._options.relative
        target = at_rest()
        # A source that smiles already has gone part of the way.
        theirs, own = driver.apparent_smile, source.apparent_smile
        smile = theirs - (np.clip(own - FAINT_SMILE, 0, max(theirs, 0)) if relative else own)
        smile += self._smile_boost(smile) * ramp(smile, *_UNBOOSTED_SMILE)
        gap = max(driver.lip_gap, source.lip_gap) if relative else driver.lip_gap
        grin = np.clip(gap - source.lip_gap, 0, WIDEST_GRIN) * ramp(theirs, *_GRINNING_STILL)
        target["skin"] = np.clip(smile, *_STILL_SMILES) * self._shapes.smile
        target["skin"] += grin * self._shapes.grin
        self._set_lips(target, gap)
        openness = _pair_eyes(_eye_openness(driver) / _OPEN_EYE)
        gaze = (driver.gaze - (_LEVEL_GAZE if relative else source.gaze)) * (1, _VERTICAL_GAZE_GAIN)
        target["gaze"] = _GAZE_GAIN * gaze * _gaze_trust(driver)
        if relative:
            squint = (_STILL_WIDENS + _SMILE_SQUINT) * ramp(smile, *_SQUINTING)
            target["lids"] = np.minimum(openness, 1 + _STILL_WIDENS - squint) - 1
            return target
        target["lids"] = lids_for(openness * _OPEN_EYE, source)
        target["turn"] = _turn(source.angles, driver.angles)
        if reference is not None:
            target["shift"] = self._shift(driver, self._neutral(reference["points"]))
        return target

    def _shift(self, driver: Head, start: Head, nod: float = 0) -> Floats:
        """Return the head's shift, so that a further `nod` in degrees leaves the face in place."""
        if self._first_eyes is not None:  # a source video keeps its own place
            return np.zeros(3)
        x, y = (driver.pivot - start.pivot)[:2] / start.size
        return np.array([x, y - _FACE_DEPTH * np.radians(nod), np.log(driver.size / start.size)])

    def _keep_region(self, target: Target) -> None:
        if not (kept := _REGIONS.get(self._options.region)):
            return
        for name in {"turn", "shift", "lids", "gaze", "rest"} - kept:
            target[name] = np.zeros_like(target[name])
        target["shift"][2] = 0
        share = self._lower_face * ("mouth" in kept) + (1 - self._lower_face) * ("brows" in kept)
        target["skin"] = target["skin"] * share

    def _set_lips(self, target: Target, gap: float) -> None:
        missing = gap - self._source.lip_gap - lip_gap(target["skin"])
        target["skin"] = target["skin"] + self._rest.parting(missing)


def lids_for(openness: Floats, source: Head) -> Floats:
    """Return the `lids` of a target that give each eye this gap over its width."""
    return openness / np.maximum(source.eyes, _SHUT_EYE) - 1


def _mean(values: Floats, landmarks: list[int]) -> float:
    return sum(map(values.item, landmarks)) / len(landmarks)


def _turn(start: Floats, end: Floats) -> Floats:
    return (end - start + 180) % 360 - 180


def _false_pitch(skin: Floats) -> float:
    """Return the nod that an expression only seems to bring, as when a gape seems to look up."""
    brows, nose = _mean(skin[:, 1], anatomy.BROWS[0] + anatomy.BROWS[1]), skin[anatomy.NOSE[1], 1]
    chin = skin[anatomy.CHIN[2], 1]
    pitch = _PITCH_BY_CHIN * chin + _PITCH_BY_BROWS * brows + _PITCH_BY_NOSE * nose
    return float(soft_limit(pitch, _MOST_FALSE_PITCH))


def _gaze_trust(head: Head) -> float:
    return float(ramp(head.eyes, _SHUT_EYE, _NARROWEST_OPEN_EYE).max())


def _eye_openness(head: Head) -> Floats:
    """Return how open the eyes are, without the gap that the tracker leaves between shut lids."""
    return head.eyes * ramp(head.eyes, _SHUT_EYE / 2, 2 * _SHUT_EYE)


def _close_further(openness: Floats) -> Floats:
    """Narrow half-shut eyes: lids that slide over an open eye look less closed than real ones."""
    return openness - _EXTRA_CLOSING * openness**2 * np.maximum(1 - openness, 0)


def _pair_eyes(openness: Floats) -> Floats:
    """Open both eyes alike, unless one clearly winks."""
    left, right = openness.tolist()
    both = (left * right) ** 0.5
    return both + (openness - both) * ramp(abs(left - right), *_WINK)
