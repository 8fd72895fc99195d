"""Joins utterances into examples, as if other people had recorded them in other places."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from scipy import signal

from voxwarp.models.voice.timing import SAMPLE_RATE, STEP
from voxwarp.runners.animate.media.filters import filtered

LABEL_RATE = 100
LABEL_STEP = SAMPLE_RATE // LABEL_RATE


class Utterance(NamedTuple):
    samples: np.ndarray
    tracks: np.ndarray
    """Its labels, of shape (tracks, time) at `LABEL_RATE`. They are 0 at rest."""
    spoken: tuple[int, int]
    """The labels at which the first word begins and the last one ends."""


def example(
    utterances: Sequence[Utterance],
    pitches: tuple[float, float],
    steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return samples and their (tracks, steps) labels."""
    length = steps * STEP
    if rng.random() < 0.1:  # Nobody speaks.
        return _recorded(_noise(length, rng), rng), np.zeros((len(utterances[0].tracks), steps))
    pitch = round(40 * rng.uniform(*pitches)) / 40
    # Stretching blurs the timing a little, so half of the examples are only resampled.
    tempo = pitch if rng.random() < 0.5 else np.exp(rng.uniform(-0.3, 0.3))
    samples, labels = _joined(utterances, int(1.1 * length * tempo) + SAMPLE_RATE // 4, rng)
    samples = signal.resample_poly(samples, 40, round(40 * pitch))
    if tempo != pitch:
        samples = stretched(samples, tempo / pitch)
    labels = labels[:, np.rint(np.arange(steps) * STEP * tempo / LABEL_STEP).astype(int)]
    speech = _normalised(_in_a_room(_coloured(samples[:length], rng), rng))
    level = rng.uniform(5, 25) if rng.random() < 0.35 else rng.uniform(25, 80)
    return _recorded(speech + _noise(length, rng) * 10 ** (-level / 20), rng), labels


def _joined(
    utterances: Sequence[Utterance], length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Put random utterances in a row, with random pauses, and begin anywhere in the first."""
    sounds, labels = [], []
    while sum(map(len, sounds)) < length:
        samples, tracks, (first, last) = utterances[rng.integers(len(utterances))]
        start = max(first - 25 - int(rng.exponential(20)), 0)
        if not sounds and rng.random() < 0.8:
            start = rng.integers(start, last)
        end = min(last + 15 + int(rng.exponential(12)), tracks.shape[1])
        pause = int(rng.exponential(60)) * (rng.random() < 0.35)
        sound = samples[start * LABEL_STEP : end * LABEL_STEP] * rng.uniform(0.6, 1)
        if rng.random() < 0.2:  # An editor or a synthesiser has left true silence around the words.
            sound[: max(first - 3 - start, 0) * LABEL_STEP] = 0
            sound[(last + 3 - start) * LABEL_STEP :] = 0
        sounds.append(np.pad(sound, (0, pause * LABEL_STEP)))
        labels.append(np.pad(tracks[:, start:end], ((0, 0), (0, pause))))
    return np.concatenate(sounds)[:length], np.hstack(labels)


def stretched(samples: np.ndarray, tempo: float) -> np.ndarray:
    """Change the speed but not the pitch."""

    def connect(graph: Any, _: Any) -> None:
        source = graph.add_abuffer(
            sample_rate=SAMPLE_RATE, format="flt", layout="mono", time_base=Fraction(1, SAMPLE_RATE)
        )
        graph.link_nodes(source, graph.add("atempo", f"{tempo}"), graph.add("abuffersink"))

    samples = np.pad(samples, (300, 0))  # The filter's result comes early by about this much.
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.rate, frame.pts = SAMPLE_RATE, 0
    return np.concatenate([run.to_ndarray()[0] for run in filtered([frame], connect)])


def _coloured(samples: np.ndarray, rng: np.random.Generator, decibels: float = 5) -> np.ndarray:
    spectrum = np.fft.rfft(samples)
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE), 62.5) / 62.5)
    gains = np.interp(octaves, np.arange(8), rng.normal(0, decibels, 8))
    return np.fft.irfft(spectrum * 10 ** (gains / 20), len(samples))


def _in_a_room(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.55:
        return samples
    count = int(rng.uniform(0.1, 0.7) * SAMPLE_RATE)
    echoes = rng.normal(size=count) * 10 ** np.linspace(0, -3, count)
    echoes *= 10 ** rng.uniform(-1, 0) / np.linalg.norm(echoes)
    echoes[0] = 1
    return signal.fftconvolve(samples, echoes)[: len(samples)]


def _noise(length: int, rng: np.random.Generator) -> np.ndarray:
    """Make hiss or rumble, hum or beeps, knocks, or notes as in music."""
    times, kind = np.arange(length) / SAMPLE_RATE, rng.choice([0, 1, 2, 2, 3, 4, 5])
    noise = rng.normal(size=length)
    if kind == 1:
        noise *= np.exp(np.interp(times, np.linspace(0, times[-1], 12), rng.normal(0, 1, 12)))
    elif kind == 2:
        hertz = np.exp(rng.uniform(np.log(50), np.log(1500)))
        noise = 10 ** rng.uniform(-5, -1.5) * noise + sum(
            rng.random() ** (n * n) * np.sin(2 * np.pi * hertz * n * times) for n in range(1, 5)
        )
    elif kind >= 3:
        noise, events = 10 ** rng.uniform(-5, -1.5) * noise, rng.integers(1, 6) * times[-1]
        for start in rng.integers(length, size=int(events)):
            span = times[: min(int(rng.uniform(0.1, 1.2) * SAMPLE_RATE), length - start)]
            hertz, fading = 55 * 2 ** (rng.integers(6, 48) / 12), np.exp(-span * rng.uniform(0, 7))
            if kind == 3 or (kind == 4 and rng.random() < 0.4):
                sound = rng.normal(size=len(span)) * np.exp(-span * rng.uniform(12, 150))
            else:
                partials = np.arange(1, 9)[:, None]
                sound = fading * (
                    rng.random(8) @ (np.sin(2 * np.pi * hertz * partials * span) / partials)
                )
            noise[start : start + len(span)] += sound
    noise = _normalised(_coloured(noise, rng, 10))
    if kind < 3 and rng.random() < 0.5:  # It comes and goes.
        noise *= (times / rng.uniform(0.3, 2.5) + rng.random()) % 1 < rng.uniform(0.3, 0.8)
    return noise


def _recorded(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pass the sound through a telephone or an overdriven microphone at times, at any level."""
    if rng.random() < 0.2:
        band = rng.uniform(60, 350), rng.uniform(3200, 7000)
        samples = signal.sosfilt(
            signal.butter(6, band, "band", fs=SAMPLE_RATE, output="sos"), samples
        )
    if rng.random() < 0.15:
        samples = np.tanh(samples * rng.uniform(0.3, 1))
    return (_normalised(samples) * 10 ** (rng.triangular(-58, -20, -10) / 20)).astype(np.float32)


def _normalised(samples: np.ndarray) -> np.ndarray:
    return samples / (samples.std() + 1e-9)
