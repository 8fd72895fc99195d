"""Reads recordings with their words, and finds the time of each phoneme with PocketSphinx."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pocketsphinx import Decoder

from voxwarp.models.voice.timing import SAMPLE_RATE
from voxwarp.runners.animate.media.file import InputFile
from voxwarp.runners.animate.media.sound import SoundFile

from .phonemes import SILENCE, Phoneme

_PASSAGES = 8
"""So many are taken of each reader."""
_LETTERS = {"a": "a.", "z": "zed"}
"""The dictionary's entries for these letters as the filmed speaker says them."""
_LONGEST_PHONEME = 40
"""In hundredths of a second. In GRID's brisk sentences, a longer one has swallowed a silence."""


class Recording(NamedTuple):
    path: Path
    samples: np.ndarray
    phonemes: list[Phoneme]
    """Without the silences."""


def grid(folder: Path) -> list[Recording]:
    """Read the `.mpg` clips of a GRID speaker, whose words are in `.align` files beside them."""
    decoder, found = _decoder(), []
    for clip in sorted(folder.glob("*.mpg")):
        words = clip.with_suffix(".align").read_text().split()[2::3]
        said = [_LETTERS.get(word, word) for word in words if word not in ("sil", "sp")]
        found.append(_aligned(decoder, clip, said))
    return [r for r in found if r and max(p.end - p.start for p in r.phonemes) <= _LONGEST_PHONEME]


def librispeech(folder: Path) -> list[Recording]:
    """Read the first passages of each reader in a part of LibriSpeech."""
    decoder = _decoder()

    def passages(reader: Path) -> Iterator[Recording | None]:
        for transcript in sorted(reader.glob("*/*.trans.txt")):
            for name, *words in map(str.split, transcript.read_text().lower().splitlines()):
                yield _aligned(decoder, transcript.with_name(f"{name}.flac"), words)

    readers = (filter(None, passages(reader)) for reader in sorted(folder.iterdir()))
    return [passage for reader in readers for passage in itertools.islice(reader, _PASSAGES)]


def _decoder() -> Decoder:
    return Decoder(lm=None, bestpath=False, loglevel="FATAL")


def _aligned(decoder: Decoder, path: Path, words: list[str]) -> Recording | None:
    """Return None if a word is not in the dictionary, or the words can't be found in the sound."""
    if not all(map(decoder.lookup_word, words)):
        return None
    runs = SoundFile(InputFile(path.name, path)).samples(Fraction(0), SAMPLE_RATE)
    samples = np.concatenate(list(runs))

    def hear() -> None:
        decoder.start_utt()
        decoder.process_raw((samples.clip(-1, 1) * 32767).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()

    try:  # The first pass places the words, and the second their phonemes.
        decoder.set_align_text(" ".join(words))
        hear()
        decoder.set_alignment()
        hear()
    except RuntimeError:
        return None
    found = (p for word in decoder.get_alignment() for p in word if p.name != SILENCE)
    return Recording(path, samples, [Phoneme(p.name, p.start, p.start + p.duration) for p in found])
