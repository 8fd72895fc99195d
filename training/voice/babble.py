"""Has Piper voices say made-up words, and gives each phoneme the lip shape of a table.

Made-up words cover every sound evenly, and need neither a text nor a pronouncing dictionary.
"""

# ruff: noqa: RUF001  (phonetic letters)

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy import ndimage, signal

from .examples import LABEL_RATE, Utterance, speech_track

VOICES = {
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium": 170,
    "en/en_US/john/medium/en_US-john-medium": 200,
    "en/en_GB/cori/high/en_GB-cori-high": 70,
}
"""How many sentences each says. All three were trained on public-domain recordings."""

_ONSETS = "p b m p b m t d k ɡ n f v s z ʃ θ ð h l ɹ w w j tʃ dʒ t d n s ð l st pl bɹ sp tɹ kw fɹ"
_VOWELS = "æ ɑː ɛ ɪ iː ʌ ɔː ʊ uː uː oʊ oʊ aɪ aʊ eɪ ɔɪ ɜː ɑːɹ ɔːɹ"
_WEAK_VOWELS = "ə ə ə ɪ ɪ i ɚ ɐ oʊ uː"
_CODAS = "m p b n n t t d s z k l ŋ f v mp nd nt st ʃ"


# For each group of phonemes: opening (1 is a wide ah), rounding, and how firmly it keeps its
# shape against its neighbours'. The weighting is that of Cohen and Massaro's dominance model.
_SHAPES = {
    "pbm": (0, 0, 2),
    "fv": (0.1, -0.05, 3),
    "w": (0.17, 1, 2.5),
    "u": (0.22, 0.95, 1.5),
    "ʊ": (0.3, 0.75, 1.2),
    "o": (0.55, 0.8, 1.5),
    "ɔ": (0.7, 0.65, 1.5),
    "ɹɚɜ": (0.35, 0.35, 0.7),
    "ʃʒ": (0.35, 0.35, 1.2),
    "sz": (0.25, -0.25, 1),
    "tdnlθð": (0.38, -0.05, 0.4),
    "kɡŋh": (0.5, 0, 0.25),
    "ij": (0.42, -0.55, 1),
    "ɪ": (0.5, -0.3, 0.8),
    "eɛ": (0.75, -0.35, 1.2),
    "æ": (1, -0.3, 1.5),
    "aɑ": (1, 0, 1.5),
    "ʌɐ": (0.75, 0, 1),
    "ə": (0.5, 0, 0.6),
    "^,.$": (0.2, 0, 0.1),
    " ": (0.4, 0, 0.05),
}
_WIDE_OPENING = 0.28
"""The gap over the width that an opening of 1 is, for the filmed speaker."""
_SOUND_LEADS = 0.045
"""The voices sound this many seconds before their own timings say."""
_BLENDING_SECONDS, _CLOSURE_SECONDS, _SEARCH_SECONDS = 0.035, 0.035, 0.045


def labelled(samples: np.ndarray, phonemes: str, ends: np.ndarray) -> Utterance:
    """Give a sentence the lip shapes of its phonemes, and a little silence around it."""
    samples, ends = np.pad(samples, 4000), ends + 0.25
    ends, times = ends - _SOUND_LEADS, np.arange(len(samples) * LABEL_RATE // 16_000) / LABEL_RATE
    # A stress mark's time belongs to the next phoneme, and a length mark's to the one before.
    owners = [phonemes[n + {"ˈ": 1, "ː": -1}.get(s, 0)] for n, s in enumerate(phonemes)]
    table = np.array([next(v for k, v in _SHAPES.items() if s in k) for s in owners], float)
    shapes = table[np.searchsorted(ends, times).clip(0, len(table) - 1)]

    def blend(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(values, _BLENDING_SECONDS * LABEL_RATE)

    opening, rounding = (blend(shapes[:, n] * shapes[:, 2]) / blend(shapes[:, 2]) for n in (0, 1))
    # Timings are rough, but closed lips muffle the sound, so the quietest moment nearby marks them.
    high = signal.sosfiltfilt(signal.butter(4, 700, "high", fs=16_000, output="sos"), samples)
    high_level, level = _level(high)[: len(times)], _level(samples)[: len(times)]
    closure = np.zeros(len(times))
    for index in (n for n, symbol in enumerate(phonemes) if symbol in "pbm"):
        off = np.abs(times - (ends[index - 1] + ends[index]) / 2) / _SEARCH_SECONDS
        quietest = times[np.argmin(high_level + 6 * off**2)]
        closure[np.abs(times - quietest) <= _CLOSURE_SECONDS] = 1
    speech = speech_track(level > level.max() - 32)
    opening *= _WIDE_OPENING * (1 - ndimage.gaussian_filter1d(closure, 1))
    tracks = {"opening": opening * speech, "rounding": rounding * speech}
    return Utterance(samples, tracks | {"closure": closure, "speech": speech})


def _level(samples: np.ndarray) -> np.ndarray:
    power = ndimage.uniform_filter1d(samples.astype(float) ** 2, 400)
    return 10 * np.log10(np.abs(power[:: 16_000 // LABEL_RATE]) + 1e-9)


def sentences(voice: str, count: int, seed: int) -> Iterator[tuple[np.ndarray, str, np.ndarray]]:
    """Yield samples at 16 kHz, their phonemes, and the time in seconds at which each one ends."""
    settings = json.loads(Path(_download(f"{voice}.onnx.json")).read_text(encoding="utf-8"))
    model = onnx.load(_download(f"{voice}.onnx"))
    (durations,) = (node.output[0] for node in model.graph.node if node.op_type == "Ceil")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(durations))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_seed(seed)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    rate, numbers = settings["audio"]["sample_rate"], settings["phoneme_id_map"]
    rng = np.random.default_rng(seed)
    for _ in range(count):
        phonemes = "^" + " ".join(_word(rng) for _ in range(rng.integers(5, 12))) + ".$"
        ids = [number for symbol in phonemes for number in (*numbers[symbol], 0)][:-1]
        scales = np.array([0.667, rng.uniform(0.8, 1.2), 0.8], np.float32)
        feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
        sound, hops = session.run(None, feeds)
        # A blank follows each phoneme, and is shared between it and the next.
        ends = np.append(np.cumsum(hops.ravel()), hops.sum()) * 256 / rate
        samples = signal.resample_poly(sound.ravel(), 16_000, rate).astype(np.float32)
        yield samples, phonemes, (ends[::2] + ends[1::2]) / 2


def _download(name: str) -> str:
    return hf_hub_download("rhasspy/piper-voices", name)


def _word(rng: np.random.Generator) -> str:
    syllables = rng.choice([1, 1, 1, 2, 2, 3])
    stressed, word = rng.integers(syllables + (syllables == 1)), ""
    for index in range(syllables):
        word += rng.choice(_ONSETS.split()) if index or rng.random() < 0.8 else ""
        strong = index == stressed
        word += "ˈ" + rng.choice(_VOWELS.split()) if strong else rng.choice(_WEAK_VOWELS.split())
        word += rng.choice(_CODAS.split()) if rng.random() < 0.4 else ""
    return word + "," * (rng.random() < 0.08)
