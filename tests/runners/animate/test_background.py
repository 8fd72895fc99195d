import av
import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import InputError, UsageError
from voxwarp.runners.animate.tracking import FaceFinder

from . import clips

GREEN = (0, 177, 64)


@pytest.fixture(scope="module", params=["010_neutral", "099_neutral"])
def person(shared, request):
    """A light and a dark face before a plain grey wall, and a mask of where the wall is not."""
    picture = Image.open(shared / f"portraits/london/{request.param}.jpg").resize((300, 300))
    image = np.array(picture)
    return image, np.abs(image.astype(int) - image[:, :4].mean((0, 1))).max(axis=2) > 40


def test_the_person_stays_and_the_wall_goes(mesh, person):
    image, figure = person
    green = mesh.edit(image, background="#00b140")
    left, _, right, _ = map(int, FaceFinder().find(image)[0].box)
    kept = np.abs(green.astype(int) - image).max(axis=2) < 8
    assert kept[:200][figure[:200]].mean() > 0.93
    assert (green[:200, : left - 25] == GREEN).all() and (green[:200, right + 25 :] == GREEN).all()


def test_colours_pictures_and_transparency(mesh, turning, gaping, tmp_path):
    source, halves = gaping[0], np.repeat([[[255, 0, 0]] * 40 + [[0, 0, 255]] * 40], 20, axis=0)
    Image.fromarray(np.uint8(halves)).save(tmp_path / "b.png")
    before = mesh.edit(source, background=tmp_path / "b.png")
    assert before[2, [2, -2]].tolist() == [[255, 0, 0], [0, 0, 255]]
    np.testing.assert_array_equal(mesh.edit(source, background=np.uint8(halves)), before)
    assert tuple(mesh.edit(source, background=GREEN)[2, 2]) == GREEN

    drawn = list(mesh.frames(source, turning[:3], background="none"))[-1]
    assert (drawn[2, 2, 3], drawn[96, 96, 3]) == (0, 255)
    movie = mesh.animate(source, turning[:3], tmp_path / "out.mov", background="none").output
    with av.open(movie) as container:
        assert container.streams.video[0].profile == "4444"
    played = clips.read(movie, "rgba").images[-1]
    assert clips.distance(played[..., 3], drawn[..., 3]) < 0.5
    assert clips.distance(played[60:130, 60:130], drawn[60:130, 60:130]) < 1.5


def test_a_wrong_background_is_named(mesh, turning):
    for source, background, error, message in (
        (turning[0], "grene", UsageError, "background is 'grene'; it must be none, a picture, or"),
        (turning[0], (0, 300, 0), UsageError, "3 levels from 0 to 255"),
        (turning[0], "gone.jpg", InputError, "gone.jpg: no such file"),
        (turning[:2], "red", UsageError, "is a video, and background needs a still"),
    ):
        with pytest.raises(error, match=message):
            mesh.frames(source, turning, background=background)
