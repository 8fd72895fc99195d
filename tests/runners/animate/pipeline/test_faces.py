"""Faces that are missing, several, far from neutral, or not human."""

import itertools

import cv2
import numpy as np
import pytest

from voxwarp._common.errors import InputError, UsageError
from voxwarp.runners import Animator
from voxwarp.runners.animate.engines.liveportrait import networks
from voxwarp.runners.animate.tracking import FaceFinder

from .. import clips

EMPTY = np.full((192, 192, 3), 90, np.uint8)


@pytest.fixture(scope="module")
def group(shared):
    return cv2.resize(
        clips.picture(shared / "portraits/group.jpg"), (720, 240), interpolation=cv2.INTER_AREA
    )


def moved_thirds(frames):
    """Which of the three faces of the group picture move: by the middle of each third."""
    change = np.abs(frames[-1].astype(int) - frames[0]).mean(axis=2)
    faces = sorted(FaceFinder().find(frames[0]), key=lambda face: face.center[0])
    assert len(faces) == 3
    centres = [face.center.astype(int) for face in faces]
    return [bool(change[y - 12 : y + 12, x - 12 : x + 12].mean() > 1) for x, y in centres]


def test_absent_frames_are_kept_held_and_reported(animator, portrait, turning, tmp_path, caplog):
    driver = [EMPTY, EMPTY, *turning[:5], EMPTY, EMPTY, turning[5], turning[0]]
    result = animator.animate(portrait, driver, f"{tmp_path}/", fps=10)
    frames = [clips.picture(path) for path in sorted(tmp_path.iterdir())]
    assert len(frames) == 11
    assert (frames[0] == portrait).all()
    assert (frames[7] == frames[6]).all()
    assert (frames[8] == frames[6]).all()
    assert (frames[9] != frames[6]).any()
    # The reference outlasts the gap: its frame brings the portrait back to rest.
    assert clips.distance(frames[10], frames[2]) < clips.distance(frames[6], frames[2]) / 3
    assert result.no_driving_face == [(0, 0.2), (0.7, 0.9)]
    assert "no face at 0.00-0.20 s, 0.70-0.90 s; the last motion was held" in caplog.text


def test_a_driver_that_never_shows_a_face_fails(animator, portrait, tmp_path):
    with pytest.raises(InputError, match="driving: no face found in any frame"):
        animator.animate(portrait, [EMPTY] * 3, tmp_path / "out.mp4")
    assert not list(tmp_path.iterdir())


def test_a_source_video_keeps_its_frames_without_a_face(animator, turning, gaping, tmp_path):
    source = [EMPTY, *gaping[:3], EMPTY, gaping[3]]
    result = animator.animate(source, turning, f"{tmp_path}/", fps=10)
    frames = [clips.picture(path) for path in sorted(tmp_path.iterdir())]
    same = [bool((frame == given).all()) for frame, given in zip(frames, source, strict=True)]
    assert (same[0], same[3], same[4], same[5]) == (True, False, True, False)
    assert result.no_source_face == [(0, 0.1), (0.4, 0.5)]


def test_a_cut_starts_tracking_smoothing_and_the_reference_anew(
    animator, portrait, turning, gaping
):
    both = list(animator.frames(portrait, turning[:6] + gaping[:6], smoothing=1e-4))
    alone = list(animator.frames(portrait, gaping[:6], smoothing=1e-4))
    assert clips.distance(both[5], alone[0]) > 0.3
    for after_cut, expected in zip(both[6:], alone, strict=True):
        assert clips.distance(after_cut, expected) < clips.distance(both[5], alone[0]) / 5


@pytest.mark.parametrize(
    ("face", "expected"),
    [
        ("largest", [False, True, False]),
        (1, [True, False, False]),
        (3, [False, False, True]),
        ("all", [True, True, True]),
        (np.array([540, 60, 660, 200]), [False, False, True]),
    ],
)
def test_choosing_the_sources_face(animator, group, turning, face, expected):
    assert moved_thirds(list(animator.frames(group, turning[:7:2], face=face))) == expected


def test_a_face_number_that_is_not_there(animator, group, turning):
    with pytest.raises(InputError, match="has 3 faces, so there is no face=4"):
        animator.frames(group, turning, face=4)


def test_tracking_stays_on_the_chosen_driver(animator, portrait, turning, gaping):
    """The still face on the left is chosen. The other grows past it, and remains when it leaves."""
    driver = []
    for n, side in enumerate((130, 150, 170, 192, 192, 192, 192)):
        frame = np.full((192, 400, 3), 90, np.uint8)
        if n != 5:
            frame[:160, :160] = cv2.resize(gaping[0], (160, 160))
        frame[:side, -side:] = cv2.resize(turning[n], (side, side))
        driver.append(frame)
    steady = list(animator.frames(portrait, driver))
    moving = list(animator.frames(portrait, driver, driving_face=2))
    assert (
        max(clips.distance(f, steady[0]) for f in steady)
        < clips.distance(moving[-1], moving[0]) / 4
    )


def test_each_face_follows_its_own_driver(animator, group, turning, gaping):
    driver = [np.hstack([frame, gaping[0]]) for frame in turning[:7:2]]
    frames = list(animator.frames(group, driver, face="all", driving_face="all"))
    assert moved_thirds(frames) == [True, False, True]


def test_an_uncropped_driver_gets_a_steady_padded_box(animator, portrait, turning):
    """A hand-held clip: the face is small, at the frame's edge, and shakes by six pixels."""
    driver = []
    for n in range(6):
        frame = np.full((400, 300, 3), 200, np.uint8)
        frame[:150, 6 * (n % 2) :][:, :162] = turning[0][42:, 30:]
        frame[:, 170:176] = (255, 0, 0)
        driver.append(frame)
    panels = [
        f[:, :512] for f in animator.frames(portrait, driver, side_by_side=True, **wide(animator))
    ]
    (face,) = FaceFinder().find(np.ascontiguousarray(panels[0]))
    assert face.size > 120
    assert not panels[0][0, 0].any()
    # The background's right part is at the same place in every crop.
    assert clips.distance(panels[0][480:], panels[1][480:]) < clips.distance(
        panels[0][250:350], panels[1][250:350]
    )
    assert len({int(np.flatnonzero(panel[:, 256].any(axis=1))[0]) for panel in panels}) == 1


def wide(animator):
    return {"driving_crop_scale": 2.6} if animator.engine == "liveportrait" else {}


def test_smoothing_calms_a_shaking_driver(animator, portrait, turning):
    driver = [np.roll(turning[0], 4 * (n % 2), axis=1) for n in range(8)]

    def shake(**options):
        frames = list(animator.frames(portrait, driver, **options))
        return np.mean([clips.distance(a, b) for a, b in itertools.pairwise(frames[2:])])

    assert shake(smoothing=1e-4) < shake() / 3


def test_a_cat_gets_a_plain_error(animator, shared, turning):
    with pytest.raises(InputError, match=r"s39\.jpg: no face found; .*face=.LEFT, TOP"):
        animator.frames(shared / "portraits/s39.jpg", turning)


def test_the_mesh_engine_needs_a_face_even_in_a_box(mesh, turning):
    with pytest.raises(InputError, match="no face found in the box; only engine='liveportrait'"):
        mesh.frames(EMPTY, turning, face=(40, 40, 150, 150))


@pytest.mark.parametrize("animal", [False, True])
def test_liveportrait_takes_a_cat_by_its_box(toys, shared, turning, animal):
    cat = clips.picture(shared / "portraits/s39.jpg")[::3, ::3]
    animator = Animator("liveportrait", device="cpu", animal=animal)
    frames = list(animator.frames(cat, turning[:7:3], face=(150, 200, 210, 250)))
    rows, columns = np.nonzero(clips.changed(frames[-1], cat))
    # 2.3 times the box's 60 pixels, and an eighth of that above its centre.
    assert (columns.min(), columns.max()) == pytest.approx((180 - 69, 180 + 69), abs=2)
    assert (rows.min(), rows.max()) == pytest.approx((208 - 69, 208 + 69), abs=2)


def test_what_the_animal_model_refuses(toys, portrait, turning):
    animator = Animator(animal=True, device="cpu")
    with pytest.raises(UsageError, match="animal needs the face's box"):
        animator.frames(portrait, turning)
    with pytest.raises(UsageError, match="region does not go with animal"):
        animator.frames(portrait, turning, face=(0, 0, 99, 99), region="lips")
    with pytest.raises(UsageError, match="a video as the driver"):
        animator.frames(portrait, turning[0], face=(0, 0, 99, 99))


def test_ready_crops_need_no_face_and_no_tracker(toys, monkeypatch):
    monkeypatch.setattr("voxwarp.runners.animate.call.FaceFinder", None)
    frames = list(
        Animator("liveportrait", device="cpu").frames(EMPTY[:100], [EMPTY] * 2, crop=False)
    )
    assert np.shape(frames) == (2, 512, 512, 3)
    assert (np.array(frames) == 90).all()


def test_ratios_are_left_out_for_a_ready_crop_without_a_face(toys, turning, caplog):
    animator = Animator("liveportrait", device="cpu")
    source = np.tile(np.arange(192, dtype=np.uint8)[:, None], (192, 1, 3))
    frames = list(animator.frames(source, turning[:3], crop=False, retarget_eyes=True))
    assert (frames[0] == frames[2]).all()
    assert caplog.text.count("its eyes and lips are not adjusted") == 1


def test_the_landmark_model_sees_its_own_crop_of_the_face(toys, portrait, monkeypatch):
    seen, real = [], networks.placement.to_planes
    monkeypatch.setattr(
        networks.placement, "to_planes", lambda image, on: seen.append(image) or real(image, on)
    )
    Animator("liveportrait", device="cpu").edit(portrait, lips=0.3)
    (face,) = FaceFinder().find(next(image for image in seen if len(image) == 224))
    assert face.points[152, 1] - face.points[[105, 334], 1].min() == pytest.approx(
        224 / 1.5, rel=0.1
    )
