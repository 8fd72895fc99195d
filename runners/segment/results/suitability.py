"""What kind of scan this is, and whether it and its result suit the model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...._common.errors import InputError
from ..files import Scan
from ..geometry.orientation import obliquity_degrees
from ..recipes import Recipe

_SAMPLE_SIDE = 48
_STRONG_TILT_DEGREES = 25
_WIDEST_HEAD_MM = 290  # of both level axes; shoulders in view widen only one
_SMALLEST_HEAD_MM = 100


@dataclass(frozen=True)
class ScanTraits:
    """What a coarse sample of the first channel shows of a scan."""

    hounsfield: bool
    low: float
    high: float
    body_mm: tuple[float, ...]  # how far what is brighter than air reaches along each axis
    size: Literal["head", "larger", "smaller"]

    @classmethod
    def of(cls, scan: Scan) -> ScanTraits:
        steps = [max(size // _SAMPLE_SIDE, 1) for size in scan.shape]
        sample = scan.channels[0].read(tuple(slice(step // 2, None, step) for step in steps))
        low, high = float(sample.min()), float(sample.max())
        hounsfield = scan.modality != "mr" and _looks_like_hounsfield(sample.ravel())
        body = sample > (-500 if hounsfield else low + 0.5 * (sample.mean() - low))
        lengths = (
            (np.moveaxis(body, axis, 0).mean(axis=(1, 2)) > 0.05).sum() * step * spacing
            for axis, (step, spacing) in enumerate(zip(steps, scan.spacing, strict=True))
        )
        body_mm = tuple(map(float, lengths))
        return cls(hounsfield, low, high, body_mm, _size(scan, body_mm))


def _size(scan: Scan, body_mm: tuple[float, ...]) -> Literal["head", "larger", "smaller"]:
    """Compare what the scan shows with a head."""
    fields = sorted(n * mm for n, mm in zip(scan.shape, scan.spacing, strict=True))
    lengths = sorted(body_mm)
    if lengths[1] > _WIDEST_HEAD_MM or lengths[2] > _WIDEST_HEAD_MM > fields[0] * 3:
        return "larger"
    return "smaller" if fields[1] < _SMALLEST_HEAD_MM else "head"


def _looks_like_hounsfield(values: np.typing.NDArray[np.float32]) -> bool:
    """Look for air near -1000 or fat near -100, with most of the rest where soft tissue is."""
    inside = values[values > -1100]  # scanners pad their circle with -2000 and the like
    dense = inside[(inside > -500) & (inside != 0)]
    if len(dense) < 8 or np.mean((dense > -200) & (dense < 250)) < 0.5:
        return False
    air, fat = np.mean(inside < -750), np.mean((dense > -160) & (dense < -40))
    # With little air or none, a peak of muscle tells a crop of CT from noise around zero.
    muscle, gap = (np.mean(np.abs(dense - centre) < 25) for centre in (45, -15))
    no_background = np.mean(values == values.min()) < 0.01
    has_peak = muscle > max(0.2, (1.2 if air else 1.5) * gap)
    return bool(air > 0.002 or (fat > 0.02 and has_peak and no_background))


def refuse_blank_head(scan: Scan, traits: ScanTraits, model: Recipe) -> None:
    """Refuse a blank scan, in which a model for heads would still draw one."""
    if model.spec.region == "head" and traits.low == traits.high:
        extremes = scan.channels[0].plane_moments()[:, 2:]
        if extremes.min() == extremes.max():
            raise InputError(f"{scan.name}: is blank: every voxel is {traits.low:g}")


def scan_warnings(scan: Scan, traits: ScanTraits, model: Recipe) -> Iterator[str]:
    yield from scan.warnings
    if traits.low == traits.high:
        yield f"looks blank: every voxel sampled is {traits.low:g}"
    elif model.modality == "ct" and not traits.hounsfield:
        yield (
            f"its values ({traits.low:.4g} to {traits.high:.4g}) are not Hounsfield units, which "
            f"{model.name} needs; restore a CT's scale, or for MRI try --model totalseg-mr or brain"
        )
    elif model.modality == "mr" and traits.hounsfield:
        head = ", or synthseg for a head" if model.spec.region == "head" else ""
        yield f"looks like a CT, and {model.name} is for MRI; try --model totalseg-fast{head}"
    elif model.spec.region == "head" and traits.size != "head":
        other = "totalseg-fast" if traits.hounsfield else "totalseg-mr"
        size = " x ".join(f"{mm:.0f}" for mm in traits.body_mm)
        yield (
            f"shows {size} mm of tissue, which is not the size of a head, and {model.name} is "
            f"for heads; for other parts try --model {other}"
        )
    if (tilt := obliquity_degrees(scan.affine)) > _STRONG_TILT_DEGREES and model.networks:
        yield f"is tilted by {tilt:.0f} degrees, which the model sees as it is; check the result"


def result_warnings(total_ml: float, model: Recipe) -> Iterator[str]:
    expected = model.spec.plausible_ml
    if not total_ml:
        yield "nothing was found; check the scan's orientation and that the model suits it"
    elif expected and not model.options.labels and not expected[0] <= total_ml <= expected[1]:
        yield (
            f"the result measures {total_ml:.4g} ml, and {expected[0]:g} to {expected[1]:g} is "
            "plausible; check it with --preview"
        )
