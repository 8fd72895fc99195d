"""What a moving head leaves behind, and what it takes along."""

import cv2
import numpy as np
import pytest

from voxwarp.runners.animate.options import Controls

from ... import clips


def london(shared, name):
    picture = clips.picture(shared / f"portraits/london/{name}_neutral.jpg")
    return cv2.resize(picture, (450, 450), interpolation=cv2.INTER_AREA)


def test_a_pattern_beside_the_head_stays_in_place(puppet, shared):
    lady = puppet(clips.picture(shared / "portraits/s0.jpg"))
    (x, y), size = lady.face.points[234, :2], lady.face.size
    left, right, top, bottom = np.int32([x, x, y, y] + size * np.array([-0.45, -0.15, -0.1, 0.25]))
    change = cv2.absdiff(lady.draw(lady.portrait.edit(Controls(roll=14))), lady.image)
    assert lady.image[top:bottom, left:right].std() > 20
    assert change[top:bottom, left:right].max() < 10


def test_tufts_of_hair_go_with_the_head(puppet, shared):
    man = puppet(london(shared, "045"))
    picture = man.draw(man.portrait.edit(Controls(roll=-14)))
    dark = cv2.dilate((picture[:230, :, 1] < 170).astype(np.uint8), np.ones((5, 5), np.uint8))
    assert cv2.connectedComponents(dark)[0] == 2  # the background and one head


@pytest.mark.parametrize("video", [False, True], ids=["still", "video"])
def test_heads_close_together_have_no_ghosts(mesh, shared, video):
    """Black hair on a pale wall leaves no grey, unless two pictures of it are mixed."""
    pair = np.hstack([london(shared, "030")[:, 50:333], london(shared, "099")[:, 117:400]])

    def grey_area(picture):
        wall = picture[30:130, 200:370].astype(int)
        grey = (np.ptp(wall, axis=2) < 12) & (wall[..., 1] > 110) & (wall[..., 1] < 195)
        return cv2.erode(grey.astype(np.uint8), np.ones((5, 5), np.uint8)).sum()

    source = [pair] * 2 if video else pair
    for roll in (-14, 14):
        *_, picture = mesh.frames(source, None, fps=10, face="all", roll=roll)
        change = cv2.absdiff(picture, pair)
        assert change[150:250, 130:220].mean() > 5 and change[150:250, 345:435].mean() > 5
        assert grey_area(picture) < grey_area(pair) + 20


def test_the_outline_of_a_turning_skull_stays_put(puppet, shared):
    man = puppet(london(shared, "137"))

    def middles(yaw):
        """The middle of the head, in a row above the forehead and in a row through the ears."""
        picture = man.draw(man.portrait.edit(Controls(yaw=yaw)))
        rows = np.int32(man.face.points[10, 1] - man.face.size * np.array([0.12, -0.4]))
        return [np.flatnonzero(picture[row, :, 1] < 150)[[0, -1]].mean() for row in rows]

    crown, ears = np.subtract(middles(-12), middles(12)) / man.face.size
    assert abs(crown - ears) < 0.03
