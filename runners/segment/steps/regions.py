"""Steps in which small networks find the part of the scan that the main one is given."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ...._common.errors import Unsuitable
from ....configs.schema import Must
from ....models.unets import sampler_graph
from ....ops import Session
from ....ops.arrays import volume
from ..geometry.affines import Grid, Matrix, placed, shape_of
from ..geometry.fields import Floats, Stored
from ..geometry.image import WorkingImage
from .geometry import Resize, Side
from .intensity import Standardise
from .protocol import StepContext

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Locate:
    """Run a one-logit network on a standardised cube of side `size`, and crop to its largest part.

    The box spans the slices that are over `share` foreground, and grows by `margin` of its size
    on each side. This is deepbet's first stage.
    """

    file: str
    builder: str | None = None
    size: Side = 128
    standardise_to: tuple[float, float] = (0.0, 1.0)
    share: float = 0.02
    margin: Annotated[float, Must("be 0 or more", lambda margin: margin >= 0)] = 0.1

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


@dataclass(frozen=True)
class Align:
    """Estimate an affine to a template with a chain of networks, and sample a box there.

    The first network sees a cube of side `size`. The last returns 12 numbers: the 3x4 matrix,
    less the identity, from the template's cube to the scan's, both from -1 to 1. `template` and
    `box` are the millimetre coordinates of their first and last voxels. Only steps that change
    values may follow.
    """

    files: tuple[str, ...]
    builders: tuple[str, ...]
    size: Side
    template: tuple[Point, Point]
    box: tuple[Point, Point]
    shape: tuple[Side, Side, Side]

    def __post_init__(self) -> None:
        if len(self.files) != len(self.builders) or not self.files:
            raise ValueError("give one builder for each of the files")

    @property
    def helpers(self) -> list[tuple[str, str]]:
        return list(zip(self.files, self.builders, strict=True))

    def apply(self, image: WorkingImage, context: StepContext) -> WorkingImage:
        if min(image.shape) < 2:
            raise Unsuitable("a single slice can't be aligned to the model's template")
        values = Resize(self.size, align="corners").apply(image).read()
        for file, builder in self.helpers:
            values = context.run_helper(file, builder, values)
        estimate = np.eye(4)
        estimate[:3] += values.reshape(3, 4)
        to_scan = (
            _from_cube((0, 0, 0), np.subtract(image.shape, 1))
            @ estimate
            @ np.linalg.inv(_from_cube(*self.template))
            @ _from_cube(*self.box)
            @ np.linalg.inv(_from_cube((0, 0, 0), np.subtract(self.shape, 1)))
        )
        box = Grid(image.shape, np.eye(4)).box_around(Grid(self.shape, to_scan))
        if min(shape_of(box)) < 2 or not abs(np.linalg.det(to_scan)) > 1e-6:
            raise Unsuitable("can't be aligned to the model's template")
        part = image.cropped(box)
        to_scan[:3, 3] -= [side.start for side in box]
        context.memory.require(4 * math.prod(part.shape) * (2 * len(part.channels) - 1))
        sampler = Session(sampler_graph(self.shape), context.device)
        aligned = self._warp(sampler, part.read()[0], to_scan, self.shape)
        return replace(
            part,
            channels=tuple(map(Stored, aligned)),
            affine=part.affine @ to_scan,
            unwarp=lambda scores: self._warp(sampler, scores, np.linalg.inv(to_scan), part.shape),
        )

    def _warp(
        self, sampler: Session, source: Floats, matrix: Matrix, shape: Sequence[int]
    ) -> Floats:
        """Return (channels, *shape) whose voxel `v` is the source at `matrix @ v`, or else zero.

        It is sampled in tiles of the box's size, so that one compiled kernel serves every shape.
        """
        tile = np.array(self.shape)
        out = np.empty((len(source), *shape), np.float32)
        to_cube = np.linalg.inv(_from_cube((0, 0, 0), np.subtract(source.shape[1:], 1))) @ matrix
        for start in itertools.product(*map(range, (0, 0, 0), shape, tile)):
            theta = to_cube @ _from_cube(start, start + tile - 1)
            theta = theta[[2, 1, 0]][:, [2, 1, 0, 3]]  # grids list the last axis first
            inputs = {"x": source[None], "theta": theta[None].astype(np.float32)}
            sampled = sampler.run(inputs)["y"][0]
            part = out[(slice(None), *map(slice, start, start + tile))]
            part[:] = sampled[tuple(map(slice, part.shape))]
        return out


def _from_cube(first: Sequence[float] | Matrix, last: Sequence[float] | Matrix) -> Matrix:
    """Return the affine that takes -1 to `first` and 1 to `last` on each axis."""
    return placed(np.diag(np.subtract(last, first) / 2), np.add(first, last) / 2)
