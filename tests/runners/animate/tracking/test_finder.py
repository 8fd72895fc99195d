import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from voxwarp.runners.animate.geometry import rotation_angles, rotation_matrix

from .. import clips

# What mediapipe 0.10.21 itself gives for rows 0-255 and columns 96-351 of the sample portrait.
LANDMARKS = {
    1: (127.3, 131.7, -22.7),
    10: (130.7, 67.8, -11.8),
    13: (127.4, 143.6, -5.2),
    14: (126.9, 150.5, -3.3),
    33: (98.6, 100.6, 4.1),
    61: (106.0, 139.1, 8.0),
    145: (106.8, 104.2, -0.5),
    152: (125.1, 178.1, 7.9),
    234: (82.2, 109.4, 41.0),
    386: (152.4, 100.0, -2.0),
    468: (107.4, 101.0, 0.4),
    473: (150.8, 103.5, 0.1),
}
PERSON = [
    [0.009, 0.503, 0.633, 0.030],
    [0.058, 0.961, 0.994, 0.141],
    [0.289, 0.870, 0.649, 0.000],
    [0.914, 1.000, 0.990, 0.181],
]


def test_landmarks_are_mediapipes(finder, astronaut):
    (face,) = finder.find(astronaut[:256, 96:352])
    # MediaPipe counts from the first pixel's corner, and we from its centre.
    expected = np.array(list(LANDMARKS.values())) - (0.5, 0.5, 0)
    assert np.abs(face.points[list(LANDMARKS)] - expected).max() < 0.5


def test_the_person_is_mediapipes(finder, astronaut):
    planes = np.ascontiguousarray(astronaut[:256, 96:352].transpose(2, 0, 1)[None])
    chance = finder._person.run({"image": planes / np.float32(255)})["person"]
    assert np.allclose(chance.reshape(4, 64, 4, 64).mean(axis=(1, 3)), PERSON, atol=2e-3)


def test_a_model_rocket_is_no_face(finder, astronaut):
    (face,) = finder.find(astronaut)
    assert np.allclose(face.center, (225, 122), atol=3)


def test_a_group_and_a_cat(finder, shared):
    faces = finder.find(clips.picture(shared / "portraits/group.jpg"))
    assert [int(face.center[0] // 480) for face in faces] == [1, 2, 0]
    assert finder.find(clips.picture(shared / "portraits/s39.jpg")) == []


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (64, 64)])
def test_an_empty_picture_has_no_face(finder, size):
    assert finder.find(np.zeros((*size, 3), np.uint8)) == []


def test_a_small_face_and_a_close_up_are_found(finder, astronaut):
    wide = np.full((2000, 3000, 3), 128, np.uint8)
    wide[1500:1756, 2600:2856] = cv2.resize(astronaut, (256, 256), interpolation=cv2.INTER_AREA)
    assert np.allclose(finder.find(wide)[0].center, (2712, 1561), atol=4)
    assert np.allclose(finder.find(astronaut[70:180, 175:275])[0].center, (50, 52), atol=6)


@pytest.mark.parametrize("degrees", [-35, 20])
def test_roll_is_clockwise(finder, astronaut, degrees):
    turned = cv2.warpAffine(astronaut, cv2.getRotationMatrix2D((225, 160), -degrees, 1), (512, 512))
    before, after = (finder.fit(picture, (160, 60, 290, 200)) for picture in (astronaut, turned))
    assert after.angles[2] - before.angles[2] == pytest.approx(degrees, abs=1.5)


def test_angles_are_scipys():
    for angles in np.random.default_rng(0).uniform(-80, 80, (20, 3)):
        matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        assert np.allclose(rotation_matrix(angles), matrix)
        assert np.allclose(rotation_angles(matrix), angles)
