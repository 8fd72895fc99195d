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

from . import babble, footage
from .examples import Utterance, example
from .head import fit

_PIECE = 100
"""The steps in a piece that the head learns from, and in a live window. A file's has four."""
_SHARES = 0.46, 0.2, 0.22, 0.12
_PITCHES = (0.85, 1.4), (0.75, 1.2), (0.85, 1.3), (0.75, 1.2)
"""For the filmed speaker and each voice: its share of the examples, and its range of pitch."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.voice", description=__doc__)
    parser.add_argument("clips", type=Path, help="folder of GRID's first speaker: .mpg and .align")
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

    finder, speakers = FaceFinder(), [[]]
    for clip in sorted(given.clips.glob("*.mpg")):
        points = kept(clip.stem, functools.partial(footage.landmarks, clip, finder))
        speakers[0] += [] if points is None else [footage.labelled(clip, points)]
    for seed, (voice, count) in enumerate(babble.VOICES.items()):
        said = kept(Path(voice).name, functools.partial(list, babble.sentences(voice, count, seed)))
        speakers.append([babble.labelled(*sentence) for sentence in said])
    features, labels = kept("pieces", lambda: _pieces(speakers, given.pieces))
    np.savez(given.run / HEAD, **fit(features, labels, given.steps))


def _pieces(speakers: list[list[Utterance]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Encode examples in the short windows of a stream, and in the long ones of a file."""
    encoder = fetch(load_config("voice"), [ENCODER])[ENCODER]
    session = Session(builder.build(encoder, None), threads=1, optimize=False)
    features = np.empty((count, builder.FEATURES, _PIECE), np.float16)
    labels = np.empty((count, len(TRACKS), _PIECE), np.float32)
    rng, done = np.random.default_rng(0), 0
    while done < count:
        speaker, pieces = (
            rng.choice(len(speakers), p=_SHARES),
            min(rng.choice([1, 1, 4]), count - done),
        )
        samples, tracks = example(speakers[speaker], _PITCHES[speaker], pieces * _PIECE, rng)
        encoded = session.run({"samples": samples[None, None]})["features"][0]
        features[done : done + pieces] = np.split(encoded, pieces, axis=1)
        labels[done : done + pieces] = np.split(tracks, pieces, axis=1)
        done += pieces
    return features, labels


if __name__ == "__main__":
    main()
