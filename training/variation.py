"""Cheap changes to a batch on the device, so that a sample never comes back quite the same."""

import numpy as np
import torch
from numpy.random import Generator

from .synthesis import PATCH_MARGIN, Sample


def shifted(batch: Sample, rng: Generator) -> Sample:
    """Cut the margin off the patches at random, which moves their voxels among the cells."""
    size, starts = batch.image.shape[1] - PATCH_MARGIN, rng.integers(PATCH_MARGIN + 1, size=3)
    voxels = (..., *(slice(start, start + size) for start in starts))
    cells = (..., *(slice(start // 2, (start + size) // 2) for start in starts))
    batch = Sample(*(x[voxels] for x in batch[:3]), batch.position[cells])
    if rng.random() < 0.5:
        return batch
    position = batch.position.flip(2)
    position[:, 0] *= -1
    return Sample(batch.image.flip(1), batch.classes.flip(1), ~batch.marked.flip(1), position)


def rescaled(batch: Sample, rng: Generator) -> Sample:
    """Shift the patches, and vary their gain, their gamma, and the black that a z-score loses."""
    batch, images = shifted(batch, rng), []
    for image in batch.image:
        black = rng.uniform(-0.1, 0.3) * (rng.random() < 0.15)
        gain, gamma = np.exp(rng.normal(0, (0.04, 0.08))).tolist()
        images.append((image.float() - black).clamp_(min=0).mul_(gain / (1 - black)).pow_(gamma))
    return batch._replace(image=torch.stack(images))


def half_turned(batch: Sample, rng: Generator) -> Sample:
    """Give each head of the batch's second half any of the 48 orders and directions of its axes."""
    for index in range(len(batch.image) // 2, len(batch.image)):
        order = [int(axis) - 3 for axis in rng.permutation(3)]
        flipped = [axis for axis in (-3, -2, -1) if rng.random() < 0.5]
        for column in batch:
            column[index] = column[index].movedim(order, [-3, -2, -1]).flip(flipped)
    return batch
