"""What the model says of a scan beside its labels: findings for the record, and warnings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import coverage, quality
from .box import BrainBox
from .contrast import contrast_seen
from .labeller import Labelling
from .lesions import Lesion, ventricle_ratio
from .plausibility import doubts
from .pose import Pose

# Smaller areas are the tip of a lobe in the last slice, beyond which lie a millilitre or two.
_EDGE_MM2, _BARE_MM2 = 800, 300
_MOST_TURN_DEGREES = 60  # more than a neck bends in a head coil
_MOST_VENTRICLE_RATIO = 4
# Any cut takes this share off the quality score, and one through the brain's middle this much more.
_CUT_PENALTY, _DEEP_CUT_PENALTY, _DEEPEST_CUT_MM2 = 0.15, 0.35, 15_000


@dataclass(frozen=True)
class Assessment:
    doubts: Sequence[str]  # why this may be no brain at all, a phrase each
    signs: quality.Signs | None = None
    contrast: str | None = None
    cut_mm2: float = 0  # the area over which the scan cuts through the brain
    stripped: bool = False
    intracranial_ml: float = 0
    turn_degrees: float = 0  # of the brain, from the axes that the header names
    lesions: Sequence[Lesion] = ()
    ventricle_ratio: float = 1

    @property
    def cut_off(self) -> bool:
        return self.cut_mm2 > 0

    @property
    def quality(self) -> float:
        """The estimated mean Dice, lowered for a brain that is cut off or not plausible."""
        score = self.signs.score if self.signs else 0.0
        if self.cut_off:
            score *= 1 - _CUT_PENALTY - _DEEP_CUT_PENALTY * min(self.cut_mm2 / _DEEPEST_CUT_MM2, 1)
        return round(score / 2 if self.doubts else score, 3)

    def findings(self) -> dict[str, Any]:
        found = {"contrast": self.contrast or "unknown", "quality": self.quality}
        if self.doubts:
            reason = "the result is not a plausible brain"
        elif self.cut_off:
            reason = "the brain is cut off"
        elif self.stripped:
            reason = "the skull has been stripped"
        else:
            return found | {"intracranial_ml": round(self.intracranial_ml, 1)}
        return found | {"intracranial_absent": reason}

    def warnings(self) -> Iterator[str]:
        if self.doubts:
            yield (
                f"the result is not a plausible brain: {'; '.join(self.doubts)}. This model needs "
                "a T1, T2, proton-density or FLAIR MRI of a whole head or brain, with its true "
                "voxel size in the header"
            )
        elif self.signs and self.signs.score < quality.LOW:
            yield (
                f"the quality score is {self.quality:.2f}, and under {quality.LOW} the labels are "
                "often wrong; check them with --preview"
            )
        if self.cut_off:
            yield "the brain touches the edge of the scan, so what is cut off measures too small"
        if self.doubts:
            return
        if self.turn_degrees > _MOST_TURN_DEGREES:
            yield (
                f"the head is turned by {self.turn_degrees:.0f} degrees from the orientation in "
                "its header, which is likely wrong; it was labelled as it lies, but left and "
                "right may be swapped"
            )
        if self.ventricle_ratio > _MOST_VENTRICLE_RATIO and not self.lesions:
            yield (
                f"one lateral ventricle is {self.ventricle_ratio:.0f} times the size of the other, "
                "as when a mass presses on it; none was found, so it may be labelled as tissue"
            )
        for lesion in self.lesions:
            yield (
                f"there seems to be a {lesion.kind} of about {lesion.ml:.0f} ml or more on the "
                f"{lesion.side}; that much is left out of the structures, so check the labels there"
            )


NO_BRAIN = Assessment(["no brain was found"])


def examine(
    found: Labelling, lesions: Sequence[Lesion], box: BrainBox, pose: Pose, edge_mm2: float
) -> Assessment:
    """Assess a labelling of the box. `edge_mm2` of its brain lie at the scan's edge."""
    brain = pose.brain
    reasons = doubts(found.best, box.image, box.voxel_ml, brain.misfit_mm, lesions)
    contrast = contrast_seen(found.best, box.image, found.family)
    if contrast is None:
        reasons.append("its contrast is none that the model knows")
    bare_mm2 = coverage.bare_mm2(found.best, box.image)
    # White matter makes up about half of a cut through the brain.
    cut_mm2 = max(edge_mm2 * (edge_mm2 > _EDGE_MM2), 2 * bare_mm2 * (bare_mm2 > _BARE_MM2))
    stripped = coverage.is_stripped(brain.mask, brain.brightness)
    return Assessment(
        reasons, found.signs, contrast, cut_mm2, stripped, brain.intracranial_ml,
        pose.turn_degrees, lesions, ventricle_ratio(found.best),
    )  # fmt: skip
