from dataclasses import replace

import pytest

from voxwarp.runners.animate.engines.mesh.engine import MeshEngine
from voxwarp.runners.animate.engines.protocol import EngineSettings, View
from voxwarp.runners.animate.geometry import Framing
from voxwarp.runners.animate.options import Options

from ... import clips
from ...tracking.conftest import astronaut, finder  # noqa: F401


class Drawn:
    """A prepared portrait, and what the tracker sees in the pictures that it draws."""

    def __init__(self, engine, tracker, image, options, video):
        self.image, self._tracker = image, tracker
        self.face = tracker.find(image[..., :3])[0]
        framing = Framing(options.crop_scale, options.crop_x, options.crop_y)
        square = self.face.square(framing)
        self.crop = replace(square, side=engine.reach * square.side).matrix()
        self.portrait = engine.prepare(View(image, self.face, self.crop), options, video=video)

    def draw(self, target):
        canvas = self.image.copy()
        self.portrait.draw(target, canvas)
        return canvas

    def see(self, target):
        return self._tracker.fit(self.draw(target), self.face.box)


@pytest.fixture(scope="session")
def engine(finder):  # noqa: F811
    return MeshEngine(EngineSettings(), finder)


@pytest.fixture(scope="session")
def puppet(engine, finder):  # noqa: F811
    return lambda image, video=False, **options: Drawn(
        engine, finder, image, Options(**options), video
    )


@pytest.fixture(scope="session")
def lady(puppet, portrait):
    return puppet(portrait)


@pytest.fixture(scope="session")
def motions(finder, shared):  # noqa: F811
    """One driver calm, then turned, winking and grinning; another with lips shut, then gaping."""
    frames = [
        *clips.sample(shared / "portraits/d3.mp4", [0, 15], 256),
        *clips.sample(shared / "portraits/d18.mp4", [0, 80], 256),
    ]
    faces = [finder.fit(frame, (60, 60, 200, 220)) for frame in frames]
    names = ("calm", "winking", "shut", "gaping")
    return {name: {"points": face.points} for name, face in zip(names, faces, strict=True)}
