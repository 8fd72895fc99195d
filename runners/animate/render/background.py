"""Parts the people in a still from its background, and puts another behind them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageOps

from ...._common.errors import InputError
from ....ops.arrays.raster import diffuse
from ..geometry import limited_size
from ..images import Image
from ..media.frame import Still
from ..tracking import Face, FaceFinder

_LARGEST_SIDE = 1280
"""The outline of a larger picture is found on a smaller copy."""
_SURROUNDINGS, _DOUBT = 1.8, 0.05
"""In face sizes: how far around a face the network looks again, and how far off it may be."""
_CONTRASTS = 15, 45
"""Between these distances of person and background, in levels, colour comes to decide an edge."""
_PLAIN = 2.5, 5
"""A background goes from plain to busy between these amounts of detail, in levels."""


def replaced(still: Still, background: Image | None, finder: FaceFinder) -> Still:
    """Return the picture before a background that fills it, or as RGBA if there is none."""
    image = _cut_out(still.image, finder, still.name) if still.image.shape[2] == 3 else still.image
    if background is not None:
        behind = ImageOps.fit(Pillow.fromarray(background), image.shape[1::-1]).convert("RGBA")
        image = np.array(Pillow.alpha_composite(behind, Pillow.fromarray(image)).convert("RGB"))
    return Still(image, still.name)


def _cut_out(image: Image, finder: FaceFinder, name: str) -> Image:
    height, width = limited_size(image.shape[0], image.shape[1], _LARGEST_SIDE)
    small: Any = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    scale, faces = width / image.shape[1], finder.find(image)
    chance = _person(small, [Face(face.points * np.float32(scale)) for face in faces], finder)
    reach = _DOUBT * scale * max((face.size for face in faces), default=image.shape[1] / 3)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(reach) + 3,) * 2)
    inside = cv2.erode((chance > 0.7).astype(np.uint8), disc)
    outside = cv2.erode((chance < 0.2).astype(np.uint8), disc, iterations=2)
    if not inside.any():
        raise InputError(f"{name}: no person can be told from the background")
    if not outside.any():
        return np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])

    # The network's outline is coarse. Near it, a pixel's colour says how much of it is the person.
    person, behind = diffuse(small, inside), diffuse(small, outside)
    contrast = np.linalg.norm(person - behind, axis=2)
    by_colour = np.linalg.norm(small - behind, axis=2) / np.maximum(contrast, 1)
    detail = np.linalg.norm(small - cv2.blur(small, disc.shape).astype(np.float32), axis=2)
    busy = diffuse(detail, cv2.erode(outside, disc) if cv2.erode(outside, disc).any() else outside)
    trust = np.interp(contrast - 3 * busy, _CONTRASTS, (0, 1))
    by_network = np.interp(chance, (0.4, 0.7), (0, 1))
    alpha = trust * np.interp(by_colour, (0.12, 0.7), (0, 1)) + (1 - trust) * by_network
    # Only before a plain background is what lies beyond that outline sure to be hair.
    alpha = np.minimum(
        alpha, np.interp(chance, (0.2, 0.5), (0, 1)) + np.interp(busy, _PLAIN, (1, 0))
    )
    alpha = cv2.GaussianBlur(np.where(inside, 1, np.where(outside, 0, alpha)), (0, 0), 0.7)

    # What is left of the old background in a soft edge would show as a halo.
    spill = (1 - alpha)[..., None] * (person - small)
    alpha, spill = (
        cv2.resize(part.astype(np.float32), image.shape[1::-1]) for part in (alpha, spill)
    )
    return np.rint(np.dstack([image + spill, 255 * alpha])).clip(0, 255).astype(np.uint8)


def _person(image: Image, faces: Sequence[Face], finder: FaceFinder) -> NDArray[np.float32]:
    """Return each pixel's chance to be a person's. Around a face it is judged again, closer up."""
    chance = finder.person(image)
    for face in faces:
        (x, y), half = face.center, _SURROUNDINGS * face.size
        area = np.s_[max(int(y - half), 0) : int(y + half), max(int(x - half), 0) : int(x + half)]
        rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
        away = np.maximum(np.abs(rows - y), np.abs(columns - x))[area] / half
        chance[area] += np.interp(away, (0.7, 1), (1, 0)) * (
            finder.person(image[area]) - chance[area]
        )
        cv2.fillConvexPoly(chance, cv2.convexHull(face.points[:, :2].astype(np.int32)), 1)
    return chance
