"""Teeth, creases and eyes, against photographs of the same people where there are any."""

import cv2
import numpy as np
import pytest

from voxwarp.runners.animate.engines.mesh import anatomy
from voxwarp.runners.animate.engines.mesh.backdrop import _stray_hair
from voxwarp.runners.animate.engines.mesh.head import Head
from voxwarp.runners.animate.engines.mesh.retarget import at_rest
from voxwarp.runners.animate.engines.protocol import View
from voxwarp.runners.animate.options import Controls, Options

from ... import clips

LIPS = anatomy.UPPER_LIP + anatomy.LOWER_LIP[::-1]
EYE = anatomy.UPPER_LIDS[0] + anatomy.LOWER_LIDS[0][::-1]


def within(picture, face, outline):
    """The greys inside a ring of landmarks."""
    corners = np.rint(face.points[outline, :2]).astype(np.int32)
    inside = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [corners], 1) > 0
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[inside].astype(float)


@pytest.fixture(scope="module")
def london(shared):
    return lambda name: clips.picture(shared / f"portraits/london/{name}.jpg")[150:780, 170:730]


@pytest.fixture(scope="module")
def read(engine, finder):
    def motions(*pictures, face=None):
        reader = engine.reader(Options())
        faces = [face or finder.fit(picture, (110, 130, 450, 570)) for picture in pictures]
        views = enumerate(zip(pictures, faces, strict=True))
        return [reader.read(View(*view, None, time, not time)) for time, view in views]

    return motions


@pytest.fixture(scope="module")
def grin(read, london):
    """The smile first, and then its reference."""
    return read(london("030_neutral"), london("030_smiling"))[::-1]


@pytest.fixture(scope="module")
def people(puppet, london):
    return {name: puppet(london(f"{name}_neutral"), video=True) for name in ("099", "010")}


@pytest.mark.parametrize("name", ["099", "010"], ids=["dark skin", "light skin"])
@pytest.mark.parametrize("way", ["clip", "still", "hand"])
def test_teeth_are_as_bright_as_the_real_ones(people, london, finder, grin, name, way):
    person, real = people[name], london(f"{name}_smiling")
    drivers = {"clip": grin, "still": (grin[0], None)}
    portrait = person.portrait
    target = portrait.aim(*drivers[way]) if way in drivers else portrait.edit(Controls(smile=1))
    seen = person.see(target)
    drawn = np.percentile(within(person.draw(target), seen, LIPS), 60)
    wanted = np.percentile(within(real, finder.fit(real, person.face.box), LIPS), 60)
    assert 0.85 < drawn / wanted < 1.2
    assert Head.of(seen.points).mouth_width > 1.12 * Head.of(person.face.points).mouth_width


def test_a_grin_whose_lips_hide_most_teeth_gets_painted_ones(people, read, london):
    person, grin = people["010"], read(london("061_neutral"), london("061_smiling"))[::-1]
    target = person.portrait.aim(*grin)
    greys = within(person.draw(target), person.see(target), LIPS)
    assert np.percentile(greys, 60) > 0.75 * np.percentile(greys, 95)


def test_teeth_follow_the_light(puppet, people):
    lit = people["010"]
    dim = puppet((lit.image * (0.6, 0.5, 0.3)).astype(np.uint8), video=True)
    whites = [person.portrait._mouth._palette.white for person in (lit, dim)]
    assert whites[1] / whites[0] == pytest.approx((0.6, 0.5, 0.3), abs=0.09)


def test_a_smile_has_folds(people, grin):
    person = people["010"]
    target = person.portrait.aim(*grin)
    target |= {"turn": np.zeros(3), "shift": np.zeros(3)}
    fold = [203, 206, 216, 92, 165]
    before = within(person.image, person.face, fold).mean()
    assert 0.7 < within(person.draw(target), person.see(target), fold).mean() / before < 0.95


def test_a_held_smile_with_sensor_noise_does_not_flicker(people, engine, finder, london, grin):
    person, smile, rng = people["010"], london("030_smiling"), np.random.default_rng(0)
    face, reader, pictures = finder.fit(smile, (110, 130, 450, 570)), engine.reader(Options()), []
    for number in range(8):
        frame = np.clip(rng.normal(smile + 0.5, 4), 0, 255).astype(np.uint8)
        motion = reader.read(View(frame, face, None, number / 30, not number))
        pictures.append(person.draw(person.portrait.aim(motion, grin[1])).astype(int))
    change = np.abs(np.diff(pictures[2:], axis=0)).mean(axis=(0, 3))
    assert cv2.blur(change, (15, 15)).max() < 0.6


def test_a_sources_own_teeth_get_no_second_edge(puppet, shared):
    source = puppet(clips.picture(shared / "portraits/s42.jpg"))
    target = source.portrait.edit(Controls(lips=0.3))
    top, bottom = source.see(target).points[[13, 14], :2]
    column = cv2.blur(source.draw(target)[..., 1], (7, 1))[:, int(top[0])]
    down = column[int(top[1]) : int(top[1] + 0.8 * (bottom[1] - top[1]))].astype(int)
    from_teeth = down[down.argmax() :]
    assert from_teeth[0] > 100 and from_teeth[-1] < 60
    assert (from_teeth - np.minimum.accumulate(from_teeth)).max() < 20  # the tongue


def test_a_smiling_source_does_not_smile_twice(puppet, people, london, grin):
    smiling = puppet(london("099_smiling"))
    twice, once = (Head.of(p.see(p.portrait.aim(*grin)).points) for p in (smiling, people["099"]))
    assert twice.lip_gap == pytest.approx(once.lip_gap, abs=0.02)
    assert twice.mouth_width < once.mouth_width


def test_a_side_glance_shows_a_white_as_bright_as_the_eyes_own(people):
    person = people["099"]
    aside = person.draw(at_rest() | {"gaze": np.array([0.25, 0])})
    before, after = (within(picture, person.face, EYE) for picture in (person.image, aside))
    assert np.percentile(after, 75) > np.percentile(before, 85)


def test_a_light_blue_iris_moves_whole(puppet, shared):
    boy = puppet(clips.picture(shared / "portraits/s7.jpg"), video=True)
    x, y = boy.face.points[468, :2].astype(int)
    before, after = (
        x - 60 + np.flatnonzero(row[:, 2].astype(int) - row[:, 0] > 25).max()
        for picture in (boy.image, boy.draw(at_rest() | {"gaze": np.array([-0.2, 0])}))
        for row in [picture[y + 4, x - 60 : x + 60]]
    )
    assert before - after > 12


def test_stray_hair_is_told_from_a_line_of_the_background():
    lines = np.zeros((200, 200), bool)
    lines[40, :90] = lines[120] = True
    distance = np.maximum(np.indices((200, 200))[1] - 60, 0) / 100
    strays = _stray_hair(lines, distance, 100)
    assert strays[40, 62:88].all() and not strays[60:].any()
