import copy

import pytest

from tests.conftest import SHARED
from tests.liveportrait.toys import write_toys
from voxwarp._common.progress import Monitor
from voxwarp.models import liveportrait
from voxwarp.runners import Animator
from voxwarp.runners.animate.engines.mesh import backdrop

from . import clips


@pytest.fixture(scope="session")
def toy_graphs(tmp_path_factory):
    return write_toys(tmp_path_factory.mktemp("toys"))


@pytest.fixture
def toys(toy_graphs, monkeypatch):
    """LivePortrait runs on toy networks. The value lists the networks that were asked for."""
    asked = []

    def graphs(names, *_, **__):
        asked.extend(names)
        return {name: toy_graphs[name] for name in names}

    monkeypatch.setattr(liveportrait, "graphs", graphs)
    monkeypatch.setattr(
        liveportrait, "landmark_graph", lambda *_: graphs(["landmarks"])["landmarks"]
    )
    return asked


def remembered(function):
    """For a function of a picture, whose other arguments follow from it or are slices."""
    known = {}

    def call(image, *rest):
        key = hash(image.tobytes()), repr([value for value in rest if isinstance(value, tuple)])
        if key not in known:
            known[key] = function(image, *rest)
        return copy.deepcopy(known[key])

    return call


@pytest.fixture(scope="package")
def animators():
    """The same few pictures are used throughout, so their slow first steps are done once."""
    animators = {name: Animator(name, device="cpu") for name in ("mesh", "liveportrait")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backdrop, "split", remembered(backdrop.split))
        for animator in animators.values():
            finder = animator._models.finder(Monitor())
            finder.find = remembered(finder.find)
        yield animators


@pytest.fixture(params=["mesh", "liveportrait"])
def animator(request, animators, toys):
    """Each engine in turn."""
    return animators[request.param]


@pytest.fixture
def mesh(animators):
    return animators["mesh"]


@pytest.fixture(scope="session")
def portrait(has_shared, samples):
    """A picture of 360x420 pixels, much of which lies outside the face's crop."""
    if not has_shared:
        return clips.picture(samples["portrait.png"])[:420, 45:405].copy()
    return clips.picture(SHARED / "portraits/s0.jpg")[:420, 100:460].copy()


@pytest.fixture(scope="session")
def turning(has_shared, samples):
    """Twelve small frames of a head that turns, each clearly unlike the last."""
    clip = SHARED / "portraits/d3.mp4" if has_shared else samples["driving.mp4"]
    return clips.sample(clip, range(0, 120, 10), 192)


@pytest.fixture(scope="session")
def gaping(shared):
    """Twelve small frames of another person, whose mouth opens wide."""
    return clips.sample(shared / "portraits/d18.mp4", range(0, 120, 10), 192)
