import numpy as np
import pytest

from training.anatomy import prepare
from training.tissues import MIDLINE, PAIRED


@pytest.fixture(scope="session")
def toy_map():
    """A 64 mm head of nested balls, with a small cube for each deep structure."""
    x, y, z = np.indices((64, 64, 64)) - 31.5
    radius, labels = np.sqrt(x**2 + y**2 + z**2), np.zeros((64, 64, 64), np.int16)
    for reach, number in ((31, 511), (29, 515), (27, 24)):
        labels[radius < reach] = number
    for reach, (left, right) in ((25, PAIRED[1]), (21, PAIRED[0])):
        labels[radius < reach] = np.where(x < 0, left, right)[radius < reach]
    for index, (left, right) in enumerate(PAIRED[2:]):
        j, k = 22 + index // 3 * 5, 24 + index % 3 * 5
        labels[22:27, j : j + 4, k : k + 4], labels[37:42, j : j + 4, k : k + 4] = left, right
    for index, number in enumerate(MIDLINE):
        labels[30:34, 30:34, 24 + 5 * index : 28 + 5 * index] = number
    return labels


@pytest.fixture(scope="session")
def toy_head(toy_map):
    return prepare(toy_map)
