"""Makes source frames ready to be drawn on."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...._common.errors import UsageError
from ..engines.protocol import DrawsLayer, Engine, Portrait, Target, View
from ..engines.registry import without_face
from ..geometry import CROP, Framing, Matrix, bounds, cut, limited_size, uncut, whole, widened
from ..images import Image, flatten
from ..media.frame import Footage, TimedFrame, TimeSpan
from ..options import Controls, Options
from ..tracking import Face, FaceFinder
from ..tracking.face import FaceMeasures
from ..tracking.selection import FaceSelector, TrackedFace

log = logging.getLogger("voxwarp")

_SEAM_SHARPNESS = 6


@dataclass(frozen=True, eq=False)
class Scene:
    """A source frame. Each list has an entry for each chosen face."""

    frame: TimedFrame
    portraits: list[Portrait | None]
    crops: list[Matrix]
    """An absent face keeps its last crop."""
    restarted: list[bool]
    reach: float = 1.0
    """An engine may draw on this many times a crop's side."""
    faces: Sequence[Face | None] = ()

    @property
    def measures(self) -> FaceMeasures | None:
        """The measures of the face whose lips are the least parted."""
        return min((FaceMeasures.of(face) for face in self.faces if face), default=None)

    @cached_property
    def source_crops(self) -> list[Image]:
        return [cut(self.frame.image, matrix) for matrix in self.crops]

    def warn_of_shortfalls(self, controls: Controls) -> bool:
        """Warn of each control that a face can't follow in full. Return whether there was any."""
        present = [portrait for portrait in self.portraits if portrait and controls.changed()]
        warnings = dict.fromkeys(w for portrait in present for w in portrait.shortfalls(controls))
        for warning in warnings:
            log.warning("%s", warning)
        return bool(warnings)

    def begin(self, targets: list[Target | None]) -> bool:
        """Queue these targets on a GPU. If that returns true, `draw` must be given them later."""
        begun = [p.begin(t) for p, t in zip(self.portraits, targets, strict=True) if p and t]
        return any(begun)

    def draw(self, targets: list[Target | None]) -> tuple[Image, list[Image | None]]:
        """Return the whole picture, and the crop of each face whose engine drew one."""
        source = self.frame.image
        result = self._canvas() if targets and targets[0] is not None else source.copy()
        if self._layers:
            moving = [(p, t) for i, p in self._layers.items() if (t := targets[i]) is not None]
            for layer, _ in moving:
                layer.erase(result)
            for layer, pose in moving:
                layer.draw_over(pose, result)
            return result, [None] * len(targets)
        drawn: list[Image | None] = []
        for index, (portrait, target) in enumerate(zip(self.portraits, targets, strict=True)):
            if portrait is None or target is None:
                drawn.append(None)
            elif (weight := self._weights[index]) is None:
                drawn.append(portrait.draw(target, result))
            else:
                own = source.copy()
                drawn.append(portrait.draw(target, own))
                area = bounds(widened(self.crops[index], self.reach), source.shape)
                change = cv2.subtract(own[area], source[area], dtype=cv2.CV_32F) * weight
                result[area] = cv2.add(result[area], change, dtype=cv2.CV_8U)
        return result, drawn

    @cached_property
    def _layers(self) -> dict[int, DrawsLayer]:
        """The portraits that are drawn as layers, if there are several."""
        portraits: list[object] = [*self.portraits]
        layers = {i: p for i, p in enumerate(portraits) if isinstance(p, DrawsLayer)}
        return layers if len(layers) > 1 else {}

    def _canvas(self) -> Image:
        """Copy the source, except for the area that a lone portrait is about to fill."""
        source, (first, *others) = self.frame.image, self.portraits
        if others or first is None or first.area is None:
            return source.copy()
        canvas, (rows, columns) = np.empty(source.shape, np.uint8), first.area
        above, below = np.s_[: rows.start], np.s_[rows.stop :]
        for part in (above, below, np.s_[rows, : columns.start], np.s_[rows, columns.stop :]):
            canvas[part] = source[part]
        return canvas

    @cached_property
    def _weights(self) -> list[NDArray[np.float32] | None]:
        """Where crops overlap, each pixel goes mostly to the face that it lies deepest in."""
        regions = [widened(matrix, self.reach) for matrix in self.crops]
        present = [m for m, portrait in zip(regions, self.portraits, strict=True) if portrait]
        if len(present) < 2:
            return [None] * len(self.crops)
        ramp = 1 - np.abs(np.linspace(-0.99, 0.99, CROP, dtype=np.float32))
        depth = np.sqrt(np.outer(ramp, ramp)) ** _SEAM_SHARPNESS
        weights: list[NDArray[np.float32] | None] = []
        for matrix in regions:
            area = bounds(matrix, self.frame.image.shape)
            total = sum(uncut(depth, other, area) for other in present)
            weights.append((uncut(depth, matrix, area) / np.maximum(total, 1e-30))[..., None])
        return weights


class SceneBuilder:
    """Turns the frames of one source into scenes. Without a `finder`, no face is looked for."""

    def __init__(
        self, engine: Engine, finder: FaceFinder | None, options: Options, source: Footage
    ) -> None:
        self._engine, self._finder, self.options, self.source = engine, finder, options, source
        self._reach = engine.reach if options.crop else 1.0
        self.selector: FaceSelector | None = None
        self._channels = 0
        self._crops: dict[int, Matrix] = {}
        self._latest: dict[int, Portrait] = {}

    @cached_property
    def still_scene(self) -> Scene:
        return self.build(next(self.source.frames(TimeSpan())))

    def build(self, frame: TimedFrame) -> Scene:
        image, time, video = self._conformed(frame.image), float(frame.time), not self.source.still
        self.selector = self.selector or self._selector(max(image.shape) / max(frame.image.shape))
        tracked_faces = self.selector.track(image) or [None]
        if not video:
            self.selector.check_found()
        faces = [tracked.face if tracked else None for tracked in tracked_faces]
        for index, tracked in enumerate(tracked_faces):
            if tracked:
                self._crops[index] = self._crop(tracked, image)
                reach = widened(self._crops[index], self._reach)
                others = [face for face in faces if face and face is not tracked.face]
                view = View(image, tracked.face, reach, time, tracked.restarted, others)
                self._latest[index] = self._engine.prepare(
                    view, self.options, video=video, previous=self._latest.get(index)
                )
        return Scene(
            replace(frame, image=image),
            [self._latest[i] if tracked else None for i, tracked in enumerate(tracked_faces)],
            [self._crops.get(i, whole(image.shape)) for i in range(len(faces))],
            [bool(tracked and tracked.restarted and video) for tracked in tracked_faces],
            self._reach,
            faces,
        )

    def _selector(self, scale: float) -> FaceSelector:
        """Choose faces in pictures that have been resized by `scale`."""
        choice: Any = self.options.face
        if has_box := not isinstance(choice, int | str):
            choice = tuple(scale * edge for edge in choice)
        optional = not self._engine.needs_face and (has_box or not self.options.crop)
        return FaceSelector(self._finder, choice, self.source, "--face", optional, without_face())

    def _conformed(self, image: Image) -> Image:
        """Bring the picture within the size limit, and to the first frame's channels."""
        self._channels = self._channels or image.shape[2]
        if image.shape[2] != self._channels:
            opaque = np.full(image.shape[:2], 255, np.uint8)
            image = flatten(image) if self._channels == 3 else np.dstack([image, opaque])
        size = limited_size(image.shape[0], image.shape[1], self.options.max_size)
        if size == image.shape[:2]:
            return image
        return np.asarray(cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA), np.uint8)

    def _crop(self, tracked: TrackedFace, image: Image) -> Matrix:
        options, matrix = self.options, whole(image.shape)
        if options.crop:
            square = tracked.square(Framing(options.crop_scale, options.crop_x, options.crop_y))
            matrix = (square if options.crop_rotation else square.upright()).matrix()
        if any(part.stop - part.start < 2 for part in bounds(matrix, image.shape)):
            raise UsageError(f"{self.source.name}: the crop lies outside the picture")
        return matrix
