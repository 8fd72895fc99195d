"""What the model says of a scan beside its labels: findings for the record, and warnings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...geometry.affines import Grid, degrees_between
from ...geometry.fields import Floats
from . import coverage, quality
from .contrast import contrast_seen
from .labeller import Labelling
from .locate import Location
from .plausibility import doubts

# Smaller areas are the tip of a lobe in the last slice, beyond which lie a millilitre or two.
_EDGE_MM2, _BARE_MM2 = 800, 300
_MOST_TURN_DEGREES = 60  # more than a neck bends in a head coil


@dataclass(frozen=True)
class Assessment:
    doubts: Sequence[str]  # why this may be no brain at all, a phrase each
    signs: quality.Signs | None = None
    contrast: str | None = None
    cut_off: bool = False
    stripped: bool = False
    intracranial_ml: float | None = None
    turn_degrees: float = 0  # of the brain, from the axes that the header names

    @property
    def quality(self) -> float:
        """The estimated mean Dice. What is not a plausible brain never passes as good."""
        score = self.signs.score if self.signs else 0.0
        return round(score / 2 if self.doubts else score, 3)

    def findings(self) -> dict[str, Any]:
        found = {"contrast": self.contrast or "unknown", "quality": self.quality}
        if self.doubts:
            reason = "the result is not a plausible brain"
        elif self.cut_off:
            reason = "the brain is cut off"
        elif self.stripped:
            reason = "the skull has been stripped"
        elif self.intracranial_ml is None:
            reason = "these weights can't measure it"
        else:
            return found | {"intracranial_ml": round(self.intracranial_ml, 1)}
        return found | {"intracranial_absent": reason}

    def warnings(self) -> Iterator[str]:
        if self.doubts:
            yield (
                f"the result is not a plausible brain: {'; '.join(self.doubts)}. This model needs "
                "a T1, T2, proton-density or FLAIR MRI of a whole head or brain, with its true "
                "orientation and voxel size in the header"
            )
        elif self.quality < quality.LOW:
            yield (
                f"the quality score is {self.quality:.2f}, and under {quality.LOW} the labels are "
                "often wrong; check them with --preview"
            )
        if self.cut_off:
            yield "the brain touches the edge of the scan, so what is cut off measures too small"
        if self.turn_degrees > _MOST_TURN_DEGREES and not self.doubts:
            yield (
                f"the head is turned by {self.turn_degrees:.0f} degrees from the orientation in "
                "its header; if the header is wrong, left and right may be swapped"
            )


NO_BRAIN = Assessment(["no brain was found"])


def examine(
    found: Labelling, image: Floats, grid: Grid, where: Location, edge_mm2: float
) -> Assessment:
    """`found` and `image` lie on `grid`. `edge_mm2` of brain lie at the scan's edge."""
    reasons = doubts(found.best, image, abs(np.linalg.det(grid.affine)) / 1000, where.misfit_mm)
    contrast = contrast_seen(found.best, image, found.family)
    if contrast is None:
        reasons.append("its contrast is none that the model knows")
    cut_off = edge_mm2 > _EDGE_MM2 or coverage.bare_mm2(found.best, image) > _BARE_MM2
    stripped = coverage.is_stripped(where.mask, where.brightness)
    turn = degrees_between(np.eye(3), where.axes)
    return Assessment(
        reasons, found.signs, contrast, cut_off, stripped, where.intracranial_ml, turn
    )
