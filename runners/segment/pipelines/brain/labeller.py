"""Labels a 1 mm box around the brain, as it is and mirrored, and takes the mean of both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.affines import moved
from ...geometry.fields import Floats
from ...inference.context import RunContext
from . import nuclei, quality
from .box import BrainBox
from .cells import Classifier, from_cells
from .contrast import centred
from .labels import NUMBERS, STRUCTURES, decide, mean_of_views

_NEAR_CELLS = 9  # the side of the cube around each cell of the locator's brain that is labelled
_MIDLINE_MM = 12  # further from the atlas's midline, the side is not in doubt
_CERTAIN = 20  # the lead of the background far from the brain


@dataclass(frozen=True)
class Labelling:
    """The labeller's answers, on the box's grid."""

    family: str  # of contrast, whose labeller this was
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


def label(
    labeller: Classifier, family: str, box: BrainBox, context: RunContext, *, probabilities: bool
) -> Labelling:
    """Label the cells near the brain with a family's labeller. The others are background."""
    near = ndimage.maximum_filter(box.inside, _NEAR_CELLS)
    kept = probabilities * 2 * 2 * 8 * (STRUCTURES + 2) * int(near.sum())
    arrays = box.image.nbytes + kept + nuclei.BYTES
    context.memory.require(arrays, network=labeller.bytes_for(near, context))
    brain = box.image[::2, ::2, ::2][box.inside]
    values = centred(box.image, brain, family)
    second_look = nuclei.look_again(labeller, values, box.cell_to_atlas, context)
    best, second = np.zeros((2, 8, near.size), np.uint8)
    lead = np.full((8, near.size), _CERTAIN, np.float32)
    chunks, shares, opinions = [], [], []
    for chunk, logits, mirrored in labeller.logits(values, box.cell_to_atlas, near, context):
        opinions.append([view[:-1, 0, ::3].argmax(0) for view in (logits, mirrored)])
        second_look.mix_into(mean_of_views(logits, mirrored), chunk)
        across = moved(box.cell_to_atlas, np.transpose(np.unravel_index(chunk, near.shape)))[:, 0]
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
    return Labelling(family, labels, runner_up, margin, signs, np.concatenate(chunks), joined)


def _shares(logits: Floats) -> NDArray[np.float16]:
    """Turn logits into probabilities. Cavities and masses count as background."""
    odds = np.exp(logits[:-1] - logits[:-1].max(0))
    odds /= odds.sum(0)
    odds[0] += odds[STRUCTURES + 1 :].sum(0)
    right = 0.5 + 0.5 * np.tanh(logits[-1:] / 2)
    return np.concatenate([odds[: STRUCTURES + 1], right], dtype="f2")
