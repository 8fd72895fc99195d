"""Measures a picture's light, colours, grain and sharpness, for whatever is painted into it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...images import Image
from . import anatomy
from .curves import Floats, ramp, soft_limit
from .head import Head

LUMA = np.array([0.3, 0.59, 0.11], np.float32)
# In grey levels.
BRIGHTEST = 250
_LAMP = 228  # what is brighter is likely to be a lamp or a window, and tells no more of the light
_RELIGHT_FLOOR, _GRAIN_FLOOR = 4, 10
# The brightness of teeth, over that of the whites of the eyes, the highlights and the skin.
_OVER_EYES, _OVER_HIGHLIGHTS, _LEAST_OVER_SKIN = 1.26, 0.87, 1.04
_MOST_OVER_FACE, _LESS_IF_EYES_SHOW = 2.2, 0.6
# Percentiles of brightness.
_LIT_SKIN, _EYE_WHITES, _HIGHLIGHTS, _SHADOWS, _EDGES = (50, 90), (86, 97), (97, 99.7), (0, 2), 99
_LIT_HAIR = 65, 85
# Tints: each channel over the grey, less 1.
_IVORY = np.array([0.028, -0.003, -0.042])
_COLOURFUL_LIPS, _COLOURFUL_SKIN = (0.03, 0.25), (0.02, 0.15)
# Shares in mixtures.
_EYES_WEIGHT, _OWN_CAST, _SHARED_CAST = 0.45, 0.55, 0.3
_TONGUE, _TONGUE_WEIGHT = np.array([0.74, 0.38, 0.39]), 0.6  # its colour, over that of the teeth
_CAVITY_OF_SHADOW, _CAVITY_OF_FLESH, _LIGHTEST_CAVITY = 0.45, 0.1, 0.3
_GRAIN_KEPT = 0.6
_DARK_HAIR = 0.6, 0.38  # a moustache's brightness over that of skin and lip
_RED_WITH_YELLOW = 0.7  # the most of the first in a cast, over the second
# The lids' gap over the eye's width, and the shares of that gap at which whites are sampled.
_WHITES_SHOW, _ACROSS_WHITES = (0.1, 0.18), (0.35, 0.5, 0.65, 0.8)
# In face sizes.
_EYES_PATCH, _TRIAL_BLUR, _CHEEK_PATCH, _GRAIN_SIGMA = (0.6, 0.14), 0.006, 0.13, 0.004
_OVER_MOUTH = 0.005, 0.055
_LEAST_FLATTENING = 0.3  # of edges, by the trial blur


@dataclass(frozen=True)
class Palette:
    """The look of one picture. Colours are RGB from 0 to 255."""

    skin: Floats
    lip: Floats
    white: Floats
    """Front teeth in this light."""
    flesh: Floats
    """Tongue and gums."""
    cavity: Floats
    blur: float
    """How wide the picture's sharpest edges are: a Gaussian's sigma in pixels."""
    moustache: float
    """From 0 to 1: how thickly dark hair hangs over the upper lip."""
    grain: Floats
    """A tile of the cheek's finest texture, as factors around 1."""

    @classmethod
    def of(cls, image: Image, head: Head) -> Palette:
        points = head.points[:, :2]
        skin = skin_colour(image, head)
        lip = np.median(colours_at(image, points[None, anatomy.LOWER_LIP_FLESH])[0], axis=0)
        white = _white(image, head, skin)
        colourful = ramp(np.abs(_tint(lip) - _tint(white)).max(), *_COLOURFUL_LIPS)
        flesh = lip + (white * _TONGUE - lip) * _TONGUE_WEIGHT * colourful
        everywhere = colours_at(image, points[None, : anatomy.SKIN_POINTS])[0]
        darkest = _ranked(everywhere, *_SHADOWS)
        cavity = _CAVITY_OF_SHADOW * darkest + _CAVITY_OF_FLESH * flesh
        cavity = np.minimum(cavity, _LIGHTEST_CAVITY * flesh)
        blur, moustache = _blur(image, head), _moustache(image, head, skin, lip)
        return cls(skin, lip, white, flesh, cavity, blur, moustache, _grain(image, head))

    def relit(self, skin: Floats) -> Palette:
        """Follow the skin's light in a video. Measured anew, teeth would darken with each blink."""
        gain = (skin + _RELIGHT_FLOOR) / (self.skin + _RELIGHT_FLOOR)
        white = np.minimum(self.white * gain, BRIGHTEST)
        return replace(self, skin=skin, lip=self.lip * gain, white=white, flesh=self.flesh * gain)

    def grain_for(self, rows: int, columns: int) -> Floats:
        more = np.maximum(np.subtract((rows, columns), self.grain.shape), 0).tolist()
        tiled = cv2.copyMakeBorder(self.grain, 0, more[0], 0, more[1], cv2.BORDER_REFLECT)
        return tiled[:rows, :columns]


def colours_at(image: Image, places: Floats) -> Floats:
    """Sample the picture's RGB at (rows, columns, 2) places."""
    colours = cv2.remap(
        image, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return colours[..., :3].astype(np.float32)


def skin_colour(image: Image, head: Head) -> Floats:
    around = np.array([(x, y) for x in (-2, 0, 2) for y in (-2, 0, 2)])
    return _ranked(colours_at(image, head.points[anatomy.BARE_SKIN, None, :2] + around), *_LIT_SKIN)


def _white(image: Image, head: Head, skin: Floats) -> Floats:
    """Guess the colour of teeth from the eyes and the highlights. Skin tells little of it."""
    points = head.points[:, :2]
    upper, lower = (points[np.array(lids)] for lids in (anatomy.UPPER_LIDS, anatomy.LOWER_LIDS))
    inside = np.concatenate([upper + share * (lower - upper) for share in _ACROSS_WHITES])
    places = cv2.resize(inside[:, 1:-1], (32, len(inside)))
    eyes = _ranked(colours_at(image, places), *_EYE_WHITES)
    step = max(max(image.shape) // 96, 1)
    scene = _ranked(image[::step, ::step, :3].astype(np.float32), *_HIGHLIGHTS)

    seen = ramp(head.eyes.max(), *_WHITES_SHOW)
    of_eyes, of_scene, of_skin = (float(colour @ LUMA) for colour in (eyes, scene, skin))
    by_eyes, by_scene = _OVER_EYES * of_eyes, _OVER_HIGHLIGHTS * min(of_scene, _LAMP)
    level = by_scene + _EYES_WEIGHT * seen * (by_eyes - by_scene)
    # A face in shadow before a bright window must not get glowing teeth.
    level = min(level, (_MOST_OVER_FACE - _LESS_IF_EYES_SHOW * seen) * max(of_eyes, of_skin))
    level = min(max(level, _LEAST_OVER_SKIN * of_skin), _LAMP)

    # A cast that the highlights share is the light's, or the varnish's.
    cast = _tint(eyes)
    shared = np.clip(_tint(scene) @ cast / max(cast @ cast, 1e-6), 0, 1)
    tint = cast * (_OWN_CAST + _SHARED_CAST * shared)
    # Bloodshot eyes and ruddy highlights must not make teeth pink.
    tint[0] = min(tint[0], tint[1] + _RED_WITH_YELLOW * max(tint[1] - tint[2], 0))
    tint = tint + _IVORY * ramp(np.abs(_tint(skin)).max(), *_COLOURFUL_SKIN)
    white = level * (1 + tint) / (1 + tint @ LUMA)
    return white * min(BRIGHTEST / max(white.max(), 1), 1)


def _moustache(image: Image, head: Head, skin: Floats, lip: Floats) -> float:
    """Look for a band above the mouth that is far darker than both the skin and the lower lip."""
    steps = np.linspace(*_OVER_MOUTH, 8)[:, None] * head.size * head.rotation[:2, 1]
    band = colours_at(image, head.points[anatomy.UPPER_LIP[2:-2], None, :2] - steps)
    light = _ranked(band, *_LIT_HAIR) @ LUMA
    return float(ramp(light / (np.sqrt((skin @ LUMA) * (lip @ LUMA)) + 1), *_DARK_HAIR))


def _ranked(colours: Floats, low: float, high: float) -> Floats:
    """Average the colours that lie between two percentiles of brightness."""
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
    """Estimate the picture's blur by how much a known one flattens the edges around the eyes."""
    centre = head.points[[iris[0] for iris in anatomy.IRISES], :2].mean(axis=0)
    grey = _grey_patch(image, centre, *np.multiply(_EYES_PATCH, head.size))
    known = max(_TRIAL_BLUR * head.size, 1.0)
    fine, coarse = (
        np.percentile(np.hypot(*np.gradient(picture)), _EDGES)
        for picture in (grey, cv2.GaussianBlur(grey, (0, 0), known))
    )
    return float(known / np.sqrt(max((fine / max(coarse, 1e-3)) ** 2 - 1, _LEAST_FLATTENING)))


def _grain(image: Image, head: Head) -> Floats:
    cheeks = head.points[anatomy.CHEEK_MIDDLES]
    nearer = cheeks[cheeks[:, 2].argmin(), :2]
    grey = _grey_patch(image, nearer, *[_CHEEK_PATCH * head.size] * 2) + _GRAIN_FLOOR
    detail = grey / cv2.GaussianBlur(grey, (0, 0), max(_GRAIN_SIGMA * head.size, 1)) - 1
    # Freckles and the rims of glasses are no grain.
    detail = soft_limit(detail, 3 * np.median(np.abs(detail)) + 1e-4)
    return (1 + _GRAIN_KEPT * detail).astype(np.float32)
