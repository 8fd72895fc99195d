"""Samples a box of template space, and returns its scores to the scan."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....models.unets import sampler_graph
from ....ops import Session
from ..geometry.affines import Grid, Matrix
from ..geometry.fields import Floats, Stored
from ..geometry.image import Unsuitable, WorkingImage
from .geometry import Resize, check_sizes
from .protocol import StepContext

Point = tuple[float, float, float]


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
    size: int
    template: tuple[Point, Point]
    box: tuple[Point, Point]
    shape: tuple[int, int, int]

    def __post_init__(self) -> None:
        check_sizes("size", self.size)
        check_sizes("shape", self.shape)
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
        if (
            any(side.stop - side.start < 2 for side in box)
            or not abs(np.linalg.det(to_scan)) > 1e-6
        ):
            raise Unsuitable("can't be aligned to the model's template")
        part = image.cropped(box)
        to_scan[:3, 3] -= [side.start for side in box]
        context.memory.require(4 * math.prod(part.shape) * (2 * len(part.channels) - 1))
        sampler = _Sampler(self.shape, context.device)
        aligned = sampler.warp(part.read()[0], to_scan, self.shape)
        return replace(
            part,
            channels=tuple(map(Stored, aligned)),
            affine=part.affine @ to_scan,
            unwarp=lambda scores: sampler.warp(scores, np.linalg.inv(to_scan), part.shape),
        )


class _Sampler:
    """Samples under an affine in tiles of one size, so that `Session` compiles one kernel."""

    def __init__(self, tile: Sequence[int], device: str) -> None:
        self._tile = np.array(tile)
        self._session = Session(sampler_graph(tuple(tile)), device)

    def warp(self, source: Floats, matrix: Matrix, shape: Sequence[int]) -> Floats:
        """Return (channels, *shape) whose voxel `v` is the source at `matrix @ v`, or else zero."""
        out = np.empty((len(source), *shape), np.float32)
        to_cube = np.linalg.inv(_from_cube((0, 0, 0), np.subtract(source.shape[1:], 1))) @ matrix
        for start in itertools.product(*map(range, (0, 0, 0), shape, self._tile)):
            theta = to_cube @ _from_cube(start, start + self._tile - 1)
            theta = theta[[2, 1, 0]][:, [2, 1, 0, 3]]  # grids list the last axis first
            inputs = {"x": source[None], "theta": theta[None].astype(np.float32)}
            sampled = self._session.run(inputs)["y"][0]
            part = out[(slice(None), *map(slice, start, start + self._tile))]
            part[:] = sampled[tuple(map(slice, part.shape))]
        return out


def _from_cube(first: Sequence[float] | Matrix, last: Sequence[float] | Matrix) -> Matrix:
    """Return the affine that takes -1 to `first` and 1 to `last` on each axis."""
    matrix = np.diag([*(np.subtract(last, first) / 2), 1.0])
    matrix[:3, 3] = np.add(first, last) / 2
    return matrix
