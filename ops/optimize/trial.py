"""Made-up inputs for any model, and how far two runs on them are apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._common.errors import ModelError, UsageError
from ..core.program import Array, TensorSpec
from ..session import Session

Shapes = Mapping[str, Sequence[int]]

# For dynamic axes other than the first, in the order in which they are tried.
_SIZES = (64, 224, 96, 1)


def _array(spec: TensorSpec, shape: Sequence[int], rng: np.random.Generator) -> Array:
    if spec.dtype.kind == "f":
        return rng.standard_normal(shape).astype(spec.dtype)
    # Ones are valid as indices, counts and masks alike; bytes are usually pixels.
    if spec.dtype == np.uint8:
        return rng.integers(0, 256, shape, np.uint8)
    return np.ones(shape, spec.dtype)


def _guesses(name: str, specs: Sequence[TensorSpec], given: Shapes) -> Iterator[Shapes]:
    for key in given.keys() - {spec.name for spec in specs}:
        known = ", ".join(spec.name for spec in specs)
        raise UsageError(f"{name} has no input {key!r}; it has {known}")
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


def inputs_that_run(
    session: Session, name: str, given: Shapes
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Seeded inputs of the `given` shapes, or of guessed ones, and the outputs for them."""
    failures = []
    for shapes in _guesses(name, session.inputs, given):
        rng = np.random.default_rng(0)
        feeds = {spec.name: _array(spec, shapes[spec.name], rng) for spec in session.inputs}
        try:
            return feeds, session.run(feeds)
        except ModelError as failure:
            failures.append(failure)
    hint = "; give input shapes that it takes with --shape" if len(failures) > 1 else ""
    raise ModelError(f"{failures[0]}{hint}")


def difference(found: Any, expected: Any) -> float:
    """Of floats, relative to the largest expected value. Of the rest, the share that differs."""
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
