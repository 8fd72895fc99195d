"""One face of one picture, ready to be drawn in any pose."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ....._common.errors import UsageError
from .....ops.arrays.raster import warp_image
from ...geometry import CROP, Matrix
from ...images import Image
from ...options import Controls, Options
from ...tracking import Face, FaceFinder
from ..protocol import Motion, Portrait, Target, View
from . import backdrop
from .blendshapes import Blendshapes
from .bounds import Foreground
from .controls import apply_controls
from .creases import Creases, expressions
from .curves import Area, Floats, RunningMean, box_around
from .eyes import MOST_WIDENING, Eye
from .head import Head
from .lips import snap_lips
from .mouth import Mouth
from .neighbours import find_neighbours, nearer_to_others
from .palette import Palette, skin_colour
from .reader import SteadyReader
from .relief import Relief
from .rest import RestingMouth
from .retarget import Retargeter, at_rest
from .skin import Skin

_AXES = "pitch", "yaw", "roll"
# In degrees. One trial is off by about half a degree, so there are several.
_TRIAL_TURNS = [(pitch, 0, 0) for pitch in (-10, 10)]
_TRIAL_TURNS += [(0, yaw, 0) for yaw in (-16, -12, -8, 8, 12, 16)]
_NOTICED_SHORTFALL = 2
# The tracked turn over the relief's, for pitch and yaw, and the limits of the correcting gain.
_USUAL_RESPONSE, _GAINS = np.array([0.915, 0.96]), (0.85, 1.29)
_NOD_CORRECTED = 0.4  # the share of the pitch seen in trial yaws that also shows in real motion
# In face sizes.
_SOFT_EDGES = 0.02
# How long a source video's resting mouth and its light are averaged.
_MOUTH_SECONDS, _LIGHT_SECONDS = 1.5, 0.5


class _ShotMemory:
    """The look of a face over one shot of a source video, or in a still."""

    def __init__(self, picture: Image, head: Head, triangles: NDArray[np.int32]) -> None:
        self.palette = Palette.of(picture, head)
        self.creases = Creases(head, triangles, self.palette)
        self.rest, self.skin = RunningMean(_MOUTH_SECONDS), RunningMean(_LIGHT_SECONDS)
        self.mouth: Mouth | None = None


@dataclass
class VideoState:
    """What one frame of a source video hands on to the next."""

    reader: SteadyReader
    first_eyes: Floats
    shot: _ShotMemory | None = None


@dataclass
class _Scratch:
    """Copies of the picture to draw on. When they are used again, only `dirty` is restored."""

    eyes: Image
    face: Image
    dirty: Area


class MeshPortrait(Portrait):
    """Draws at the picture's own resolution, on the upright rectangle around the crop.

    A frame of a video has a `video_state`. Its background gives way around the head: filled in
    anew for every frame, it would shimmer.
    """

    area: tuple[slice, slice]

    def __init__(
        self,
        view: View,
        options: Options,
        shapes: Blendshapes,
        finder: FaceFinder,
        video_state: VideoState | None,
    ) -> None:
        assert view.face is not None
        self.video_state = video_state
        self.area = area = _area(view.crop, view.image)
        corner = np.array([area[1].start, area[0].start, 0])
        picture = view.image[area]
        if min(picture.shape[:2]) < 2:
            raise UsageError("the crop lies outside the picture; see --crop-x and --crop-y")
        self._layer = _with_alpha(picture)
        self._behind = None
        alpha = self._layer[..., 3].copy()
        others = view.others or (
            [] if video_state else find_neighbours(view.image, view.face, finder)
        )
        layers = None
        if not video_state and alpha.min() == 255:
            layers = backdrop.split(view.image, view.face, others, area, finder.person)
        if layers:
            foreground, self._behind = layers.foreground, _with_alpha(layers.background)
            self._layer[..., 3] = foreground.opacity
        else:
            theirs = nearer_to_others(view.face, others, area) if others else None
            foreground = Foreground(alpha, alpha > 127, theirs)
        self._pinned = foreground.pinned

        tracked = Head.of(view.face.points - corner)
        self._head = head = tracked.moved_to(snap_lips(self._layer, tracked))
        shot = video_state.shot if video_state and not view.restarted else None
        shot = shot or _ShotMemory(picture, head, finder.triangles)
        palette, self._creases = shot.palette, shot.creases
        if video_state:
            video_state.shot = shot
            palette = palette.relit(shot.skin.add(skin_colour(picture, head), view.time))
        self._rest = rest = RestingMouth(
            head, shapes, shot.rest if video_state else None, view.time
        )
        self._retargeter = Retargeter(
            rest, options, video_state.first_eyes if video_state else None
        )
        self._skin = Skin(head, rest.head, shapes)
        self._eyes = [Eye(self._layer, head.points[:, :2], side, palette) for side in (0, 1)]
        self._mouth = Mouth(self._layer, head, rest.head, palette, not video_state, shot.mouth)
        shot.mouth = shot.mouth or self._mouth
        edges = _crop_edges(view.crop, corner[:2])
        self._relief = Relief(head, finder.triangles, foreground, edges, options.stitching)
        self._outside = _outside_crop(edges, picture, self._skin.border)
        self._spare: list[_Scratch] = []
        if not video_state:
            self._calibrate(view.image, view.face, finder)

    def _calibrate(self, source: Image, face: Face, finder: FaceFinder) -> None:
        """Draw and track some trial turns, and steer pitch and yaw by what the tracker sees.

        How far a relief seems to turn depends on the picture: its light, its hair, a moustache.
        """
        rest, canvas = Head.of(face.points), source.copy()
        drawn, seen = [np.zeros(3)], [np.zeros(3)]
        for turn in np.array(_TRIAL_TURNS, float):
            self.draw(at_rest() | {"turn": turn}, canvas)
            if (turned := finder.settle(canvas, face.window)) is None:
                return
            drawn.append(self._relief.possible_turn(turn))
            seen.append(rest.moved_to(turned.points).angles - rest.angles)
        (pitch, yaw, _), (seen_pitch, seen_yaw, _) = np.transpose(drawn), np.transpose(seen)
        responses = [pitch @ seen_pitch / (pitch @ pitch), yaw @ seen_yaw / (yaw @ yaw)]
        gains = np.clip(_USUAL_RESPONSE / np.maximum(responses, 1e-1), *_GAINS)
        # A relief that turns to either side seems to look down, and seldom equally on both.
        nod = np.polyfit(yaw[pitch == 0], seen_pitch[pitch == 0], 2)[:2]
        self._relief.gains[:2] = gains
        self._relief.pitch_from_yaw = _NOD_CORRECTED * nod * gains[0] / _USUAL_RESPONSE[0]

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        return self._retargeter.aim(motion, reference, origin)

    def edit(self, controls: Controls, driven: Target | None = None) -> Target:
        return apply_controls(controls, self._rest, driven or at_rest())

    def shortfalls(self, controls: Controls) -> list[str]:
        target = self.edit(controls)
        possible = self._relief.possible_turn(target["turn"])
        found = [
            f"the mesh engine gives this face {given:.0f}° of {name}, not {asked:g}°"
            for name, asked, given in zip(_AXES, target["turn"], possible, strict=True)
            if abs(asked - given) > _NOTICED_SHORTFALL
        ]
        if target["lids"].min() > 2 * MOST_WIDENING:
            found.append("the mesh engine can't open eyes much wider than the picture shows them")
        return found

    def draw(self, target: Target, canvas: Image) -> None:
        self._draw(target, canvas[self.area], self._behind)

    def erase(self, canvas: Image) -> None:
        if self._behind is not None:
            window = canvas[self.area]
            np.copyto(
                window, self._behind[..., : window.shape[2]], where=self._layer[..., 3:] == 255
            )

    def draw_over(self, target: Target, canvas: Image) -> None:
        window = canvas[self.area]
        if self._behind is not None:
            self._draw(target, window, _with_alpha(window))
            return
        drawn = np.empty_like(window)
        self._draw(target, drawn, None)
        np.copyto(window, drawn, where=True if self._pinned is None else ~self._pinned[..., None])

    def _draw(self, target: Target, out: Image, behind: Image | None) -> None:
        try:
            scratch = self._spare.pop()
        except IndexError:  # the first call, or other threads are drawing
            scratch = _Scratch(self._layer.copy(), self._layer.copy(), np.s_[:0, :0])
        self._draw_expression(target, scratch)
        if self._outside is not None:
            cv2.copyTo(self._layer, self._outside, scratch.face)
        flow = self._relief.flow(target["turn"], target["shift"])
        warp_image(scratch.face, flow, out, behind)
        if self.video_state is None:
            self._spare.append(scratch)

    def _draw_expression(self, target: Target, scratch: _Scratch) -> None:
        eyes, face, amounts = scratch.eyes, scratch.face, expressions(target["skin"])
        face[scratch.dirty] = self._layer[scratch.dirty]
        for eye in self._eyes:
            eyes[eye.area] = self._layer[eye.area]
        for eye, change, smile in zip(self._eyes, target["lids"], amounts["smile"], strict=True):
            eye.draw(change, target["gaze"], smile, eyes)
            face[eye.area] = eyes[eye.area]
        rest = target["rest"] * self._rest.change
        if not (target["skin"].any() or rest.any()):
            return
        moves = self._skin.move(target["skin"], rest)
        points = self._head.points[: len(moves), :2] + moves
        soft_edges = 4 + int(_SOFT_EDGES * self._head.size)
        scratch.dirty = box_around(np.concatenate([points, self._skin.border]), soft_edges)
        replaced = self._mouth.replaced(moves, target["rest"].item())
        self._mouth.draw_lips(moves, replaced, eyes)
        self._skin.draw(moves, eyes, face)
        self._creases.draw(amounts, points, face)
        self._mouth.draw(moves, replaced, face)


def _with_alpha(picture: Image) -> Image:
    if picture.shape[2] == 4:
        return picture.copy()
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA), np.uint8)


def _area(crop: Matrix, image: Image) -> Area:
    square = np.array([[0, 0, 1], [CROP, 0, 1], [0, CROP, 1], [CROP, CROP, 1]]) - (0.5, 0.5, 0)
    corners = square @ cv2.invertAffineTransform(crop).T
    left, top = np.clip(np.ceil(corners.min(axis=0)), 0, image.shape[1::-1]).astype(int).tolist()
    right, bottom = np.clip(corners.max(axis=0) + 1, 0, image.shape[1::-1]).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def _crop_edges(crop: Matrix, corner: Floats) -> Floats:
    """Return a row (a, b, c) for each edge: a·x + b·y + c is how far inside it a pixel lies."""
    rows = np.column_stack([crop[:, :2], crop[:, :2] @ corner + crop[:, 2]])
    rows = np.concatenate([rows, (0, 0, CROP - 1) - rows])
    return rows / np.hypot(rows[:, :1], rows[:, 1:2])


def _outside_crop(edges: Floats, picture: Image, reach: Floats) -> Image | None:
    """Return a mask of the pixels beyond the crop, if an expression can reach any."""
    if (reach @ edges[:, :2].T + edges[:, 2]).min() > 0:
        return None
    y, x = np.ogrid[: picture.shape[0], : picture.shape[1]]
    return np.any([a * x + c < -b * y for a, b, c in edges], axis=0).astype(np.uint8)
