"""Reads the shape of the lips from speech."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ....._common.errors import ModelError
from ....._common.progress import Monitor
from .....configs import load_config
from .....models import voice
from .....models.store import fetch
from .....models.voice.timing import STEP
from .....ops import Session

_FILE_WINDOW, _LIVE_WINDOW = (400, 50), (100, 8)
"""In steps of 20 ms: how much sound the network hears at once, and how much of it lies ahead."""
_PAST = 50
"""It hears at least so many steps before the first one that is used."""
_GAINS = np.array([[1.25, 0, 0.2, 0], [0, 0.3, 0, 0.9]], np.float32)
"""Opening and rounding, from the head's first four tracks. Film is the better teacher of the first.

Both sum to more than 1, because the filmed speaker moves his lips less than most people do.
"""
_BREATH_OPENING, _BREATH_STEPS = 0.11, 11
"""People part their lips by this much, and so many steps before they begin to speak."""
_SILENCE_DB = -90


def load_network(weights: str | os.PathLike[str] | None, monitor: Monitor) -> Session:
    """Fetch the encoder, unless the folder `weights` holds it, and start the voice model."""
    config, files = load_config("voice"), {}
    if weights is not None:
        with contextlib.suppress(ModelError):
            files = fetch(config, [voice.ENCODER], weights=weights)
    files |= fetch(config, [name for name in config.files if name not in files], monitor=monitor)
    return _session(voice.lips_graph(files))


@functools.lru_cache(1)
def _session(graph: Path) -> Session:
    # It takes a small share of one core, which repays neither more threads nor optimising.
    return Session(graph, threads=1, optimize=False)


class LipReader:
    """Takes mono samples at 16 kHz in runs of any length, and keeps only the last few seconds."""

    def __init__(self, network: Session, *, live: bool) -> None:
        self._network = network
        self._window, self._ahead = _LIVE_WINDOW if live else _FILE_WINDOW
        self._most = self._window - self._ahead - _PAST
        self._least = 1 if live else self._most
        self._samples = np.zeros(self._window * STEP, np.float32)
        """A window of samples that have been read, and after it those that wait."""

    def push(self, samples: NDArray[np.float32], *, flush: bool = False) -> NDArray[np.float32]:
        """Return a row for each step that is ready: opening, rounding, speech and loudness.

        The opening is the lips' gap over their width, the rounding runs from -1 to 1, speech is a
        probability, and loudness is in decibels. `flush` takes it that silence follows.
        """
        self._samples = np.concatenate([self._samples, np.nan_to_num(samples).clip(-4, 4)])
        rows = [np.zeros((0, 4), np.float32)]
        while True:
            waiting = len(self._samples) // STEP - self._window
            ready = min(waiting if flush else waiting - self._ahead, self._most)
            if ready < (1 if flush else self._least):
                return np.concatenate(rows)
            heard = self._samples[(ready + self._ahead) * STEP :][: self._window * STEP]
            heard = np.pad(heard, (0, self._window * STEP - len(heard)))
            rows.append(self._read(heard)[-self._ahead - ready : -self._ahead])
            self._samples = self._samples[ready * STEP :]

    def _read(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        tracks = self._network.run({"samples": samples[None, None]})["tracks"][0]
        opening, rounding = _GAINS @ tracks[:4]
        closure, speech = (1 + np.tanh(tracks[4:] / 2)) / 2
        speaking = np.clip(2.5 * speech - 0.8, 0, 1)
        opening = np.maximum(opening * speaking, _BREATH_OPENING * _about_to_speak(speaking))
        opening *= np.clip(1.2 - 2 * closure, 0, 1)
        power = np.square(samples).reshape(-1, STEP).mean(axis=1)
        loudness = 10 * np.log10(power + 10 ** (_SILENCE_DB / 10))
        return np.column_stack([opening, rounding.clip(-1, 1) * speaking, speech, loudness])


def _about_to_speak(speaking: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a track that eases up to 1 where speech is soon to begin, or has only just begun."""
    runs = sliding_window_view(np.pad(speaking, _BREATH_STEPS, "edge"), _BREATH_STEPS + 1)
    starting = runs[_BREATH_STEPS:].max(axis=1) * (1 - runs[:-_BREATH_STEPS, 0])
    return np.convolve(starting, np.array([1, 2, 3, 2, 1], np.float32) / 9, "same")
