"""The light, colours, grain and sharpness of a picture, for whatever is painted into it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...images import Image
from . import anatomy
from .curves import Floats, ramp, soft_limit
from .head import Head

LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_IVORY = np.array([0.028, 0, -0.065])
_PINK = np.array([0.74, 0.38, 0.39])
"""A tongue's colour as a share of the teeth's."""
_OVER_EYES, _UNDER_SCENE = 1.27, 0.9
"""Teeth are this bright against the whites of the eyes, and against the picture's highlights."""
_LAMP = 228
"""What is brighter is likely to be a lamp or a window, and says no more of the light on a face."""


@dataclass(frozen=True)
class Palette:
    """Colours are RGB from 0 to 255."""

    skin: Floats
    lip: Floats
    white: Floats
    """Front teeth in this light."""
    flesh: Floats
    """Tongue and gums."""
    cavity: Floats
    blur: float
    """How wide the picture's sharpest edges are: a Gaussian's sigma in pixels."""
    grain: Floats
    """A tile of the cheek's finest texture, as factors around 1."""

    @classmethod
    def of(cls, image: Image, head: Head) -> Palette:
        points = head.points[:, :2]
        skin = _skin(image, points)
        lip = np.median(colours_at(image, points[None, anatomy.LOWER_LIP_FLESH])[0], axis=0)
        white = _white(image, head, skin)
        colourful = ramp(np.abs(_tint(lip) - _tint(white)).max(), 0.03, 0.25)
        flesh = lip + (white * _PINK - lip) * 0.6 * colourful
        everywhere = colours_at(image, points[None, : anatomy.SKIN_POINTS])[0]
        darkest = _ranked(everywhere, 0, 2)
        cavity = np.minimum(0.45 * darkest + 0.1 * flesh, 0.3 * flesh)
        return cls(skin, lip, white, flesh, cavity, _blur(image, head), _grain(image, head))

    def relit(self, image: Image, head: Head) -> Palette:
        """For a later frame of a video. Measured anew, the teeth would darken with each blink."""
        skin = _skin(image, head.points[:, :2])
        gain = (skin + 4) / (self.skin + 4)
        white = np.minimum(self.white * gain, 250)
        return replace(self, skin=skin, lip=self.lip * gain, white=white, flesh=self.flesh * gain)

    def grain_for(self, rows: int, columns: int) -> Floats:
        more = np.maximum(np.subtract((rows, columns), self.grain.shape), 0).tolist()
        tiled = cv2.copyMakeBorder(self.grain, 0, more[0], 0, more[1], cv2.BORDER_REFLECT)
        return tiled[:rows, :columns]


def colours_at(image: Image, places: Floats) -> Floats:
    """The picture's RGB at (rows, columns, 2) places."""
    colours = cv2.remap(
        image, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return colours[..., :3].astype(np.float32)


def _skin(image: Image, points: Floats) -> Floats:
    around = np.array([(x, y) for x in (-2, 0, 2) for y in (-2, 0, 2)])
    return _ranked(colours_at(image, points[anatomy.CHEEKS, None] + around), 50, 90)


def _white(image: Image, head: Head, skin: Floats) -> Floats:
    """Skin says little of the light, so this goes by the eyes and the picture's highlights."""
    points = head.points[:, :2]
    upper, lower = (points[np.array(lids)] for lids in (anatomy.UPPER_LIDS, anatomy.LOWER_LIDS))
    inside = np.concatenate([upper + share * (lower - upper) for share in (0.35, 0.5, 0.65, 0.8)])
    places = cv2.resize(inside[:, 1:-1], (32, len(inside)))
    eyes = _ranked(colours_at(image, places), 86, 97)
    step = max(max(image.shape) // 96, 1)
    scene = _ranked(image[::step, ::step, :3].astype(np.float32), 97, 99.7)

    seen = float(ramp(head.eyes.max(), 0.1, 0.18))
    of_eyes, of_scene, of_skin = (float(colour @ LUMA) for colour in (eyes, scene, skin))
    by_eyes, by_scene = _OVER_EYES * of_eyes, _UNDER_SCENE * min(of_scene, _LAMP)
    level = by_scene + 0.45 * seen * (by_eyes - by_scene)
    # A face in shadow before a bright window must not get glowing teeth.
    level = min(level, (2.2 - 0.6 * seen) * max(of_eyes, of_skin))
    level = min(max(level, 1.06 * of_skin), 228)

    # A cast that the highlights share is the light's, or the varnish's.
    cast = _tint(eyes)
    shared = np.clip(_tint(scene) @ cast / max(cast @ cast, 1e-6), 0, 1)
    tint = cast * (0.35 + 0.45 * shared) + _IVORY * ramp(np.abs(_tint(skin)).max(), 0.02, 0.15)
    white = level * (1 + tint)
    return white * min(250 / max(white.max(), 1), 1)


def _ranked(colours: Floats, low: float, high: float) -> Floats:
    """The mean of the colours between two percentiles of brightness."""
    colours = colours.reshape(-1, 3)
    order = np.argsort(np.einsum("ij,j->i", colours, LUMA))
    first = int(low / 100 * len(order))
    return colours[order[first : max(int(high / 100 * len(order)), first + 1)]].mean(axis=0)


def _tint(colour: Floats) -> Floats:
    return (colour + 1) / (colour @ LUMA + 1) - 1


def _grey_patch(image: Image, centre: Floats, width: float, height: float) -> Floats:
    x, y = np.meshgrid(
        *(np.arange(n := int(min(max(s, 4), 600))) - n // 2 for s in (width, height))
    )
    return cv2.transform(colours_at(image, np.dstack([x, y]) + np.rint(centre)), LUMA[None])


def _blur(image: Image, head: Head) -> float:
    """The sharper the edges around the eyes, the more a known blur flattens them."""
    centre = head.points[[iris[0] for iris in anatomy.IRISES], :2].mean(axis=0)
    grey = _grey_patch(image, centre, 0.6 * head.size, 0.14 * head.size)
    known = max(0.006 * head.size, 1.0)
    fine, coarse = (
        np.percentile(np.hypot(*np.gradient(picture)), 99)
        for picture in (grey, cv2.GaussianBlur(grey, (0, 0), known))
    )
    return float(known / np.sqrt(max((fine / max(coarse, 1e-3)) ** 2 - 1, 0.3)))


def _grain(image: Image, head: Head) -> Floats:
    cheeks = head.points[anatomy.APPLES]
    nearer = cheeks[cheeks[:, 2].argmin(), :2]
    grey = _grey_patch(image, nearer, 0.13 * head.size, 0.13 * head.size) + 10
    detail = grey / cv2.GaussianBlur(grey, (0, 0), max(0.004 * head.size, 1)) - 1
    # Freckles and the rims of glasses are no grain.
    return (1 + 0.6 * soft_limit(detail, 3 * np.median(np.abs(detail)) + 1e-4)).astype(np.float32)
