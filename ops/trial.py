"""Finds inputs on which to try a model, and measures how far two runs on them are apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._common.errors import InputError, ModelError, UsageError
from .core.program import Array, TensorSpec
from .session import Session

Shapes = Mapping[str, Sequence[int]]

# For dynamic axes other than the first, in the order in which they are tried.
_SIZES = (64, 224, 96, 1)
# For integers. Ones are valid as counts and masks, and as indices into all but the shortest tables.
_FILLS = (1, 0)


def _array(spec: TensorSpec, shape: Sequence[int], rng: np.random.Generator, fill: int) -> Array:
    if spec.dtype.kind == "f":
        return rng.standard_normal(shape).astype(spec.dtype)
    if spec.dtype == np.uint8:  # Bytes are usually pixels.
        return rng.integers(0, 256, shape, np.uint8)
    return np.full(shape, fill, spec.dtype)


def _guesses(name: str, specs: Sequence[TensorSpec], given: Shapes) -> Iterator[Shapes]:
    for spec in specs:
        if spec.dtype == object:
            raise ModelError(f"{name}: can't make up the input {spec.name!r}: it is not numbers")
        if spec.shape is None and spec.name not in given:
            raise UsageError(f"{name} doesn't say the shape of {spec.name!r}; give it with --shape")
    tried = []
    for size in _SIZES:
        shapes = {
            spec.name: given.get(spec.name)
            or [
                n if isinstance(n, int) else size if i else 1
                for i, n in enumerate(spec.shape or ())
            ]
            for spec in specs
        }
        if shapes not in tried:
            tried.append(shapes)
            yield shapes


def read_inputs(given: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Read arrays given as "NAME=FILE.npy", as "FILE.npz", or for a lone input as "FILE.npy"."""
    arrays: dict[str, Array] = {}
    for text in given:
        name, _, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        try:
            with Path(file).expanduser().open("rb") as stream:
                found = np.load(stream, allow_pickle=False)
                found = {name: found} if isinstance(found, np.ndarray) else dict(found)
        except OSError as error:
            raise InputError(f"{file}: can't be read: {error.strerror or error}") from error
        except Exception as error:  # NumPy has many ways to say so.
            raise InputError(f"{file}: is not a whole .npy or .npz file of numbers") from error
        if "" in found and len(specs) != 1:
            raise UsageError(f"{file}: say which input it is, as --input {specs[0].name}={file}")
        arrays |= {key or specs[0].name: array for key, array in found.items()}
    # NumPy saves float64 and the platform's integers unless it is told otherwise.
    for spec in (spec for spec in specs if spec.name in arrays):
        if (array := arrays[spec.name]).dtype.kind == spec.dtype.kind:
            cast = array.astype(spec.dtype)
            if spec.dtype.kind == "f" or np.array_equal(cast, array):
                arrays[spec.name] = cast
    return arrays


def inputs_that_run(
    session: Session, name: str, shapes: Shapes, files: Sequence[str] = ()
) -> tuple[dict[str, Array], dict[str, Any], list[str]]:
    """Return inputs, the outputs for them, and the names of the inputs that were made up.

    Those that `files` don't hold are seeded noise, of the given `shapes` or of guessed ones.
    """
    real, known = read_inputs(files, session.inputs), [spec.name for spec in session.inputs]
    for key in (real.keys() | shapes.keys()) - set(known):
        raise UsageError(f"{name} has no input {key!r}; it has {', '.join(known)}")
    missing = [spec for spec in session.inputs if spec.name not in real]
    fills = _FILLS if any(spec.dtype.kind in "iu" for spec in missing) else _FILLS[:1]
    failures = []
    for fill, sizes in itertools.product(fills, _guesses(name, missing, shapes)):
        rng = np.random.default_rng(0)
        made_up = {spec.name: _array(spec, sizes[spec.name], rng, fill) for spec in missing}
        feeds = {key: (real | made_up)[key] for key in known}
        try:
            return feeds, session.run(feeds), list(made_up)
        except ModelError as failure:
            failures.append(failure)
    if not missing:
        raise failures[0]
    raise ModelError(
        f"{failures[0]}; so it could not be checked on made-up inputs: give real ones with "
        "--input, or their shapes with --shape"
    )


def is_blank(output: Any) -> bool:
    """Tell whether an output is so uniform that a wrong model might well give it too."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
        return not len(output)
    finite = output[np.isfinite(output)]
    return not finite.size or (output.size > 1 and bool((finite == finite[0]).all()))


def difference(found: Any, expected: Any) -> float:
    """Return the largest error over the largest expected value; for integers, the share wrong."""
    if isinstance(expected, dict | list):
        if len(found) != len(expected):
            return np.inf
        keys = expected if isinstance(expected, dict) else range(len(expected))
        return max((difference(found[key], expected[key]) for key in keys), default=0.0)
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    found, expected = found[finite].astype(float), expected[finite].astype(float)
    largest = np.nan_to_num(np.abs(found - expected).max(initial=0), nan=np.inf)
    return float(largest / (np.abs(expected).max(initial=0) or 1))
