"""Evens out the slow change of brightness that a scanner's coils lay over a head.

The logarithm of the brightness is taken to be a mixture of a few tissues plus a polynomial of the
position, and the two are fitted in turn (Van Leemput, Maes, Vandermeulen and Suetens, 1999).
"""

from __future__ import annotations

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from ...geometry.fields import Floats

_DEGREE = 3
_STEP = 3  # cells between samples
_TISSUES = (0.15, 0.5, 0.85)  # the quantiles of brightness that they start from
_ROUNDS = 20
_NARROWEST = 0.04  # a tissue's deviation; saturated white matter has none
_STIFFNESS = 0.005  # keeps the field flat where there are no samples
_DARKEST = 0.3  # of the brain's median; what is darker says nothing of the field
_MOST = 0.7  # the largest correction, as a logarithm


def even_out(image: Floats, inside: NDArray[np.bool_]) -> None:
    """Correct `image` in place. `inside` marks the cells of its brain, whose median is 1."""
    voxels = 2 * _STEP * np.argwhere(inside[::_STEP, ::_STEP, ::_STEP])
    voxels = voxels[image[tuple(voxels.T)] > _DARKEST]
    axes = [legendre.legvander(np.linspace(-1, 1, n), _DEGREE) for n in image.shape]
    degrees = np.indices((_DEGREE + 1,) * 3).sum(0)
    terms = np.nonzero(degrees <= _DEGREE)
    if len(voxels) < 20 * len(terms[0]):
        return
    basis = np.prod([x[i][:, d] for x, i, d in zip(axes, voxels.T, terms, strict=True)], axis=0)
    factors = np.zeros(degrees.shape)
    factors[terms] = _fit(np.log(image[tuple(voxels.T)]), basis - basis.mean(0))
    factors[0, 0, 0] = -factors[terms] @ basis.mean(0)

    planes = np.einsum("abc,yb,zc->ayz", factors, *axes[1:], optimize=True).astype(np.float32)
    for plane, along in zip(image, axes[0].astype(np.float32), strict=True):
        plane *= np.exp(-np.tensordot(along, planes, 1).clip(-_MOST, _MOST))


def _fit(values: Floats, basis: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the factor of each column of `basis` in the field."""
    factors, count = np.zeros(basis.shape[1]), len(_TISSUES)
    means = np.quantile(values, _TISSUES)[:, None]
    variances, shares = np.full((count, 1), values.var() / 4 + _NARROWEST**2), np.ones((count, 1))
    for _ in range(_ROUNDS):
        corrected = values - basis @ factors
        odds = shares / np.sqrt(variances) * np.exp(-0.5 * (corrected - means) ** 2 / variances)
        belongs = odds / (odds.sum(0) + 1e-30)
        shares = belongs.sum(1, keepdims=True) + 1e-9
        means = (belongs @ corrected)[:, None] / shares
        variances = (belongs * (corrected - means) ** 2).sum(1, keepdims=True) / shares
        variances = np.maximum(variances, _NARROWEST**2)
        trust = belongs / variances
        normal = (basis.T * trust.sum(0)) @ basis
        normal += _STIFFNESS * trust.sum() * np.eye(len(normal))
        factors = np.linalg.solve(normal, basis.T @ (trust * (values - means)).sum(0))
    return factors
