"""Guesses how the filmed speaker's lips would move for anybody's speech.

It is a linear map from the fifth layer of Whisper small's encoder. That layer tells sounds apart
whoever says them, so the map carries over to other voices and words better than a head that learns
from the film itself. It would be too slow for a live stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from voxwarp.models.voice import ENCODER, builder
from voxwarp.models.voice.timing import STEP
from voxwarp.ops import Session

from .examples import LABEL_STEP, Utterance

_SMALL = builder.EncoderSize(width=768, heads=12, layers=5)
_LABELS_PER_STEP = STEP // LABEL_STEP
_JOINED, _MARGINS = 5, (15, 10)
"""So many sentences are heard in a row, each with so many steps before and after its words."""


class Teacher:
    """First maps each step to the lips at five times around it, and then joins those guesses."""

    def __init__(self, filmed: Sequence[Utterance]) -> None:
        encoder = Path(hf_hub_download("openai/whisper-small", ENCODER))
        self._session = Session(builder.build(encoder, None, _SMALL), threads=1, optimize=False)
        sounds, tracks = zip(*map(_cropped, filmed), strict=True)
        rows = (np.hstack(sounds[n : n + _JOINED]) for n in range(0, len(sounds), _JOINED))
        features, lips = np.hstack([self._features(row) for row in rows]), np.hstack(tracks)
        self._mean, self._spread = features.mean(1, keepdims=True), features.std(1, keepdims=True)
        self._usual = lips.mean(1, keepdims=True)
        features, lips = (features - self._mean) / self._spread, lips - self._usual
        self._first = _ridge(features, _shifted(lips, range(-4, 5, 2)), 0.15)
        self._second = _ridge(self._guesses(features), lips, 0.01)

    def shapes(self, samples: np.ndarray) -> np.ndarray:
        """Return the opening and the rounding, at `LABEL_RATE`."""
        features = (self._features(samples) - self._mean) / self._spread
        lips = self._second @ self._guesses(features) + self._usual
        steps = np.arange(len(samples) // LABEL_STEP) / _LABELS_PER_STEP
        return np.array([np.interp(steps, np.arange(len(track)), track) for track in lips])

    def _features(self, samples: np.ndarray) -> np.ndarray:
        return self._session.run({"samples": samples[None, None]})["features"][0, -_SMALL.width :]

    def _guesses(self, features: np.ndarray) -> np.ndarray:
        return _shifted(self._first @ features, range(-5, 6))


def _cropped(utterance: Utterance) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples around the words, and their labels at each step."""
    samples, tracks, (first, last) = utterance
    start = max(first // _LABELS_PER_STEP - _MARGINS[0], 0)
    end = min(last // _LABELS_PER_STEP + _MARGINS[1], len(samples) // STEP)
    return samples[start * STEP : end * STEP], np.float32(
        tracks[:, ::_LABELS_PER_STEP][:, start:end]
    )


def _shifted(tracks: np.ndarray, shifts: range) -> np.ndarray:
    return np.vstack([np.roll(tracks, shift, axis=1) for shift in shifts])


def _ridge(inputs: np.ndarray, goals: np.ndarray, damping: float) -> np.ndarray:
    """Return the matrix that turns the columns of `inputs` into those of `goals`."""
    products = inputs @ inputs.T
    products[np.diag_indices_from(products)] *= 1 + damping
    return np.linalg.solve(products, inputs @ goals.T).T
