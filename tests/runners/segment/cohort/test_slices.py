import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from voxwarp.runners.segment.files import read_scan
from voxwarp.runners.segment.geometry.affines import Grid, placed
from voxwarp.runners.segment.results.planes import SliceStack, cut_planes

from .. import phantoms
from .made_up import record


@pytest.mark.parametrize("seed", range(4))
def test_planes_are_sampled_as_scipy_samples_them(seed):
    random = np.random.RandomState(seed)
    array = random.randint(1, 256, (9, 12, 10)).astype(np.uint8)
    grid = Grid(
        (5, 17, 13), placed(Rotation.random(random_state=seed).as_matrix(), random.rand(3) * 6)
    )
    padded = np.pad(array, 1)
    stack = SliceStack("", "", grid, (padded, np.eye(4)), (array, np.eye(4)))
    for order, source, sample in ((0, array, stack.labels), (1, padded, stack.grey)):
        ours = np.array([sample(level) for level in range(5)])
        expected = ndimage.affine_transform(
            source * 1.0, grid.affine, 0, grid.shape, order=order, mode="grid-constant"
        )
        np.testing.assert_allclose(ours, expected, atol=3 * order)


def axial_labels(size, nod_degrees):
    """Of a brain-sized ellipsoid with a mark near its front, in a head that nods."""
    ras = (np.indices((60, 70, 60)).T - (30, 35, 30)).transpose(2, 1, 0, 3) * 3.0
    own = ras @ Rotation.from_euler("x", nod_degrees, degrees=True).as_matrix() / size
    labels = (np.linalg.norm(own / (65, 88, 55), axis=-1) < 1).astype(np.uint8)
    labels[np.linalg.norm(own - (0, 60, 10), axis=-1) < 12] = 2
    scan, count = read_scan(phantoms.image(labels, (3, 3, 3))), int(np.count_nonzero(labels))
    about = record([count * 0.027])
    about.model.region = "head"
    axial = cut_planes(scan, labels, scan.affine, about, 19)[0]
    return np.array([axial.labels(level).ravel() for level in range(19)])


def test_one_level_shows_the_same_anatomy_whatever_a_heads_size_and_nod():
    levels = []
    for size, nod in ((1, 10), (0.87, 40), (1.1, -15)):
        areas = (axial_labels(size, nod) == 2).sum(axis=1)
        levels.append(np.average(np.arange(len(areas)), weights=areas))
    assert np.ptp(levels) < 0.5 and min(levels) > 11
