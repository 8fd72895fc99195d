"""One source face, as LivePortrait moves it and lays it back into its picture."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ....._common.errors import InputError
from ...geometry import CROP, Matrix, bounds, rotation_angles, uncut
from ...images import Image
from ...options import Controls, Options
from ..protocol import UNSMOOTHED, Motion, Portrait, Target, View
from . import keypoints
from .controls import expression
from .keypoints import Floats
from .networks import Networks

log = logging.getLogger("voxwarp")

# Gaps over widths.
_LIPS_APART = 0.03
_EYES_NEARLY_SHUT, _EYES_OPEN = 0.18, 0.39
_FEATHER = 16


class NeuralPortrait(Portrait):
    """A source face. Whatever is constant for it is computed once, when it is first needed.

    `first` is the same face in a source video's first frame.
    """

    def __init__(
        self,
        networks: Networks,
        view: View,
        options: Options,
        *,
        video: bool = False,
        first: NeuralPortrait | None = None,
    ) -> None:
        self._networks, self._view, self._options, self._video = networks, view, options, video
        self.first = first
        self._begun: list[tuple[Target, Callable[[], Image]]] = []

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        options = self._options
        if origin and reference:
            reference = origin | {"exp": reference["exp"]}
        if options.relative:
            parts = self._own, motion, reference, options.region
            pose = keypoints.relative_pose(*parts, video=self._video)
        else:
            pose = keypoints.absolute_pose(self._own, motion)
        pose |= {name: motion[name] for name in ("eyes", "lips") if name in motion}
        # Between two videos, LivePortrait smooths only these.
        smoothed = ("R", "exp") if self._video else pose
        return {name if name in smoothed else UNSMOOTHED + name: v for name, v in pose.items()}

    def edit(self, controls: Controls, driven: Target | None = None) -> Target:
        if controls.sets_openness and self._view.face is None:
            raise InputError("no face found in the source, so its eyes and lips can't be set")
        own = self._own
        pose = own if driven is None or "keypoints" in driven else self._pose(driven)
        angles = own["angles"] if pose is own else rotation_angles(pose["R"].T)
        turned = keypoints.rotation(
            angles + np.array([controls.pitch, controls.yaw, controls.roll])
        )
        change = pose["scale"] * (own["kp"] @ (turned - pose["R"]) + expression(controls))
        x = self._stitched(self.rest + change + self._opened(controls.eyes, controls.lips))
        if driven is not None:
            x = x + self.keypoints(driven) - self._stitched(self.rest)
        return {"keypoints": x}

    def begin(self, target: Target) -> bool:
        if self._networks.on_gpu:
            finish = self._networks.start_frame(self._source, self.keypoints(target))
            self._begun.append((target, finish))
        return self._networks.on_gpu

    def draw(self, target: Target, canvas: Image) -> Image:
        if self._begun and self._begun[0][0] is target:
            crop = self._begun.pop(0)[1]()
        else:
            crop = self._networks.frame(self._source, self.keypoints(target))
        self._paster.paste(crop, canvas)
        return crop

    def keypoints(self, target: Target) -> Floats:
        """Return where the warping network is to put the source's keypoints."""
        if "keypoints" in target:
            return target["keypoints"]
        options, rest = self._options, self.rest
        pose = self._pose(target)
        x = keypoints.place(self._own["kp"], pose)
        if options.retargets:
            eyes = float(pose["eyes"][0]) if options.retarget_eyes else None
            lips = float(pose["lips"][0]) if options.retarget_lips else None
            x = self._stitched((rest if options.relative else x) + self._opened(eyes, lips))
        else:
            x = self._stitched(x) + self._correction
        return rest + options.multiplier * (x - rest)

    def _pose(self, target: Target) -> Motion:
        """Return the pose of a target from `aim`, limited to the chosen region."""
        pose = {name.removeprefix(UNSMOOTHED): value for name, value in target.items()}
        region, whole_face = self._options.region, self._options.relative and not self._video
        return pose | keypoints.within_region(self._own, pose, region, whole_face=whole_face)

    @cached_property
    def rest(self) -> Floats:
        return keypoints.place(self._own["kp"], self._own)

    @cached_property
    def openness(self) -> Motion | None:
        if self._view.face is not None:
            return self._networks.openness(self._view)
        if self.first is None:
            log.warning("no face found in the source, so its eyes and lips are not adjusted")
        return None

    @cached_property
    def _own(self) -> Motion:
        return self._networks.motion(self._view)

    @cached_property
    def _source(self) -> dict[str, Any]:
        return self._networks.source(self._view, self.rest)

    @cached_property
    def _paster(self) -> Paster:
        return Paster(self._view.crop, self._view.image.shape)

    @cached_property
    def _correction(self) -> Floats:
        """The change of keypoints that closes the source's lips and steadies a video's eyes."""
        options, eyes, lips = self._options, None, None
        if options.normalize_lips and options.relative and self.openness:
            lips = 0.0 if self.openness["lips"][0] >= _LIPS_APART else None
        if options.steady_eyes and (first := (self.first or self).openness):
            eyes = float(first["eyes"].mean())
            eyes = _EYES_OPEN if eyes < _EYES_NEARLY_SHUT else eyes
        return self._opened(eyes, lips)

    def _opened(self, eyes: float | None, lips: float | None) -> Floats:
        change: Floats = np.zeros((21, 3))
        if eyes is not None and self.openness:
            change = change + self._networks.eye_change(self.rest, self.openness["eyes"], eyes)
        if lips is not None and self.openness:
            change = change + self._networks.lip_change(self.rest, self.openness["lips"], lips)
        return change

    def _stitched(self, x: Floats) -> Floats:
        return self._networks.stitched(self.rest, x) if self._options.stitching else x


class AnimalPortrait(NeuralPortrait):
    """An animal's face, which takes the change of its keypoints under the driver's whole pose."""

    _start: tuple[Motion, Floats, float] | None = None

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        reference = origin or reference  # its pose and expression are not kept apart
        assert reference is not None
        if self._start is None or self._start[0] is not reference:
            first = self._posed(reference)
            self._start = reference, first, keypoints.hull_gain(self.rest, first)
        _, first, gain = self._start
        x = self._stitched(self.rest + gain * (self._posed(motion) - first))
        return {"keypoints": self.rest + self._options.multiplier * (x - self.rest)}

    def _posed(self, motion: Motion) -> Floats:
        return keypoints.place(self._own["kp"], keypoints.absolute_pose(self._own, motion))


@functools.cache
def feather() -> Image:
    """Return the crop's opacity, which falls to zero over its outermost pixels."""
    places = np.arange(CROP)
    outside = np.maximum(0, np.maximum(_FEATHER - places, places - (CROP - _FEATHER)))
    opacity = 1 - np.hypot(outside, outside[:, None]) / _FEATHER
    return (255 * np.maximum(opacity, 0)).astype(np.uint8)


class Paster:
    """Pastes crops at one place of a picture, and changes no pixel where they are transparent."""

    def __init__(self, matrix: Matrix, shape: tuple[int, ...]) -> None:
        self._matrix, self.area = matrix, bounds(matrix, shape)
        self.alpha = uncut(feather(), matrix, self.area) / np.float32(255)
        self._rest = 1 - self.alpha

    def paste(self, crop: Image, canvas: Image) -> None:
        behind = canvas[self.area][..., :3]
        # A black border would show as a faint dark box.
        face = uncut(crop, self._matrix, self.area, cv2.BORDER_REPLICATE)
        behind[:] = cv2.blendLinear(face, np.ascontiguousarray(behind), self.alpha, self._rest)
