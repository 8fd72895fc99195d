"""Labels a 1 mm box around the brain, as it is and mirrored, and takes the mean of both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.placement import to_host
from ...geometry.affines import Matrix
from ...geometry.fields import Floats
from ...inference.context import RunContext
from . import quality
from .cells import from_cells, to_cells
from .contrast import centred
from .labels import NUMBERS, decide
from .locate import ATLAS_UNIT_MM

_CHUNK = 2048  # cells whose logits fit the cache
_MIDLINE_MM = 12  # further from the atlas's midline, the side is not in doubt
_CERTAIN = 20  # the lead of the background far from the brain
_MIRRORED_VOXELS = [4, 5, 6, 7, 0, 1, 2, 3]


@dataclass(frozen=True)
class Labelling:
    """Arrays on the box's grid."""

    family: str  # of contrast, whose labeller made it
    best: NDArray[np.uint8]
    runner_up: NDArray[np.uint8]
    lead: Floats  # of the best logit over the next
    signs: quality.Signs
    cells: NDArray[np.intp]  # flat indices of the cells that were labelled
    shares: NDArray[np.float16] | None  # (classes + 1, 8, cells); the last is that of "right"

    def probabilities(self) -> Iterator[tuple[int, Floats]]:
        assert self.shares is not None
        right = self.shares[-1].astype(np.float32)
        for (left_number, right_number), share in zip(NUMBERS.T, self.shares, strict=False):
            sides = {left_number: 1 - right, right_number: right}
            for number, side in sides.items():
                values = np.full((8, self.best.size // 8), number == 0, np.float32)
                values[:, self.cells] = share * side if len(sides) == 2 else share
                shape = [n // 2 for n in self.best.shape]
                yield int(number), from_cells(values.reshape(8, *shape))


def labelling_bytes(
    unet: Path, near: NDArray[np.bool_], context: RunContext, *, probabilities: bool
) -> int:
    """The most that `label` takes."""
    shape = (1, 12, *near.shape)
    features = context.sessions.output_channels(unet, shape)
    network = context.sessions.bytes_for([unet], shape, features)
    rows = 2 * 4 * (features + 12) + probabilities * 2 * 2 * 8 * (NUMBERS.shape[1] + 1)
    return network + (2 * 4 * 12 + 8) * near.size + rows * int(near.sum())


def label(
    unet: Path,
    head: Path,
    cells: Floats,
    family: str,
    near: NDArray[np.bool_],
    context: RunContext,
    *,
    probabilities: bool,
) -> Labelling:
    """`cells` is the `network_input`. Those that are not `near` the brain are background."""
    monitor, run = context.monitor, context.sessions.run
    wanted = np.flatnonzero(near)
    chunks = np.pad(wanted, (0, -len(wanted) % _CHUNK), "edge").reshape(-1, _CHUNK)  # one shape
    mirror = np.ascontiguousarray(cells[[*_MIRRORED_VOXELS, 8, 9, 10, 11], ::-1])
    mirror[8] *= -1
    opposite = np.arange(near.size).reshape(near.shape)[::-1].ravel()
    views = []
    for step, (x, where) in enumerate(((cells, chunks), (mirror, opposite[chunks])), 1):
        monitor.step("segmenting", step, 4)
        both = (to_host(run(unet, x[None]))[0], x)
        views.append([np.concatenate([a.reshape(len(a), -1)[:, i] for a in both]) for i in where])
        del both

    monitor.step("segmenting", 3, 4)
    best, second = np.zeros((2, 8, near.size), np.uint8)
    lead = np.full((8, near.size), _CERTAIN, np.float32)
    shares, opinions = [], []
    for chunk, *rows in zip(chunks, *views, strict=True):
        logits, mirrored = (to_host(run(head, x)).reshape(-1, 8, _CHUNK).copy() for x in rows)
        opinions.append([logits[:-1, 0, ::3].argmax(0), mirrored[:-1, 4, ::3].argmax(0)])
        mirrored[-1] *= -1
        logits[:, :4] += mirrored[:, 4:]
        logits[:, 4:] += mirrored[:, :4]
        logits /= 2
        across = cells[8].take(chunk) * ATLAS_UNIT_MM
        logits[-1] = np.where(np.abs(across) > _MIDLINE_MM, across, logits[-1])
        best[:, chunk], second[:, chunk], lead[:, chunk] = decide(logits)
        if probabilities:
            shares.append(_shares(logits))
    labels, runner_up, margin = (
        from_cells(x.reshape(8, *near.shape)) for x in (best, second, lead)
    )
    joined = np.concatenate(shares, 2) if shares else None
    signs = quality.Signs(
        quality.confidence(labels, runner_up, margin), quality.agreement(*np.hstack(opinions))
    )
    return Labelling(family, labels, runner_up, margin, signs, chunks.ravel(), joined)


def network_input(
    image: Floats, inside: NDArray[np.bool_], family: str, cell_to_atlas: Matrix
) -> Floats:
    """Eight centred intensities, the atlas position, and the distance from the midline.

    `inside` marks the cells of the brain.
    """
    cells = np.empty((12, *(n // 2 for n in image.shape)), np.float32)
    cells[:8] = to_cells(image)
    cells[:8] = centred(cells[:8], cells[0][inside], family)
    i, j, k = np.indices(cells.shape[1:], sparse=True)
    for channel, (a, b, c, d) in zip(cells[8:11], cell_to_atlas[:3] / ATLAS_UNIT_MM, strict=True):
        channel[...] = a * i + b * j + (c * k + d)
    cells[11] = np.abs(cells[8])
    return cells


def _shares(logits: Floats) -> NDArray[np.float16]:
    odds = np.exp(logits[:-1] - logits[:-1].max(0))
    return np.concatenate([odds / odds.sum(0), 0.5 + 0.5 * np.tanh(logits[-1:] / 2)], dtype="f2")
