"""Turns a driving frame and a scene into an output frame."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..driving.driver import DrivingFace, DrivingFrame
from ..driving.poses import added_to, is_pose
from ..engines.protocol import Portrait, Target
from ..geometry import CROP, cut
from ..images import Image, flatten
from ..media.frame import TimedFrame
from ..options import Controls, Options
from .scenes import Scene
from .smoothing import Smoother

_AT_REST = Controls()


@dataclass(frozen=True)
class FramePair:
    """The driver's motion and the source's frame that make one output frame."""

    time: Fraction
    duration: Fraction
    driving: DrivingFrame
    scene: Scene


class Painter:
    """Draws scenes and lays out the result as the options ask."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._faces = 0
        self._last: tuple[Scene, list[Target | None], Image, list[Image | None]] | None = None

    def paint(self, scene: Scene, targets: list[Target | None], driver: list[Image]) -> Image:
        # Held motion would draw the same frame again, which takes LivePortrait seconds.
        if not (self._last and self._last[0] is scene and _same(self._last[1], targets)):
            self._last = scene, targets, *scene.draw(targets)
        picture, drawn = self._last[2:]
        if self._options.pastes and not self._options.side_by_side:
            return picture

        self._faces = self._faces or len(drawn)  # a video can't change its size
        crops = [self._crop(scene, index, picture, drawn[index]) for index in range(self._faces)]
        if not self._options.side_by_side:
            return np.hstack(crops)
        rows = []
        for index, crop in enumerate(crops):
            panels = [driver[index % len(driver)]] if driver else []
            rows.append(np.hstack([*panels, flatten(scene.source_crops[index]), flatten(crop)]))
        return np.vstack(rows)

    def _crop(self, scene: Scene, index: int, picture: Image, drawn: Image | None) -> Image:
        if drawn is None:
            return cut(picture, scene.crops[index], CROP)
        if picture.shape[2] == drawn.shape[2]:
            return drawn
        return np.dstack([drawn, scene.source_crops[index][..., 3]])


class Renderer:
    """Aims, smooths and draws. Source face i follows driving face i.

    A frame comes out `lag` frames after it went in. With `overlap` it comes one later still if a
    GPU draws it, so that the next is queued by then.
    """

    def __init__(
        self,
        options: Options,
        controls: Controls,
        smoothing: float,
        lag: int,
        overlap: bool = False,
    ) -> None:
        self._painter = Painter(options)
        self.controls, self._options = controls, options
        self._lag, self._overlap = lag, overlap
        self._smoothers: dict[int, Smoother] = defaultdict(lambda: Smoother(smoothing))
        self._held: dict[int, DrivingFace] = {}
        self._waiting: deque[FramePair] = deque()
        self._aimed: deque[tuple[FramePair, list[Target | None]]] = deque()
        self._latest: tuple[Scene, list[Target | None]] | None = None

    def push(self, pair: FramePair) -> Iterator[TimedFrame]:
        faces = pair.driving.faces
        self._held |= {
            face: driving_face for face, driving_face in enumerate(faces) if driving_face
        }
        for index, portrait in enumerate(pair.scene.portraits):
            face = index % max(len(faces), 1)
            held, fresh = self._held.get(face), faces[face] if faces else None
            target = None
            if portrait and held and is_pose(held.motion):
                target = held.motion  # It is smoothed as it is, and only then aimed.
            elif portrait and held:
                target = portrait.aim(held.motion, held.reference, held.origin)
            restarted = pair.scene.restarted[index] or bool(fresh and fresh.restarted)
            self._smoothers[index].push(target, restarted)
        self._waiting.append(pair)
        return self._frames(keep=self._lag)

    def flush(self) -> Generator[TimedFrame]:
        yield from self._frames(keep=0)
        yield from self._painted(keep=0)

    def _frames(self, keep: int) -> Iterator[TimedFrame]:
        while len(self._waiting) > keep:
            pair = self._waiting.popleft()
            targets = [
                self._with_controls(portrait, self._smoothers[index].pop())
                for index, portrait in enumerate(pair.scene.portraits)
            ]
            latest, self._latest = self._latest, (pair.scene, targets)
            held = latest is not None and latest[0] is pair.scene and _same(latest[1], targets)
            begun = self._overlap and not held and pair.scene.begin(targets)
            self._aimed.append((pair, targets))
            yield from self._painted(keep=int(begun))

    def _with_controls(self, portrait: Portrait | None, target: Target | None) -> Target | None:
        if portrait and target and is_pose(target):
            return portrait.edit(added_to(self.controls, target, self._options))
        if portrait and self.controls != _AT_REST:
            return portrait.edit(self.controls, target)
        return target

    def _painted(self, keep: int) -> Iterator[TimedFrame]:
        while len(self._aimed) > keep:
            pair, targets = self._aimed.popleft()
            image = self._painter.paint(pair.scene, targets, pair.driving.crops)
            yield TimedFrame(image, pair.time, pair.duration)


def _same(first: list[Target | None], second: list[Target | None]) -> bool:
    return all(
        a is b or bool(a and b and all(np.array_equal(a[name], b[name]) for name in a))
        for a, b in zip(first, second, strict=True)
    )
