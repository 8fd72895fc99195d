"""Standard changes of a face's shape, which are the same for every face.

Each is (468, 2): right and down along the head's own axes. A few landmarks are set by the
tables here, and the rest of the skin follows them smoothly.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from . import anatomy
from .curves import Floats
from .topology import MeshTopology

_LIPS = anatomy.UPPER_LIP, anatomy.LOWER_LIP, anatomy.OUTER_UPPER_LIP, anatomy.OUTER_LOWER_LIP
_ACROSS = np.linspace(-1, 1, len(anatomy.UPPER_LIP))
_SKULL = [*anatomy.RIGID, *anatomy.NOSE, *anatomy.BROWS[0], *anatomy.BROWS[1]]
MOUTH_HANDLES = np.unique(anatomy.INNER_LIPS + anatomy.OUTER_LIPS + anatomy.JAW)

# As shares of the gap that opens between the lips. Rows of four follow `_LIPS`.
_JAW_CHIN = np.array([0, 0.56])
_JAW_LINE_SHARES = np.cos(np.arange(-7, 8) * np.pi / 16) ** 0.7
_JAW_ARCH = np.array([0, 0.4, 0.68, 0.87, 0.97, 1, 0.97, 0.87, 0.68, 0.4, 0])
_JAW_DROPS = -0.16, 0.84, -0.13, 0.82
_JAW_CORNERS_DROP, _JAW_CORNERS_IN = 0.33, 0.1
_GRIN_CHIN = 0, 0.14
_GRIN_ARCH = np.array([0, 0.5, 0.78, 0.93, 0.99, 1, 0.99, 0.93, 0.78, 0.5, 0])
_GRIN_DROPS = -0.33 * _GRIN_ARCH, 0.67 * _GRIN_ARCH**1.5, -0.26 * _GRIN_ARCH, 0.62 * _GRIN_ARCH**1.5
_MEETING_DROPS, _MEETING_CHIN = (0.33, -0.67, 0.22, -0.56), -0.28
# As shares of the rise of the mouth's corners.
_SMILE_DROPS = -0.1, -0.1, 0.03, -0.2
_SMILE_OUT = 0.9 * np.sin(1.25 * _ACROSS)
_CHEEK_MOVES = [  # a landmark on the left and one on the right, outwards, up
    ([50, 280], 0.28, 0.42),
    ([205, 425], 0.2, 0.25),
    ([101, 330], 0.16, 0.34),
    ([118, 347], 0.04, 0.3),
    ([230, 450], 0, 0.14),
    ([129, 358], 0.28, 0.2),
    ([147, 376], 0.14, 0.15),
]
# In face sizes. Rows of five run from a brow's outer end to its inner one.
_BROW_RISES = 0.022, 0.033, 0.04, 0.042, 0.04
_FROWN_IN, _FROWN_DOWN, _FROWN_SHARES = 0.018, 0.026, np.linspace(0.25, 1, 5)
_POUT_DROPS = 0.005, 0.005, -0.007, 0.016
_POUT_IN = 0.042


class Blendshapes:
    def __init__(self, topology: MeshTopology) -> None:
        self.topology, self._spread = topology, topology.spread

    @cached_property
    def jaw_open(self) -> Floats:
        """The jaw drops, so that the lips part by 1."""
        known = _fixed(_SKULL)
        known[anatomy.CHIN] = _JAW_CHIN
        known[anatomy.JAW_LINE] = np.outer(_JAW_LINE_SHARES, _JAW_CHIN)
        inward = np.linspace(_JAW_CORNERS_IN, -_JAW_CORNERS_IN, len(_ACROSS))
        for lip, drop in zip(_LIPS, _JAW_DROPS, strict=True):
            down = _JAW_CORNERS_DROP + (drop - _JAW_CORNERS_DROP) * _JAW_ARCH
            known[lip] = np.column_stack([inward, down])
        return self._spread(known)

    @cached_property
    def grin(self) -> Floats:
        """The lips part by 1 and bare the teeth, while the jaw hardly moves."""
        known = _fixed(_SKULL)
        known[anatomy.CHIN] = _GRIN_CHIN
        for lip, drop in zip(_LIPS, _GRIN_DROPS, strict=True):
            known[lip] = np.outer(drop, (0, 1))
        return self._spread(known)

    @cached_property
    def lips_meet(self) -> Floats:
        """Each of the 11 pairs of inner lip landmarks closes by 1. Its columns are moves down."""
        pairs = np.eye(len(_ACROSS))
        known = _fixed(_SKULL, len(pairs))
        known[anatomy.CHIN] = _MEETING_CHIN * pairs[5]
        for lip, drop in zip(_LIPS, _MEETING_DROPS, strict=True):
            known[lip] = drop * pairs
        return self._spread(known)

    @cached_property
    def mouth_handles(self) -> Floats:
        """Each of `MOUTH_HANDLES` moves by 1 while the others stay. It has a column for each."""
        known = _fixed(_SKULL, len(MOUTH_HANDLES))
        known[MOUTH_HANDLES] = np.eye(len(MOUTH_HANDLES))
        return self._spread(known)

    @cached_property
    def smile(self) -> Floats:
        """The mouth's corners rise by 1 and draw apart. The lips thin, and the cheeks follow."""
        known = _fixed(_SKULL + anatomy.CHIN)
        for lip, drop in zip(_LIPS, _SMILE_DROPS, strict=True):
            known[lip] = np.column_stack([_SMILE_OUT, drop + (-1 - drop) * _ACROSS**2])
        return self._spread(known) + self.cheeks

    @cached_property
    def cheeks(self) -> Floats:
        """A smile of 1 moves the cheeks and the nose this much further than the lips pull them."""
        known = _fixed(anatomy.INNER_LIPS + anatomy.OUTER_LIPS + anatomy.CHIN + anatomy.EARS)
        known[anatomy.NOSE_RIDGE] = known[anatomy.BROWS] = 0
        for pair, outward, up in _CHEEK_MOVES:
            known[pair] = (-outward, -up), (outward, -up)
        return self._spread(known)

    @cached_property
    def thin_lips(self) -> Floats:
        """The upper lip thins by 1, or the lower one. Its two columns are both moves down."""
        arch = 1 - _ACROSS**4
        known = _fixed(_SKULL + anatomy.CHIN + anatomy.INNER_LIPS)
        known[anatomy.OUTER_UPPER_LIP] = np.outer(arch, (1, 0))
        known[anatomy.OUTER_LOWER_LIP] = np.outer(arch, (0, -1))
        return self._spread(known)

    @cached_property
    def chin(self) -> Floats:
        """The chin drops by 1 under lips that stay. It has only the move down, as (468,)."""
        known = _fixed(_SKULL + anatomy.INNER_LIPS + anatomy.OUTER_LIPS, 1)
        known[anatomy.CHIN], known[anatomy.JAW_LINE, 0] = 1, _JAW_LINE_SHARES
        return self._spread(known)[:, 0]

    @cached_property
    def pout(self) -> Floats:
        """The corners draw in, and the lips show more of their red."""
        known, middle = _fixed(_SKULL + anatomy.CHIN), 1 - _ACROSS**2
        for lip, drop in zip(_LIPS, _POUT_DROPS, strict=True):
            known[lip] = np.column_stack([-_POUT_IN * _ACROSS, drop * middle])
        return self._spread(known)

    @cached_property
    def raised_brows(self) -> Floats:
        return self._brows([np.outer(_BROW_RISES, (0, -1))] * 2)

    @cached_property
    def frown(self) -> Floats:
        moves = [(_FROWN_IN * inward, _FROWN_DOWN) for inward in (1, -1)]
        return self._brows([np.outer(_FROWN_SHARES, move) for move in moves])

    def _brows(self, moves: Sequence[Floats]) -> Floats:
        known = _fixed(anatomy.NOSE + anatomy.CHEEKS + anatomy.CHIN + anatomy.EARS)
        known[anatomy.INNER_LIPS] = 0
        for edges, move in zip(anatomy.BROW_EDGES, moves, strict=True):
            known[edges] = move
        return self._spread(known)


def _fixed(landmarks: list[int], columns: int = 2) -> Floats:
    """Return a change in which these landmarks stay and all others are unknown (NaN)."""
    known = np.full((anatomy.SKIN_POINTS, columns), np.nan)
    known[landmarks] = 0
    return known
