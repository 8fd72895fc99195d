"""Turns a driving frame and a scene into an output frame."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator

import numpy as np

from ..driving.driver import DrivingFace, DrivingFrame, added_to, is_pose
from ..engines.protocol import Portrait, Target
from ..geometry import cut
from ..images import Image, flatten
from ..media.frame import TimedFrame
from ..options import Controls, Options
from .scenes import Scene
from .smoothing import Smoother

_AT_REST = Controls()

Targets = list[Target | None]
Drawn = tuple[Image, list[Image | None]]


class Renderer:
    """Aims, smooths and draws. Source face i follows driving face i.

    A frame comes out `lag` frames after it went in. With `overlap` it comes one later still if a
    GPU draws it, so that the next is queued by then.
    """

    def __init__(
        self, options: Options, controls: Controls, smoothing: float, lag: int, overlap: bool
    ) -> None:
        self.controls, self._options = controls, options
        self._lag, self._overlap, self._faces = lag, overlap, 0
        self._smoothers: dict[int, Smoother] = defaultdict(lambda: Smoother(smoothing))
        self._held: dict[int, DrivingFace] = {}
        self._waiting: deque[tuple[DrivingFrame, Scene]] = deque()
        self._aimed: deque[tuple[DrivingFrame, Scene, Callable[[], Drawn]]] = deque()
        self._latest: tuple[Scene | None, Targets] = None, []

    def push(self, driving: DrivingFrame, scene: Scene) -> list[TimedFrame]:
        """Return the frames that are now ready. Each has the time of its `driving` frame."""
        faces = driving.faces
        self._held |= {number: face for number, face in enumerate(faces) if face}
        aims = []
        for index, portrait in enumerate(scene.portraits):
            face = index % max(len(faces), 1)
            held, fresh = self._held.get(face), faces[face] if faces else None
            target = None
            if portrait and held and is_pose(held.motion):
                target = held.motion  # It is smoothed as it is, and only then aimed.
            elif portrait and held:
                target = portrait.aim(held.motion, held.reference, held.origin)
            aims.append((target, scene.restarted[index] or bool(fresh and fresh.restarted)))
        # All the smoothers move or none does, so that an error leaves a stream's faces in step.
        for index, (target, restarted) in enumerate(aims):
            self._smoothers[index].push(target, restarted)
        self._waiting.append((driving, scene))
        return list(self._frames(keep=self._lag))

    def flush(self) -> Generator[TimedFrame]:
        yield from self._frames(keep=0)
        yield from self._drawn(keep=0)

    def _frames(self, keep: int) -> Iterator[TimedFrame]:
        while len(self._waiting) > keep:
            (driving, scene), begun = self._waiting.popleft(), False
            smoothed = [self._smoothers[index].pop() for index in range(len(scene.portraits))]
            targets = list(map(self._with_controls, scene.portraits, smoothed))
            # Held motion would draw the same frame again, which takes LivePortrait seconds.
            if self._latest[0] is not scene or not all(map(_same, self._latest[1], targets)):
                self._latest = scene, targets
                self._draw = functools.cache(functools.partial(scene.draw, targets))
                begun = self._overlap and scene.begin(targets)
            self._aimed.append((driving, scene, self._draw))
            yield from self._drawn(keep=int(begun))

    def _with_controls(self, portrait: Portrait | None, target: Target | None) -> Target | None:
        if portrait and target and is_pose(target):
            return portrait.edit(added_to(self.controls, target, self._options))
        if portrait and self.controls != _AT_REST:
            return portrait.edit(self.controls, target)
        return target

    def _drawn(self, keep: int) -> Iterator[TimedFrame]:
        while len(self._aimed) > keep:
            driving, scene, draw = self._aimed.popleft()
            picture, crops = draw()
            self._faces = self._faces or len(crops)  # A video can't change its size.
            image = laid_out(self._options, scene, picture, crops[: self._faces], driving.crops)
            yield TimedFrame(image, driving.time, driving.duration)


def laid_out(
    options: Options, scene: Scene, picture: Image, drawn: list[Image | None], driver: list[Image]
) -> Image:
    """Return the whole picture, its faces' crops in a row, or each beside the inputs' crops."""
    if options.pastes and not options.side_by_side:
        return picture
    rows = []
    for index, crop in enumerate(drawn):
        if crop is None:
            crop = cut(picture, scene.crops[index])
        elif picture.shape[2] != crop.shape[2]:
            crop = np.dstack([crop, scene.source_crops[index][..., 3]])
        if options.side_by_side:
            panels = [driver[index % len(driver)]] if driver else []
            crop = np.hstack([*panels, flatten(scene.source_crops[index]), flatten(crop)])
        rows.append(crop)
    return np.vstack(rows) if options.side_by_side else np.hstack(rows)


def _same(a: Target | None, b: Target | None) -> bool:
    if a is b or not (a and b):
        return a is b
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)
