"""Labels a 1 mm box around the brain, as it is and mirrored, and takes the mean of both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...geometry.affines import Matrix
from ...geometry.fields import Floats
from ...inference.context import RunContext
from . import quality
from .cells import ATLAS_UNIT_MM, Classifier, from_cells, network_input
from .labels import NUMBERS, STRUCTURES, decide

_MIDLINE_MM = 12  # further from the atlas's midline, the side is not in doubt
_CERTAIN = 20  # the lead of the background far from the brain


@dataclass(frozen=True)
class Labelling:
    """The labeller's answers, on the box's grid."""

    best: NDArray[np.uint8]
    runner_up: NDArray[np.uint8]
    lead: Floats  # of the best logit over the next
    signs: quality.Signs
    cells: NDArray[np.intp]  # flat indices of the cells that were labelled
    shares: NDArray[np.float16] | None  # (structures + 2, 8, cells): background first, "right" last

    def probabilities(self) -> Iterator[tuple[int, Floats]]:
        """Yield each label with its probabilities in the box."""
        assert self.shares is not None
        right = self.shares[-1].astype(np.float32)
        for (left_number, right_number), share in zip(NUMBERS.T, self.shares[:-1], strict=False):
            sides = {left_number: 1 - right, right_number: right}
            for number, side in sides.items():
                values = np.full((8, self.best.size // 8), number == 0, np.float32)
                values[:, self.cells] = share * side if len(sides) == 2 else share
                shape = [n // 2 for n in self.best.shape]
                yield int(number), from_cells(values.reshape(8, *shape))


def squashed(image: Floats) -> Floats:
    """Map brightness, with the brain's median at 1, to the labeller's input."""
    values = np.maximum(image, 0) * np.float32(1.2)
    values -= 1.2
    return np.multiply(np.tanh(values, out=values), 2.5, out=values)


def label(
    labeller: Classifier,
    image: Floats,
    near: NDArray[np.bool_],
    cell_to_atlas: Matrix,
    context: RunContext,
    *,
    probabilities: bool,
) -> Labelling:
    """Label the cells that are `near` the brain. The others are background."""
    kept = probabilities * 2 * 2 * 8 * (STRUCTURES + 2) * int(near.sum())
    context.memory.require(image.nbytes + kept, network=labeller.bytes_for(near, context))
    cells = network_input(squashed(image), cell_to_atlas)
    best, second = np.zeros((2, 8, near.size), np.uint8)
    lead = np.full((8, near.size), _CERTAIN, np.float32)
    chunks, shares, opinions = [], [], []
    for chunk, logits, mirrored in labeller.logits(cells, near, context):
        opinions.append([view[:-1, 0, ::3].argmax(0) for view in (logits, mirrored)])
        mirrored[-1] *= -1
        logits += mirrored
        logits /= 2
        across = cells[8].take(chunk) * ATLAS_UNIT_MM
        logits[-1] = np.where(np.abs(across) > _MIDLINE_MM, across, logits[-1])
        best[:, chunk], second[:, chunk], lead[:, chunk] = decide(logits)
        chunks.append(chunk)
        if probabilities:
            shares.append(_shares(logits))
    labels, runner_up, margin = (
        from_cells(x.reshape(8, *near.shape)) for x in (best, second, lead)
    )
    signs = quality.Signs(
        quality.confidence(labels, runner_up, margin), quality.agreement(*np.hstack(opinions))
    )
    joined = np.concatenate(shares, 2) if shares else None
    return Labelling(labels, runner_up, margin, signs, np.concatenate(chunks), joined)


def _shares(logits: Floats) -> NDArray[np.float16]:
    """Turn logits into probabilities. Cavities and masses count as background."""
    odds = np.exp(logits[:-1] - logits[:-1].max(0))
    odds /= odds.sum(0)
    odds[0] += odds[STRUCTURES + 1 :].sum(0)
    return np.concatenate(
        [odds[: STRUCTURES + 1], 0.5 + 0.5 * np.tanh(logits[-1:] / 2)], dtype="f2"
    )
