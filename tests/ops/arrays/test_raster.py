import itertools

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

from voxwarp.ops.arrays.raster import (
    cut_picture,
    cut_planes,
    diffuse,
    draw_mesh,
    match_patch,
    rasterize,
    update_yuv,
    warp_image,
)
from voxwarp.ops.backends.cpu.native import instruction_sets

QUAD = np.array([[0, 1, 2], [0, 3, 2]])
PLACE_ERROR = 1 / 2048 + 2 * np.spacing(np.float32(300))  # The table's half step, and float32's.
ROUNDING = 0.5 + 0.03  # To a level, and of weights that have 14 bits.


@pytest.fixture(autouse=True, params=instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setenv("VOXWARP_ISA", request.param)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)


def catmull_rom(image, x, y):
    def taps(place, size):
        index = np.floor(place)[..., None] + np.arange(-1, 3)
        d = np.abs(index - place[..., None])
        weight = np.where(d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)
        return np.clip(index, 0, size - 1).astype(int), weight

    (rows, down), (columns, across) = taps(y, image.shape[0]), taps(x, image.shape[1])
    block = image[rows[..., None], columns[..., None, :]]
    return np.einsum("...j,...i,...jic->...c", down, across, block)


def assert_rounded(found, expected):
    """Places are rounded to 1/1024 of a pixel, so a result is a rounded colour from that near."""
    near = [expected(*off) for off in itertools.product((-PLACE_ERROR, PLACE_ERROR), repeat=2)]
    assert (found >= np.min(near, axis=0) - ROUNDING).all()
    assert (found <= np.max(near, axis=0) + ROUNDING).all()


def test_the_reference_is_pillows_bicubic_filter():
    image = noise(9, 9)[..., :1]
    theirs = Image.fromarray(image[..., 0].astype(np.float32)).resize((27, 27), Image.BICUBIC)
    y, x = (np.indices((27, 27)) + 0.5) / 3 - 0.5
    assert np.allclose(
        catmull_rom(image, x, y)[6:-6, 6:-6, 0], np.array(theirs)[6:-6, 6:-6], 0, 1e-3
    )


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 2), (37, 53), (300, 260)])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("layered", [False, True])
def test_warp_follows_the_stretched_flow_inside_a_window(size, channels, layered):
    image, behind = noise(*size), noise(*size, seed=1) if layered else None
    flow = np.random.default_rng(2).normal(0, 6, (4, 3, 2))
    flow[:2, :2] = 0
    image[size[0] // 3 :, : size[1] // 2, 3] = 0
    image[: size[0] // 6, :, 3] = 255
    y, x = np.indices(size)
    down, across = (
        np.maximum(1 - np.abs(np.linspace(0, cells - 1, n)[:, None] - np.arange(cells)), 0)
        for cells, n in zip(flow.shape, size, strict=False)
    )
    dx, dy = np.einsum("yj,xi,jic->cyx", down, across, flow)

    def expected(off_x, off_y):
        colour = catmull_rom(image, x + dx + off_x, y + dy + off_y)
        if layered:
            opacity = np.clip(colour[..., 3:] / 255, 0, 1)
            colour[..., 3] = 255
            colour = opacity * colour + (1 - opacity) * behind
        return colour.clip(0, 255)[..., :channels]

    canvas = np.full((size[0] + 2, size[1] + 2, channels), 77, np.uint8)
    warp_image(image, flow, canvas[1:-1, 1:-1], behind)
    assert_rounded(canvas[1:-1, 1:-1], expected)
    assert (canvas[[0, -1]] == 77).all() and (canvas[:, [0, -1]] == 77).all()


def test_no_flow_copies_exactly():
    image, out = noise(20, 30), np.zeros((20, 30, 4), np.uint8)
    warp_image(image, np.zeros((1, 1, 2)), out)
    assert np.array_equal(out, image)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e30, -1e12])
def test_wild_coordinates_draw_nothing(wild):
    image, out = noise(8, 8), np.ones((8, 8, 4), np.uint8)
    square = np.array([[0, 0], [7, 0], [7, 7], [0, 7]])
    draw_mesh(image, square, square + wild, QUAD, out)
    assert (out == 1).all()
    warp_image(image, np.full((2, 2, 2), wild), out)
    assert not out.any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("grey", [False, True])
def test_a_mesh_moved_as_one_is_an_affine_warp_without_cracks(seed, grey):
    rng = np.random.default_rng(seed)
    image, out = noise(60, 70), np.zeros((280, 40, 4), np.uint8)
    if grey:
        image, out = image[..., 0].copy(), out[..., 0].copy()
    corners = np.array([[-1, -1], [40, -1], [40, 280], [-1, 280]])
    target = np.vstack([corners, rng.integers(0, 40, 2) + rng.random(2) * (seed % 2)])
    matrix, offset = rng.normal(0, 0.5, (2, 2)), rng.uniform(0, 60, 2)
    fan = [[0, 1, 4], [2, 1, 4], [2, 3, 4], [0, 3, 4]]
    draw_mesh(image, target @ matrix + offset, target, fan, out)
    x, y = (np.dstack(np.indices(out.shape[:2])[::-1]) @ matrix + offset).transpose(2, 0, 1)
    image, out = np.atleast_3d(image, out)
    assert_rounded(out, lambda dx, dy: catmull_rom(image, x + dx, y + dy).clip(0, 255))


@pytest.mark.parametrize("size", [(1, 1), (4, 2), (50, 61)])
@pytest.mark.parametrize("view", [np.s_[..., :], np.s_[..., :3], np.s_[::-1, :-1]])
@pytest.mark.parametrize(("samples", "repeat"), [(1, True), (2, True), (2, False)])
def test_a_cut_is_the_mean_of_bilinear_samples(size, view, samples, repeat):
    image, side = noise(size[0], size[1] + 1)[view], 70
    matrix = np.array([[0.9, -0.3, 2.2], [0.3, 0.9, -14.6]])
    y, x = (np.indices((side * samples,) * 2) + 0.5) / samples - 0.5
    places = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)[::-1]
    mode = "nearest" if repeat else "grid-constant"
    fine = [map_coordinates(image[..., c] / 1, places, order=1, mode=mode) for c in range(3)]
    planes = np.reshape(fine, (3, side, samples, side, samples)).mean(axis=(2, 4))
    assert np.allclose(255 * cut_planes(image, matrix, side, samples, repeat), planes, atol=0.04)
    colours = planes.transpose(1, 2, 0)
    for wanted in (colours, colours @ (0.299, 0.587, 0.114)):
        found = cut_picture(image, matrix, wanted.shape, samples, repeat)
        assert np.allclose(found, wanted, rtol=0, atol=0.54)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e30])
def test_a_wild_cut_is_black(wild):
    assert not cut_planes(noise(8, 8), np.full((2, 3), wild), 5, 2, repeat=False).any()


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (20, 20), (37, 70)])
def test_diffuse_is_push_and_pull_on_opencvs_pyramid(size):
    def filled(weighted, weight):
        if weight.size == 1:
            return weighted / weight
        half = cv2.pyrDown(weight)
        gain = 1 / np.maximum(half, 0.5)
        coarse = filled(cv2.pyrDown(weighted) * gain, half * gain)
        return weighted + cv2.pyrUp(coarse, dstsize=weight.shape[::-1]) * (1 - weight)

    values = noise(*size)
    known = (values[..., 3] < 40).astype(np.float32)
    known[0, 0] = 1
    wanted = np.dstack([filled(values[..., c] * known, known) for c in range(3)])
    assert np.allclose(diffuse(values[..., :3], known), wanted, atol=1e-2)
    assert np.allclose(diffuse(values[..., 0], known), wanted[..., 0], atol=1e-2)


def test_a_patch_is_compared_at_the_wanted_places():
    rng = np.random.default_rng(0)
    area, patch, weight = rng.random((12, 50, 3)), rng.random((4, 5, 3)), rng.random((4, 5))
    wanted = rng.random((9, 46)) < 0.3
    windows = np.lib.stride_tricks.sliding_window_view(area, patch.shape)[:, :, 0]
    costs = np.einsum("yxjic,ji->yx", np.square(windows - patch), weight)
    assert np.allclose(match_patch(area, patch, weight, wanted), np.where(wanted, costs, np.inf))


@pytest.mark.parametrize("seed", range(5))
def test_rasterize_keeps_the_highest_plane_over_each_pixel(seed):
    rng = np.random.default_rng(seed)
    points, values = rng.uniform(-5, 25, (9, 2)).astype(np.float32), rng.normal(size=9)
    triangles = np.arange(9).reshape(3, 3)
    out, expected = np.full((2, 17, 21), -9, np.float32)
    rasterize(points, values, triangles, out)
    for corners in triangles:
        plane = np.linalg.solve(np.column_stack([points[corners], np.ones(3)]), values[corners])
        for y, x in np.ndindex(out.shape):
            if cv2.pointPolygonTest(points[corners], (x, y), False) >= 0:
                expected[y, x] = max(expected[y, x], plane @ (x, y, 1))
    assert np.allclose(out, expected, atol=1e-4)


def test_wrong_arguments_are_refused():
    image, points, flow = noise(4, 4), np.zeros((3, 2)), np.zeros((2, 2, 2))
    for call in (
        lambda: draw_mesh(image, points, points, [[0, 1, 3]], image.copy()),
        lambda: draw_mesh(image, points, points, [[0, 1, -1]], image.copy()),
        lambda: draw_mesh(image, points, points, [[0, 1, 2]], image),
        lambda: rasterize(points, np.zeros(2), [[0, 1, 2]], np.zeros((4, 4), np.float32)),
        lambda: warp_image(image, flow, noise(4, 5)),
        lambda: warp_image(image, flow, noise(4, 4), noise(3, 4)),
        lambda: warp_image(image, flow, noise(4, 4)[..., :2]),
        lambda: warp_image(image, flow, noise(4, 4)[..., ::-1]),
        lambda: warp_image(image, flow[:0], noise(4, 4)),
        lambda: cut_planes(image[:0], np.eye(2, 3), 4, 1),
        lambda: cut_planes(image[..., :2], np.eye(2, 3), 4, 1),
        lambda: cut_planes(image, np.eye(2, 3), 4, 3),
        lambda: cut_picture(image, np.eye(2, 3), (4, 4, 2), 1),
        lambda: diffuse(image, np.ones((4, 5))),
        lambda: match_patch(image[..., :3], image[..., :3], image[..., 0], np.ones((2, 1), bool)),
    ):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(TypeError):
        warp_image(image, flow, np.zeros((4, 4, 4), np.float32))


@pytest.mark.parametrize("fault", ["small plane", "other size", "two channels"])
def test_update_yuv_refuses_what_does_not_fit(fault):
    image = np.zeros((5, 7, 2 if fault == "two channels" else 3), np.uint8)
    last = image[:4].copy() if fault == "other size" else None
    chroma = np.zeros((2, 3, 3 if fault == "small plane" else 4), np.uint8)
    with pytest.raises(ValueError):
        update_yuv(image, last, np.eye(3, 4), [np.zeros((5, 7), np.uint8), *chroma])
