"""Crops a scan to what a coarse network finds in it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....ops.arrays import volume
from ..geometry.image import Unsuitable, WorkingImage
from .geometry import Resize, check_sizes
from .intensity import Standardise
from .protocol import StepContext


@dataclass(frozen=True)
class Locate:
    """Run a one-logit network on a standardised cube of side `size`, and crop to its largest part.

    The box spans the slices that are over `share` foreground, and grows by `margin` of its size
    on each side. This is deepbet's first stage.
    """

    file: str
    builder: str | None = None
    size: int = 128
    standardise_to: tuple[float, float] = (0.0, 1.0)
    share: float = 0.02
    margin: float = 0.1

    def __post_init__(self) -> None:
        check_sizes("size", self.size)
        if self.margin < 0:
            raise ValueError(f"margin must be 0 or more, not {self.margin}")

    @property
    def helpers(self) -> list[tuple[str, str | None]]:
        return [(self.file, self.builder)]

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        context.memory.require(4 * len(image.channels) * self.size**3)
        small = Resize(self.size, "nearest").apply(image)
        small = Standardise(to=self.standardise_to).apply(small, context)
        logits = context.run_helper(self.file, self.builder, small.read())
        mask = np.ascontiguousarray(logits[0, -1] > 0)
        volume.keep_largest_part(mask, diagonal=True)
        rows = mask.sum(axis=2, dtype=np.uint16)
        counts = rows.sum(axis=1), rows.sum(axis=0), mask.sum(axis=0, dtype=np.uint16).sum(axis=0)
        box = []
        for size, count in zip(image.shape, counts, strict=True):
            filled = np.flatnonzero(count > self.share * self.size**2)
            if not len(filled):
                raise Unsuitable("the model's first stage found nothing to segment")
            scale, low, high = size / self.size, filled[0], filled[-1] + 1
            centre = round(scale * (low + high) / 2)
            length = max(round((1 + 2 * self.margin) * scale * (high - low)), 2)
            box.append(slice(max(int(centre - length / 2), 0), min(int(centre + length / 2), size)))
        return image.cropped(tuple(box))
