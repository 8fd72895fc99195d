"""The inside of the mouth, painted in the portrait's own colours."""

from __future__ import annotations

import cv2
import numpy as np

from ...images import Image
from . import anatomy
from .curves import Floats, mix, ramp
from .head import Head

# Lengths are in face sizes, along the head's own axes.
_TOOTH_BORDERS = np.array([0, 0.036, 0.064, 0.087, 0.105, 0.12, 0.133, 0.2])
_UPPER_TEETH = 0.052
_LUMA = np.array([0.3, 0.59, 0.11], np.float32)


def snap_lips(image: Image, head: Head) -> Floats:
    """The head's points, with shut lips moved onto the dark line that the picture shows."""
    points = head.points
    if head.lip_gap > 0.012:
        return points
    upper, lower = anatomy.UPPER_LIP, anatomy.LOWER_LIP
    seam = (points[upper] + points[lower]) / 2
    offsets = np.linspace(-1, 1, 17)
    down = 0.011 * head.size * head.rotation[:, 1]
    light: Floats = _colours(image, seam[:, None, :2] + offsets[:, None] * down[:2]) @ _LUMA
    light = cv2.GaussianBlur(light, (3, 3), 0)
    cost = light + 0.5 * np.ptp(light, axis=1, keepdims=True) * offsets**2
    best = np.convolve(np.pad(offsets[cost.argmin(axis=1)], 1, "edge"), [0.25, 0.5, 0.25], "valid")
    seam += best[:, None] * down
    points[upper], points[lower] = seam - 0.02 * down, seam + 0.02 * down
    return points


class Mouth:
    def __init__(self, image: Image, head: Head) -> None:
        self._image, self._size = image, head.size
        self._points = head.points[: anatomy.SKIN_POINTS, :2]
        self._origin = self._points[anatomy.UPPER_LIP[5]]
        self._axes = head.size * head.rotation[:2, :2].T
        self._inverse = np.linalg.pinv(self._axes)
        self._lips = self._outline(self._points)
        self._gap = max(head.lip_gap, 0)
        self._scale = float(np.clip(head.mouth_width / 0.3, 0.8, 1.1))
        # Teeth lie behind the lips, so on a turned head they show off centre.
        self._middle = float((0.03 * head.size * head.rotation[:2, 2] @ self._inverse)[0])
        self._soft = max(0.9 / head.size, 0.003)

        skin = _colours(image, self._points[None, anatomy.CHEEKS])[0]
        skin = skin[np.argsort(skin @ _LUMA)[len(skin) // 2 :]].mean(axis=0)
        lip = np.median(_colours(image, self._points[None, anatomy.LOWER_LIP_FLESH])[0], axis=0)
        everywhere = _colours(image, self._points[None])[0]
        darkest = everywhere[np.argsort(everywhere @ _LUMA)[:10]].mean(axis=0)
        self._cavity = np.minimum(0.45 * darkest + 0.1 * lip, 0.3 * lip)
        self._tongue = 0.56 * (lip + 0.5 * (lip - lip @ _LUMA))
        self._gums = 0.7 * lip
        light = float(skin @ _LUMA)
        self._teeth = (0.6 * skin + 0.4 * light) * min((light + 30) / max(light, 1), 1.5) * 0.92
        self._shadow = 0.7 * self._cavity + 0.12 * lip

    def _outline(self, points: Floats) -> list[Floats]:
        """The two inner lips as smooth (2, n) curves that run from left to right."""
        curves = []
        for lip in (anatomy.UPPER_LIP, anatomy.LOWER_LIP):
            curve = (points[lip] - self._origin) @ self._inverse
            for _ in range(2):
                ends = np.concatenate(
                    [2 * curve[:1] - curve[1:2], curve, 2 * curve[-1:] - curve[-2:-1]]
                )
                between = (9 * (ends[1:-2] + ends[2:-1]) - ends[:-3] - ends[3:]) / 16
                curve = np.insert(curve, np.arange(1, len(curve)), between, axis=0)
            curves.append(np.stack([np.maximum.accumulate(curve[:, 0]), curve[:, 1]]))
        return curves

    def draw(self, ways: Floats, out: Image) -> None:
        """Fills the opening between the lips, whose points have gone `ways` pixels."""
        points = self._points + ways
        lips = points[anatomy.UPPER_LIP + anatomy.LOWER_LIP]
        margin = 2 + 0.02 * self._size
        low = np.clip(lips.min(axis=0) - margin, 0, out.shape[1::-1]).astype(int)
        high = np.clip(lips.max(axis=0) + margin, 0, out.shape[1::-1]).astype(int)
        parting = np.abs(ways[anatomy.LOWER_LIP] - ways[anatomy.UPPER_LIP]).max() / self._size
        if (high - low).min() < 2 or parting < 1e-4:
            return
        pixels = np.indices((high - low)[::-1], np.float32)[::-1].transpose(1, 2, 0) + low
        x, y = cv2.split(cv2.transform((pixels - self._origin).astype(np.float32), self._inverse.T))
        outline = self._outline(points)
        upper, lower = (np.interp(x, *curve).astype(np.float32) for curve in outline)
        left, right = outline[0][0, [0, -1]].tolist()
        soft = self._soft
        opening = np.maximum(ramp(y - upper, -soft, soft) - ramp(y - lower, -soft, soft), 0)
        opening = cv2.GaussianBlur(opening, (0, 0), 0.55 * soft * self._size)

        stretch = (right - left) / max(float(np.ptp(self._lips[0][0])), 1e-3)
        corners = ramp(np.minimum(x - left, right - x), 0, 0.3 * max(right - left, 1e-3))
        inside = self._paint(x, y, upper, lower, stretch, corners)
        if self._gap > 0.012:
            inside = self._keep_own(
                inside, x, y - upper, (x - left) / max(right - left, 1e-3), lower - upper
            )
        area = out[low[1] : high[1], low[0] : high[0], :3]
        picture = mix(area.astype(np.float32), inside, opening * float(ramp(parting, 0, 0.006)))
        area[:] = np.clip(picture + 0.5, 0, 255)

    def _paint(
        self, x: Floats, y: Floats, upper: Floats, lower: Floats, stretch: float, corners: Floats
    ) -> Floats:
        """The upper teeth are fixed to the skull. Lips that `stretch` wide bare the lower ones."""
        soft, side = self._soft, np.abs(x - self._middle) / self._scale
        gap = float((lower - upper).max())
        lit = corners * (0.1 + 0.9 * float(ramp(gap, 0, 0.055)))
        top, bottom = float(np.median(upper[corners > 0.5 * corners.max() - 1e-6])), lower.max()
        bite = np.clip(0.014 + 0.5 * self._gap, top + 0.008, top + 0.045) - 0.9 * side**2
        bared = 0.006 + 0.02 * float(ramp(stretch, 0.9, 1.25))
        lower_bite = np.maximum(bite + 0.005, bottom - bared - (0.8 + 6 * gap) * side**2)

        tongue = ramp(y - bottom + 0.45 * gap - 4 * side**2, -0.02, 0.06) * ramp(gap, 0.04, 0.12)
        picture = mix(self._cavity, self._tongue, tongue * corners)
        rows = [(lower_bite, 1, 0.72, 0.75), (bite, -1, 1.0, 1.0)]
        for edge, sign, width, light in rows[: 1 if self._gap > 0.04 else 2]:
            tooth = np.interp(side / width, _TOOTH_BORDERS, np.arange(len(_TOOTH_BORDERS)))
            crack = np.abs(2 * (tooth.astype(np.float32) % 1) - 1) ** 6
            depth = sign * (y - edge) - 0.003 * crack
            shade = light * (1 - 0.15 * crack) * ramp(side, 0.17, 0.02) * lit
            shade *= (0.55 + 0.45 * ramp(y - upper, 0, 0.015)) * (
                0.6 + 0.4 * ramp(lower - y, 0, 0.008)
            )
            gums = ramp(depth + 0.012 * crack, _UPPER_TEETH - 0.004, _UPPER_TEETH + 0.004)
            colour = mix(self._shadow, mix(self._teeth, self._gums, gums), shade)
            picture = mix(picture, colour, ramp(depth, -soft, soft))
        return cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.5 * soft * self._size)

    def _keep_own(
        self, inside: Floats, x: Floats, under: Floats, along: Floats, gap: Floats
    ) -> Floats:
        """What the source shows between parted lips hangs from the upper lip, unstretched."""
        left, right = self._lips[0][0, [0, -1]]
        x = left + along * (right - left)
        top, bottom = (np.interp(x, *curve) for curve in self._lips)
        places = np.dstack([x, top + under]) @ self._axes + self._origin
        grown = ramp(gap - (bottom - top), 0, 0.02)
        own = 1 - grown * ramp(under - (bottom - top), -0.012, 0)
        # A mere slit is shadow and lip, not teeth, and gives way altogether.
        own *= 1 - grown * ramp(self._gap, 0.04, 0.03)
        return mix(inside, _colours(self._image, places), own)


def _colours(image: Image, places: Floats) -> Floats:
    """The picture's RGB at (rows, columns, 2) places."""
    colours = cv2.remap(
        image, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return colours[..., :3].astype(np.float32)
