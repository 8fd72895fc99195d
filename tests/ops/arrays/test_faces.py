import cv2
import numpy as np
import pytest

from voxwarp.ops.arrays import faces
from voxwarp.ops.backends.cpu.native import instruction_sets


@pytest.fixture(autouse=True, params=instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setenv("VOXWARP_ISA", request.param)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (40, 83)])
def test_fine_detail_is_a_difference_of_opencvs_gaussians(size):
    grey, mask = noise(*size), floats(noise(*size, seed=1) > 50)
    coverage = cv2.GaussianBlur(mask, (25, 25), 3) + 1e-4
    shading = cv2.GaussianBlur(grey * mask, (25, 25), 3) / coverage
    wanted = cv2.GaussianBlur((grey - shading) * mask, (5, 5), 0.8)
    assert np.allclose(faces.fine_detail(grey, mask, coverage), wanted, atol=1e-3)


@pytest.mark.parametrize("way", [(0, 0), (0.7, -0.3), (-0.2, 1)])
def test_optical_flow_finds_a_known_shift(way):
    y, x = np.indices((48, 60))
    first, moved = (
        floats(20 * np.sin((x - dx) / 2.5) + 20 * np.cos((y - dy) / 3)) for dx, dy in ((0, 0), way)
    )
    flow = faces.optical_flow(first, np.gradient(first)[::-1], np.ones_like(first), moved, 0.01, 4)
    assert np.allclose(flow[3:-3, 3:-3], way, atol=0.03)


def test_lines_of_sight_end_on_a_plateau_or_on_the_ground():
    cell, slant, slices = floats([2, 3]), floats([0.5, -0.25]), floats([9, 6, 3, -1])
    feet = floats(np.dstack(np.indices((20, 24))[::-1]) * cell + 1)
    above = floats(np.broadcast_to(slices[:, None, None] - 4, (4, 10, 12)))
    flow = faces.relief_flow(feet, slant, slices, above, (8, 10), np.full((20, 24), 0.5, "f"), cell)
    assert np.allclose(flow[10:16, 12:20], (1 + 4 * slant) / 2, atol=1e-4)
    assert np.allclose(flow[:6], 0.5) and np.allclose(flow[:, :8], 0.5)


def test_a_flow_is_held_by_walls_and_room():
    def limited(size, most, knee):
        rest = (1 - knee) * most
        return np.where(
            size > knee * most, knee * most + rest * np.tanh((size - knee * most) / rest), size
        )

    rng = np.random.default_rng(0)
    flow, (wall, room) = floats(rng.normal(0, 5, (7, 9, 2))), floats(rng.uniform(1, 9, (2, 7, 9)))
    wanted = np.dstack([limited(flow[..., 0], wall, 0.7), flow[..., 1]])
    lengths = np.linalg.norm(wanted, axis=2)
    wanted *= (limited(lengths, room, 0.6) / lengths)[..., None]
    room[0] = wanted[0] = 0
    faces.limit_flow(flow, floats([[1, 0]]), wall[None], room)
    assert np.allclose(flow, wanted, atol=1e-4) and not flow[0].any()


def test_a_short_edge_pushes_its_free_end():
    ways = np.array([[0, 0], [-9, 2], [-8, 0]], float)
    edges, along = np.array([[0, 1], [1, 2]], np.int32), np.array([[1.0, 0], [1, 0]])
    faces.relax_edges(ways, edges, along, np.array([5.0, 5]), np.array([0, 0.5, 0.5]), rounds=2)
    assert np.allclose(ways, [[0, 0], [-6, 2], [-8, 0]])


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (33, 50)])
def test_shade_multiplies_by_enlarged_gains(size):
    levels, canvas = noise(7, 5), noise(40, 60, 4, seed=1)
    gains, wanted = floats(noise(256, 4, seed=2) / 200), canvas.astype(float)
    window = np.s_[2 : 2 + size[0], 3 : 3 + size[1]]
    wanted[window] *= cv2.resize(gains[levels], size[::-1])
    faces.shade(levels, gains, canvas[window])
    assert np.allclose(canvas, wanted.clip(0, 255), rtol=0, atol=0.51)


@pytest.fixture
def eye():
    """Grey skin, and a white eyeball from row 40 to row 60. An eye is 50 pixels wide."""
    patch, rows = np.full((100, 9, 4), 100, np.uint8), np.indices((100, 9))[0]
    patch[40:60, :, :3] = 240
    maps = floats(np.dstack([(rows - 39.5) / 50, np.full(rows.shape, 0.4), np.ones(rows.shape)]))
    return faces.EyeShape(patch, maps, (0, 50), 0.01, 0.2)


@pytest.mark.parametrize(("closing", "rows"), [(0, (40, 60)), (0.5, (48, 58)), (1, (0, 0))])
def test_lids_cover_their_share_of_the_eyeball(eye, closing, rows):
    out = np.full_like(eye.patch, 7)
    faces.draw_eye(eye, faces.Blink(closing, closing / 5, 0, 0), faces.Glance(), out)
    assert np.flatnonzero(out[:, 4, 0] > 170).tolist() == list(range(*rows))
    assert (out[:30, :, :3] == 100).all() and (out[..., 3] == 7).all()


def test_an_iris_moves_behind_the_lids(eye):
    iris, out = np.zeros_like(eye.patch), eye.patch.copy()
    iris[:, 2, 3] = 255
    faces.draw_eye(eye, faces.Blink(0, 0, 0, 0), faces.Glance(eye.patch, iris, (3, 0), 1), out)
    assert out[50, :, 0].tolist() == [240] * 5 + [0] + [240] * 3 and (out[:39] == 100).all()


def test_arrays_that_do_not_fit_are_refused(eye):
    field, flow, ways = np.ones((8, 8), "f"), np.ones((8, 8, 2), "f"), np.zeros((2, 2))
    pair, still = floats([1, 1]), faces.Blink(0, 0, 0, 0)
    for call in (
        lambda: faces.fine_detail(noise(8, 9), field, field),
        lambda: faces.optical_flow(*[field[1:], [field[1:]] * 2, field[1:], field[1:]], 1, 1),
        lambda: faces.relief_flow(flow, pair, pair, np.ones((2, 8, 8), "f"), (0, 1), field, pair),
        lambda: faces.limit_flow(flow, pair[None], field[None, 1:], field),
        lambda: faces.relax_edges(ways, np.int32([[0, -1]]), ways[:1], ways[0, :1], ways[0], 1),
        lambda: faces.shade(noise(4, 4), np.ones((256, 4), "f"), noise(4, 4, 3)),
        lambda: faces.draw_eye(eye, still, faces.Glance(), noise(4, 4, 4)),
        lambda: faces.draw_eye(eye, still, faces.Glance(eye.patch), eye.patch.copy()),
    ):
        with pytest.raises(ValueError):
            call()
