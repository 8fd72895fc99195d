import cv2
import numpy as np
import pytest

from voxwarp.runners.animate.tracking import FaceTracker

from .. import clips


@pytest.fixture
def scene(astronaut):
    """Makes a frame with a head at each (left edge, size)."""

    def frame(*heads, grey=120):
        picture = np.full((240, 640, 3), grey, np.uint8)
        for left, size in heads:
            head = cv2.resize(astronaut[20:220, 125:325], (size, size))
            picture[20 : 20 + size, left : left + size] = head
        return picture

    return frame


def follow(tracker, frames):
    """The middle of the face in each frame, or None, and the frames that restarted."""
    middles, restarts = [], []
    for number, frame in enumerate(frames):
        face = tracker.track(frame)
        middles.append(face and pytest.approx(face.center[0], abs=6))
        restarts += [number] * tracker.restarted
    return middles, restarts


def test_it_follows_a_fast_face_without_restarting(finder, scene):
    lefts = range(0, 200, 20)
    middles, restarts = follow(FaceTracker(finder), [scene((left, 200)) for left in lefts])
    assert middles == [left + 100 for left in lefts] and restarts == [0]


def test_a_face_that_is_absent_at_first_leaves_and_returns(finder, scene):
    frames = [scene(), scene((0, 200)), scene((0, 200)), scene(), scene((400, 200))]
    assert follow(FaceTracker(finder), frames) == ([None, 100, 100, None, 500], [1, 4])


def test_a_cut_restarts_even_if_a_face_is_in_the_same_place(finder, scene):
    frames = [scene((0, 200))] * 2 + [scene((0, 200), grey=20)] * 2
    assert follow(FaceTracker(finder), frames) == ([100] * 4, [0, 2])


def test_it_stays_on_its_face_when_a_larger_one_comes(finder, scene):
    frames = [scene((0, 140))] * 2 + [scene((0, 140), (300, 200))] * 3
    assert follow(FaceTracker(finder), frames)[0] == [70] * 5


def test_a_bystander_does_not_take_over(finder, scene):
    both, other = scene((0, 140), (300, 200)), scene((300, 200))
    tracker = FaceTracker(finder, finder.find(both)[1])
    assert follow(tracker, [both, both, other, other, both])[0] == [70, 70, None, None, 70]


def test_the_frame_size_may_change(finder, scene):
    frames = [scene((400, 200)), scene((0, 200))[:, :300]]
    assert follow(FaceTracker(finder), frames)[0] == [500, 100]


def test_a_sudden_move_is_no_cut(finder, shared):
    frames = clips.sample(shared / "portraits/d3.mp4", [0, 265], 256)
    assert follow(FaceTracker(finder), frames)[1] == [0]
