"""Seeded LivePortrait checkpoints, and what the original program computes with them.

`reference_seed1.npz` was recorded from KwaiVGI/LivePortrait at commit 1986663, in float32 on a CPU.
"""

import functools
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
from filelock import FileLock

from voxwarp._common.files import atomic_path
from voxwarp.models import liveportrait

from .seeded import write_checkpoints

# The checkpoints and their graphs take 2 GB, so they stay out of the user's cache.
HOME = Path(__file__).parents[2] / "build" / "liveportrait"
REFERENCE = dict(np.load(Path(__file__).with_name("reference_seed1.npz")))
META = json.loads(str(REFERENCE["meta"]))


@functools.cache
def seeded_weights():
    """A folder laid out like the published repository."""
    folder = HOME / "checkpoints"
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / "weights.lock"):
        if not folder.is_dir():
            with atomic_path(folder) as draft:
                write_checkpoints(META["seed"], draft)
    return folder


def seeded_cache():
    """A context in which graphs and plans are cached beside the seeded weights."""
    return mock.patch.dict(os.environ, VOXWARP_CACHE=str(HOME / "cache"))


def seeded_graph(network):
    with seeded_cache():
        return liveportrait.graphs([network], seeded_weights())[network]


def errors(key, array):
    """The absolute differences from the reference, which holds only a sample of a large array."""
    array = np.asarray(array, np.float64)
    if sampled := META["sampled"].get(key):
        assert list(array.shape) == sampled["shape"], key
        array = array.ravel()[:: sampled["stride"]]
    return np.abs(array.reshape(REFERENCE[key].shape) - REFERENCE[key])


def assert_matches(key, array, tolerance):
    assert errors(key, array).max() <= tolerance, key


def planes(image):
    return (image.transpose(2, 0, 1)[None] / 255).astype(np.float32)
