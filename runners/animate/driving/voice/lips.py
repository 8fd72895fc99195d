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
_UNSURE_STEPS = 3
"""At the end of what it hears, the head can't tell a noise from the start of a word."""
_HEDGED_OPENING = 0.025
"""The head hedges between shut and open where it is unsure, so this much is taken off."""
_BREATH_OPENING, _BREATH_STEPS = 0.16, 20
"""People breathe in before they speak, so lips part this far, so many steps before any speech."""
_BRIEFEST_REST = 8
"""Lips don't shut for fewer steps than these between two sentences."""
_EASING = np.array([1, 2, 3, 2, 1], np.float32) / 9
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
        opening, rounding = tracks[:2]
        closure, speech = (1 + np.tanh(tracks[2:] / 2)) / 2
        speaking = np.clip(2.5 * speech - 0.8, 0, 1)
        speaking[-_UNSURE_STEPS:] = 0
        parted = _parted(speaking)
        opening = np.maximum(opening - _HEDGED_OPENING, _BREATH_OPENING * (1 - speaking) * parted)
        opening *= np.clip(1.2 - 2 * closure, 0, 1)
        power = np.square(samples).reshape(-1, STEP).mean(axis=1)
        loudness = 10 * np.log10(power + 10 ** (_SILENCE_DB / 10))
        return np.column_stack([opening, rounding.clip(-1, 1) * parted, speech, loudness])


def _parted(speaking: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a track that eases up to 1 a breath before speech, and stays there in short pauses."""
    padded = np.pad(speaking, (_BRIEFEST_REST, _BREATH_STEPS + _BRIEFEST_REST))
    soon = sliding_window_view(padded, _BREATH_STEPS + _BRIEFEST_REST + 1).max(axis=1)
    return np.convolve(sliding_window_view(soon, _BRIEFEST_REST + 1).min(axis=1), _EASING, "same")
