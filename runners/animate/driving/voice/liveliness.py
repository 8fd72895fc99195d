"""The small movements that make a face look alive: sway, blinks, glances and nods.

Angles are in degrees, times in seconds, and all else in the units of the hand controls.
"""

from __future__ import annotations

import math

import numpy as np

_SWAY_HERTZ = np.array([0.07, 0.13, 0.24, 0.43])
_SWAY_SIZES = np.outer([1.1, 1.7, 1.1, 0.05], [1, 0.7, 0.4, 0.2])
"""Rows: pitch, yaw, roll and brows."""
_FULL_SWAY_LOOP = 5
"""A shorter loop sways less, since it has to sway faster."""
_BLINK_EVERY, _GLANCE_EVERY = 3.2, 4.5
_BLINK = (0, 0.07, 0.115, 0.19, 0.3), (0, 1, 1, 0.35, 0)
"""Times, and how far the lids are shut at each."""
_GLANCE_CHANCE, _GLANCE_LENGTHS, _GLANCE_SIZES = 0.65, (0.5, 1.1), (0.2, 0.4)
_EYE_TRAVEL, _HEAD_TRAVEL, _HEAD_FOLLOWS = 0.06, 0.5, 4
_GAZE_DEGREES = 45
"""The eyes stay on the viewer by a gaze of 1 for so many degrees that the head turns."""
_STRESS_DB = -2, 6
"""Speech goes from unstressed to fully stressed between these, counted from its usual loudness."""
_USUAL_SECONDS, _NOD_SECONDS, _BROW_SECONDS = 2.5, 0.09, 0.16
_NOD, _NOD_ASIDE, _BROW_LIFT = 5, 3, 0.6


class Liveliness:
    """The same `seed` gives the same movements. With a `period`, they repeat without a seam."""

    def __init__(self, seed: int, period: float | None = None) -> None:
        self._seed, self._period = seed, period
        rng = np.random.default_rng(seed)
        self._hertz = _SWAY_HERTZ * rng.uniform(0.75, 1.3, _SWAY_SIZES.shape)
        self._sizes = _SWAY_SIZES * rng.choice([-1, 1], _SWAY_SIZES.shape)
        if period:
            self._hertz = np.maximum(np.rint(self._hertz * period), [1, 1, 2, 3]) / period
            self._sizes *= 0.7 * min(period / _FULL_SWAY_LOOP, 1) ** 2
        self._usual_db = self._heard = 0.0
        self._nod, self._brows = [0.0, 0.0], [0.0, 0.0]

    def hear(self, speech: float, loudness: float, seconds: float) -> None:
        """Follow the stress of the next stretch of sound, which is `speech` by this probability."""
        # Quiet consonants and pauses must not drag down the loudness that counts as usual.
        if speech > 0.5 and (not self._heard or loudness > self._usual_db - 12):
            self._heard += seconds
            self._usual_db += (
                (loudness - self._usual_db) * seconds / min(self._heard, _USUAL_SECONDS)
            )
        stress = speech * float(np.interp(loudness - self._usual_db, _STRESS_DB, (0, 1)))
        for state, goal, lag in (
            (self._nod, stress, _NOD_SECONDS),
            (self._brows, stress**2, _BROW_SECONDS),
        ):
            state[0] += (goal - state[0]) * seconds / lag
            state[1] += (state[0] - state[1]) * seconds / lag

    def controls(self, time: float) -> dict[str, float]:
        waves = np.sin(2 * np.pi * self._hertz * time)
        pitch, yaw, roll, brows = (self._sizes * waves).sum(axis=1).tolist()
        nod = self._nod[1]
        pitch += _NOD * nod * (0.6 + 0.4 * waves[3, 2])
        yaw, roll = yaw + _NOD_ASIDE * nod * waves[3, 3], roll + _NOD_ASIDE * nod * waves[0, 2] / 2
        right, up, followed = self._glance(time)
        return {
            "pitch": pitch,
            "yaw": yaw - _HEAD_FOLLOWS * followed,
            "roll": roll,
            "brows": brows + _BROW_LIFT * self._brows[1],
            "blink": self._blink(time),
            "gaze_x": right + yaw / _GAZE_DEGREES,
            "gaze_y": up + pitch / _GAZE_DEGREES,
        }

    def _slot(
        self, time: float, every: float, kind: int
    ) -> tuple[float, float, np.random.Generator]:
        """Time is cut into slots that each hold one event. Return the time within this one,
        its length, and its own random numbers.
        """
        if self._period:
            every = self._period / max(round(self._period / every), 1)
        number, within = divmod(time, every)
        return within, every, np.random.default_rng([self._seed, kind, int(number)])

    def _blink(self, time: float) -> float:
        within, length, rng = self._slot(time, _BLINK_EVERY, 0)
        if length < 4 * _BLINK[0][-1]:
            return 0
        return float(np.interp(within - length * rng.uniform(0.15, 0.75), *_BLINK))

    def _glance(self, time: float) -> tuple[float, float, float]:
        """Return the gaze to the right and up, and how far the slower head has followed it."""
        within, length, rng = self._slot(time, _GLANCE_EVERY, 1)
        lasts = rng.uniform(*_GLANCE_LENGTHS)
        room = length - lasts - 2 * _HEAD_TRAVEL
        if room < 0 or rng.random() > _GLANCE_CHANCE:
            return 0, 0, 0
        within -= _HEAD_TRAVEL + rng.uniform(0, room)
        right, up = rng.choice([-1, 1]) * rng.uniform(*_GLANCE_SIZES), rng.uniform(-0.2, 0.15)
        eyes, head = (
            _ease(within / t) - _ease((within - lasts) / t) for t in (_EYE_TRAVEL, _HEAD_TRAVEL)
        )
        return eyes * right, eyes * up, head * right


def _ease(share: float) -> float:
    return (1 - math.cos(math.pi * min(max(share, 0), 1))) / 2
