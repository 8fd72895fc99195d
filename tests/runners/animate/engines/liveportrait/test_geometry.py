"""Crops and paste-back against the original's."""

import cv2
import numpy as np
import pytest

from tests.liveportrait import REFERENCE, assert_matches, errors
from tests.liveportrait.seeded import seeded_image
from voxwarp.runners.animate.engines.liveportrait.networks import network_input
from voxwarp.runners.animate.engines.liveportrait.portrait import Paster, feather
from voxwarp.runners.animate.engines.protocol import View
from voxwarp.runners.animate.geometry import Framing, MeanSquare, Square, cut, limited_size
from voxwarp.runners.animate.tracking import FaceFinder

# The eye and mouth points of each landmark layout.
LAYOUTS = {
    "5": ([0, 1], [3, 4]),
    "degenerate": ([0, 1], [3, 4]),
    "9": ([0, 1, 2, 3], [5, 6]),
    "68": ([36, 39, 42, 45], [48, 54]),
    "101": ([39, 42, 45, 48, 51, 54, 57, 60], [75, 81]),
    "150": ([39, 42, 45, 48, 51, 54, 57, 60], [75, 81]),
    "106": ([33, 35, 39, 40, 87, 89, 93, 94], [52, 61]),
    "203": ([0, 6, 12, 18, 24, 30, 36, 42], [48, 66]),
}
PICTURE = seeded_image(1, 10, 300, 400)


def around(points, layout, framing):
    eyes, mouth = LAYOUTS[layout]
    return Square.around_points(points, points[eyes], points[mouth], framing)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_crop_matrices(layout):
    matrices = []
    for pixels, scale, down, rotate in REFERENCE["crop/params"]:
        square = around(REFERENCE[f"crop/{layout}/landmarks"], layout, Framing(scale, 0, down))
        matrix = (square if rotate else square.upright()).matrix(pixels)
        matrices.append(np.vstack([matrix, (0, 0, 1)]))
    assert_matches(f"crop/{layout}/M", matrices, 2e-3)


def test_the_sideways_offset_moves_the_crop_along_the_heads_own_axis():
    points = REFERENCE["crop/106/landmarks"]
    plain, moved = (around(points, "106", Framing(2.3, x)).matrix() for x in (0, 0.25))
    np.testing.assert_allclose(moved - plain, [[0, 0, -128], [0, 0, 0]], atol=1e-6)


def test_cropped_pictures():
    matrix = REFERENCE["crop/106/M"][0, :2].astype(np.float64)
    small = network_input(View(PICTURE, None, matrix))
    for key, image in (("crop/image512", cut(PICTURE, matrix)), ("crop/image256", small)):
        assert errors(key, image).max() <= 4
        assert errors(key, image).mean() <= 0.2


def test_the_drivers_crop_is_the_mean_over_the_clip():
    mean, frames = MeanSquare(), REFERENCE["crop/driving/landmarks"]
    for points in frames:
        mean.add(around(points, "203", Framing(2.2, 0, -0.1)))
    matrix = mean.value().matrix()
    assert_matches("crop/driving/landmarks_out", frames @ matrix[:, :2].T + matrix[:, 2], 2e-3)
    assert_matches("crop/driving/image512", cut(PICTURE, matrix), 4)


def test_paste_back():
    assert_matches("paste/mask", feather(), 0)
    matrix = cv2.invertAffineTransform(REFERENCE["paste/M_inverse"][:2].astype(np.float64))
    paster, canvas = Paster(matrix, PICTURE.shape), PICTURE.copy()
    alpha = np.zeros(PICTURE.shape[:2])
    alpha[paster.area] = paster.alpha
    assert_matches("paste/alpha", alpha, 0.02)
    paster.paste(seeded_image(1, 11, 512, 512), canvas)
    assert_matches("paste/out", canvas, 4)
    assert (canvas[alpha == 0] == PICTURE[alpha == 0]).all()


def test_pasting_a_colour_on_itself_leaves_no_box():
    canvas = np.full((300, 400, 3), (37, 128, 251), np.uint8)
    Paster(Square(200, 150, 170, 0.3).matrix(), canvas.shape).paste(
        canvas[:1, :1].repeat(512, 0).repeat(512, 1), canvas
    )
    assert (canvas == (37, 128, 251)).all()


def test_size_limit():
    for height, width, limit, division, *expected in REFERENCE["limit/cases"].tolist():
        size = np.array(limited_size(height, width, limit))
        # The original then cuts off rows and columns; we keep them.
        trimmed = size - size % division
        assert list(trimmed if trimmed.all() else size) == expected


def test_a_large_face_is_cropped_without_aliasing():
    stripes = np.zeros((4000, 4000, 3), np.uint8)
    stripes[:, ::2] = 200
    crop = cut(stripes, Square(2000, 2000, 3072).matrix())
    assert np.abs(crop.astype(int) - 100).max() <= 3


def test_our_landmarks_span_what_the_originals_do(portrait):
    """Its crop is 2.3 times the span from brows to chin, with their middle at 5/8 of its height."""
    (face,) = FaceFinder().find(portrait)
    matrix = face.square(Framing(2.3, 0, -0.125)).matrix()
    points = face.points[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    brow, chin = points[[105, 334], 1].min(), points[152, 1]
    assert chin - brow == pytest.approx(512 / 2.3, rel=0.08)
    assert (brow + chin) / 2 == pytest.approx(320, abs=4)
    assert points[33, 1] == pytest.approx(points[263, 1], abs=10)
