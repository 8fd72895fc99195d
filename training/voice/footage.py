"""Tracks the lips in clips of the GRID corpus (Cooke, Barker, Cunningham and Shao 2006)."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from voxwarp.runners.animate.media.file import InputFile
from voxwarp.runners.animate.media.sound import SoundFile
from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker

from .examples import LABEL_RATE, Utterance, speech_track

_FPS, _ALIGNMENT_RATE = 25, 25_000
_USUAL_WIDTH, _ROUNDED_BY = 0.595, 0.07
"""Of the first speaker's mouth, in spans of his eyes."""


def landmarks(clip: Path, finder: FaceFinder) -> np.ndarray | None:
    """Return (frames, 478, 3) points, or None if the face is ever lost."""
    tracker = FaceTracker(finder)
    with av.open(clip) as container:
        faces = [tracker.track(f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
    return np.array([face.points for face in faces]) if all(faces) else None


def labelled(clip: Path, points: np.ndarray) -> Utterance:
    """The words' times are read from the `.align` file beside the clip."""
    runs = SoundFile(InputFile(clip.name, clip)).samples(Fraction(0), 16_000)
    samples = np.concatenate(list(runs))
    times = np.arange(len(samples) * LABEL_RATE // 16_000) / LABEL_RATE

    def distance(first: int, second: int) -> np.ndarray:
        lengths = np.linalg.norm(points[:, first, :2] - points[:, second, :2], axis=1)
        return np.interp(times * _FPS, np.arange(len(points)), lengths)

    words = np.zeros(len(times), bool)
    for start, end, word in map(str.split, clip.with_suffix(".align").read_text().splitlines()):
        if word not in ("sil", "sp"):
            words |= (int(start) <= times * _ALIGNMENT_RATE) & (times * _ALIGNMENT_RATE < int(end))
    width, speech = distance(61, 291), speech_track(words)
    opening = distance(13, 14) / np.median(width)
    rounding = (_USUAL_WIDTH - width / distance(33, 263)) / _ROUNDED_BY
    tracks = {"filmed_opening": opening * speech, "filmed_rounding": rounding * speech}
    return Utterance(samples, tracks | {"speech": speech})
