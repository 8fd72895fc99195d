"""Finds how a source's mouth would look at rest, so that a driver's lips can take it over."""

from __future__ import annotations

from . import anatomy
from .blendshapes import MOUTH_HANDLES, Blendshapes
from .curves import Floats, RunningMean, clamp, ramp
from .head import FAINT_SMILE, Head

# In face sizes.
WIDEST_GRIN = 0.07  # the lips' gap while the jaw stays shut
_PARTED = 0.003, 0.008  # the tracker leaves a small gap between lips that touch
_GRINNING, _TOOTHY = (0, 0.02), (0.01, 0.04)  # a smile's rise, and its gap
# Shares.
_BARED_WITHOUT_SMILE = 0.4  # of the gap; the jaw opens the rest
_CHIN_RISES_FURTHER = 0.3  # of that opening, or the lower lip would be drawn out
_RELAXED = 0.45  # of a smile, as its lips close


def lips_apart(head: Head) -> float:
    """Return the lips' gap, which is exactly 0 if they touch."""
    return head.lip_gap * ramp(head.lip_gap, *_PARTED)


class RestingMouth:
    """The changes of shape that bring one source face's mouth to rest.

    `closing` makes its lips meet, and relaxes a toothy smile a little. `change` also undoes all
    of a source video's own speech, against the `usual` mouth of the frames up to `time`.
    `head` is the result.
    """

    def __init__(
        self, source: Head, shapes: Blendshapes, usual: RunningMean | None = None, time: float = 0
    ) -> None:
        self.source, self.shapes = source, shapes
        self.gap = lips_apart(source)
        smile = source.apparent_smile
        self.toothy: float = ramp(self.gap, *_TOOTHY)
        self._relaxed = _RELAXED * max(smile - FAINT_SMILE, 0) * self.toothy
        bared = _BARED_WITHOUT_SMILE + (1 - _BARED_WITHOUT_SMILE) * ramp(smile, *_GRINNING)
        dropped = self.gap - bared * min(self.gap, WIDEST_GRIN)
        self.closing = -dropped * shapes.jaw_open - self._relaxed * shapes.smile
        self.closing[:, 1] -= _CHIN_RISES_FURTHER * dropped * shapes.chin
        heights = source.shape[: anatomy.SKIN_POINTS, 1] + self.closing[:, 1]
        gaps = heights[anatomy.LOWER_LIP] - heights[anatomy.UPPER_LIP]
        self.closing[:, 1] += shapes.lips_meet @ gaps * ramp(source.lip_gap, *_PARTED)
        self.change = self.closing
        if usual:
            handles = source.shape[MOUTH_HANDLES, :2] + self.closing[MOUTH_HANDLES]
            self.change = self.closing + shapes.mouth_handles @ (usual.add(handles, time) - handles)
        shape = source.shape[: anatomy.SKIN_POINTS].copy()
        shape[:, :2] += self.change
        self.head = source.with_shape(shape)

    def smile_left(self, share: float) -> float:
        """Return how far the mouth's corners are still raised after this share of `change`."""
        return max(self.source.apparent_smile - FAINT_SMILE - share * self._relaxed, 0)

    def closed_share(self, gap: float) -> float:
        """Return how much of `closing` leaves the lips this far apart."""
        return clamp(1 - gap / self.gap, 0, 1) if self.gap else 0

    def parting(self, amount: float) -> Floats:
        """Return the change that parts the lips further, or closes them if `amount` is negative."""
        closed = self.closed_share(self.gap + amount)
        return closed * self.closing + (amount + closed * self.gap) * self.shapes.jaw_open
