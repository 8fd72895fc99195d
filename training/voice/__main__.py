"""Trains the head of the voice model. Run it again to go on from what it has kept."""

from __future__ import annotations

import argparse
import functools
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.models.voice import ENCODER, HEAD, TRACKS, builder
from voxwarp.ops import Session
from voxwarp.runners.animate.tracking import FaceFinder

from . import corpora, footage, phonemes
from .corpora import Recording
from .examples import LABEL_STEP, Utterance, example
from .head import fit
from .teacher import Teacher

_PIECE = 100
"""The steps in a piece that the head learns from, and in a live window. A file's has four."""
_SHARES, _PITCHES = (0.25, 0.75), ((0.85, 1.35), (0.85, 1.2))
"""For the filmed speaker and for the readers: the share of the examples, and the range of pitch."""
_FILM_GAINS, _TABLE_GAINS, _OFFSETS = np.array([[0.3, 0.3], [0.25, 0.9], [-0.04, 0]])[..., None]
"""How the two opinions make the opening, as the lips' gap over their width, and the rounding.

Each is a mean of many ways to say a sound, and so is blander than any one speaker. The gains and
the offset bring back the contrast that filmed people have.
"""


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.voice", description=__doc__)
    parser.add_argument("clips", type=Path, help="folder of GRID's first speaker: .mpg and .align")
    parser.add_argument("readers", type=Path, help="Mini LibriSpeech's folder train-clean-5")
    parser.add_argument("run", type=Path, help=f"folder for what is kept, and the resulting {HEAD}")
    parser.add_argument("--pieces", type=int, default=7000, help="of two seconds each")
    parser.add_argument("--steps", type=int, default=4000)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    given.run.mkdir(parents=True, exist_ok=True)

    def kept(name: str, make: Callable[[], Any]) -> Any:
        if not (path := given.run / f"{name}.pkl").exists():
            path.write_bytes(pickle.dumps(make()))
        return pickle.loads(path.read_bytes())

    finder, filmed = FaceFinder(), []
    for clip in kept("grid", lambda: corpora.grid(given.clips)):
        points = kept(clip.path.stem, functools.partial(footage.landmarks, clip.path, finder))
        if points is not None:
            filmed.append((clip, footage.shapes(points, len(clip.samples) // LABEL_STEP)))
    passages = kept("librispeech", lambda: corpora.librispeech(given.readers))

    def guess() -> list[np.ndarray]:
        teacher = Teacher([_utterance(*pair) for pair in filmed])
        return [teacher.shapes(passage.samples) for passage in passages]

    guessed = zip(passages, kept("guesses", guess), strict=True)
    groups = [[_labelled(*pair) for pair in pairs] for pairs in (filmed, guessed)]
    features, labels = kept("pieces", lambda: _pieces(groups, given.pieces))
    np.savez(given.run / HEAD, **fit(features, labels, given.steps))


def _utterance(recording: Recording, tracks: np.ndarray) -> Utterance:
    _, samples, said = recording
    return Utterance(samples, tracks, (said[0].start, said[-1].end))


def _labelled(recording: Recording, filmed: np.ndarray) -> Utterance:
    """Give a recording its `TRACKS`, from its phonemes and from the filmed or guessed shapes."""
    said, length = recording.phonemes, filmed.shape[1]
    lips = _FILM_GAINS * filmed + _TABLE_GAINS * phonemes.shapes(said, length) + _OFFSETS
    lips *= phonemes.around_speech(said, length, 25, 7)  # Lips get ready long before a sound.
    speech = phonemes.around_speech(said, length, 7, 7)
    return _utterance(recording, np.vstack([lips, phonemes.closure(said, length), speech]))


def _pieces(groups: list[list[Utterance]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Encode examples in the short windows of a stream, and in the long ones of a file."""
    encoder = fetch(load_config("voice"), [ENCODER])[ENCODER]
    session = Session(builder.build(encoder, None), threads=1, optimize=False)
    features = np.empty((count, builder.FEATURES, _PIECE), np.float16)
    labels = np.empty((count, len(TRACKS), _PIECE), np.float32)
    rng, done = np.random.default_rng(0), 0
    while done < count:
        group, pieces = rng.choice(len(groups), p=_SHARES), min(rng.choice([1, 1, 4]), count - done)
        samples, tracks = example(groups[group], _PITCHES[group], pieces * _PIECE, rng)
        encoded = session.run({"samples": samples[None, None]})["features"][0]
        features[done : done + pieces] = np.split(encoded, pieces, axis=1)
        labels[done : done + pieces] = np.split(tracks, pieces, axis=1)
        done += pieces
    return features, labels


if __name__ == "__main__":
    main()
