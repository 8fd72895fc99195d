"""Teeth that belong to the skull and the jaw, and lips that shut."""

import cv2
import numpy as np
import pytest

from voxwarp.runners.animate.engines.mesh import anatomy
from voxwarp.runners.animate.engines.mesh.head import Head
from voxwarp.runners.animate.engines.mesh.retarget import at_rest
from voxwarp.runners.animate.engines.mesh.skin import Skin
from voxwarp.runners.animate.options import Controls

from ... import clips


@pytest.fixture(scope="module")
def people(puppet, shared):
    def person(name):
        picture = clips.picture(shared / f"portraits/london/{name}.jpg")
        return puppet(picture[150:780, 170:730].copy())

    return {name: person(name) for name in ("025_neutral", "030_smiling")}


def posed(person, shapes, **amounts):
    skin = sum(amount * getattr(shapes, name) for name, amount in amounts.items())
    return person.draw(at_rest() | {"skin": skin})[..., 1].astype(np.float32)


def window(person, top, bottom):
    """The front teeth's columns, between two distances under the upper lip in face sizes."""
    (x, y), size = person.face.points[13, :2], Head.of(person.face.points).size
    left, right, top, bottom = np.int32([x, x, y, y] + size * np.array([-0.06, 0.06, top, bottom]))
    return np.s_[top:bottom, left:right]


@pytest.mark.parametrize(
    ("name", "grin", "rows"),
    [("025_neutral", 0.06, (-0.008, 0.006)), ("030_smiling", 0, (0.02, 0.045))],
)
def test_upper_teeth_stay_as_they_are_while_lips_and_jaw_move(people, engine, name, grin, rows):
    person = people[name]
    first, *others = (
        posed(person, engine._shapes, grin=grin, **amounts)[window(person, *rows)]
        for amounts in (
            {"jaw_open": 0.03},
            {"jaw_open": 0.12},
            {"jaw_open": 0.05, "smile": 0.02},
            {"jaw_open": 0.08, "smile": -0.01},
        )
    )
    assert first.mean() > 150 and first.std() > 5
    assert max(np.abs(other - first).mean() for other in others) < 4


def test_a_portrait_keeps_its_own_upper_teeth(people, engine):
    person = people["030_smiling"]
    teeth = window(person, 0.015, 0.045)
    opened = posed(person, engine._shapes, jaw_open=0.1)
    assert np.abs(opened[teeth] - person.image[teeth][..., 1]).mean() < 8


def test_lower_teeth_drop_with_the_chin_and_keep_their_shape(people, engine):
    person, size = people["025_neutral"], Head.of(people["025_neutral"].face.points).size
    less, more = (posed(person, engine._shapes, grin=0.06, jaw_open=jaw) for jaw in (0.06, 0.12))
    teeth = window(person, 0.06, 0.082)
    match = cv2.matchTemplate(more[teeth[0].start :, teeth[1]], less[teeth], cv2.TM_CCOEFF_NORMED)
    drops = 0.06 * size * engine._shapes.jaw_open[:, 1]
    assert match.max() > 0.95 and drops[anatomy.CHIN].mean() < match.argmax() < 1.1 * drops[14]


def test_a_turned_faces_smile_stays_inside_its_outline(puppet, shared):
    girl = puppet(clips.picture(shared / "portraits/s10.jpg")[::2, ::2].copy(), video=True)
    skin = girl.portrait.edit(Controls(smile=1))["skin"]
    far, near = girl.portrait._skin.move(skin, 0 * skin)[[61, 291]] @ girl.face.rotation[:2, :2]
    assert abs(far[0]) < 0.3 * near[0] and near[1] < far[1] < 0


@pytest.mark.parametrize("way", ["clip", "hand"])
def test_a_toothy_smile_shuts_and_leaves_no_teeth(people, motions, way):
    person = people["030_smiling"]
    driven = person.portrait.aim(motions["shut"], motions["shut"])
    target = driven if way == "clip" else person.portrait.edit(Controls(lips=0))
    seen = person.see(target)
    seam = np.rint(seen.points[anatomy.UPPER_LIP, :2]).astype(np.int32)
    near = cv2.polylines(np.zeros(person.image.shape[:2], np.uint8), [seam], False, 1, 7) > 0
    assert seen.lip_openness < 0.02 and person.draw(target)[near, 2].max() < 200
    assert Head.of(seen.points).apparent_smile > 0.012


def test_lips_set_by_hand_do_not_shut_a_driven_smile_twice(people, motions):
    portrait = people["030_smiling"].portrait
    driven = portrait.aim(motions["shut"], motions["shut"])
    alone, both = (portrait.edit(Controls(lips=0.2), target) for target in (None, driven))
    assert cv2.absdiff(*map(people["030_smiling"].draw, (alone, both))).max() <= 2


@pytest.mark.parametrize("region", ["lips", "all"])
def test_a_drivers_lips_replace_a_source_videos(mesh, finder, shared, region):
    def openings(frames):
        return np.array([finder.fit(frame, (60, 60, 200, 220)).lip_openness for frame in frames])

    source = clips.sample(shared / "portraits/d3.mp4", [296, 300, 304, 308], 256)
    silent = clips.sample(shared / "portraits/d18.mp4", [0], 256) * 4
    assert openings(source).max() > 0.15
    assert openings(mesh.frames(source, silent, fps=10, region=region)).max() < 0.04


def test_a_video_that_is_only_made_to_smile_keeps_its_own_tongue(puppet, shared):
    frame = clips.sample(shared / "portraits/d18.mp4", [140], 480)[0].copy()
    x, y = puppet(frame, video=True).face.points[[13, 14], :2].mean(axis=0).astype(int)
    frame[y - 4 : y + 4, x - 4 : x + 4] = 0, 200, 0
    man = puppet(frame, video=True)
    assert man.draw(man.portrait.edit(Controls(smile=0.3)))[y, x].tolist() == [0, 200, 0]


def moved_landmarks(person, target):
    """Where the mesh draws them, along the head's own axes and in face sizes."""
    portrait, head = person.portrait, person.portrait._head
    moves = portrait._skin.move(target["skin"], target["rest"] * portrait._rest.change)
    return head.shape[:468, :2] + moves @ np.linalg.inv(head.rotation[:2, :2].T) / head.size


def test_a_gape_is_round_and_no_skin_folds_over_its_lip(people, lady, motions):
    for person in (people["025_neutral"], lady):
        points = moved_landmarks(person, person.portrait.aim(motions["gaping"], motions["shut"]))
        ring = points[anatomy.UPPER_LIP + anatomy.LOWER_LIP[-2:0:-1]].astype(np.float32)
        # A hexagon fills 0.75 of its box, and an ellipse 0.785.
        assert cv2.contourArea(ring) > 0.785 * np.ptp(ring, axis=0).prod()
        heights = np.diff(points[[14, 17, 18, 200, 152], 1])
        assert (
            heights > 0.3 * np.diff(person.portrait._head.shape[[14, 17, 18, 200, 152], 1])
        ).all()


def test_a_crooked_mouth_smiles_level(engine, lady):
    head = Head.of(lady.face.points)
    shape, lips = head.shape.copy(), anatomy.INNER_LIPS + anatomy.OUTER_LIPS
    shape[lips, 1] += 0.1 * head.shape[lips, 0]
    smile = lady.portrait.edit(Controls(smile=1))["skin"]
    crooked = Head(head.pivot, head.size, np.eye(3), shape)
    moves = Skin(crooked, crooked, engine._shapes).move(smile, 0 * smile)
    heights = shape[:468, 1] + moves[:, 1] / head.size
    assert abs(shape[308, 1] - shape[78, 1]) > 0.015 and abs(heights[308] - heights[78]) < 0.008


def test_a_moustache_hides_and_shades_the_upper_teeth(puppet, people, engine, shared):
    man = puppet(clips.picture(shared / "portraits/s12.jpg"), video=True)
    for person, least, most in ((man, 0, 0.65), (people["025_neutral"], 0.8, 1.1)):
        teeth = posed(person, engine._shapes, jaw_open=0.08)[window(person, -0.005, 0.012)]
        assert least < teeth.max() / person.portrait._mouth._palette.white[1] < most


def test_teeth_that_the_portrait_shows_in_shade_are_lit_when_it_opens(puppet, engine, shared):
    woman = puppet(clips.picture(shared / "portraits/s42.jpg"))
    teeth = window(woman, 0.01, 0.025)
    opened = posed(woman, engine._shapes, jaw_open=0.08, grin=0.03)
    assert np.median(opened[teeth]) > 1.25 * np.median(woman.image[teeth][..., 1])
