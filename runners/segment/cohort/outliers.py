"""Which volumes are unusual among like scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .rows import ScanRow

LEAST_SCANS = 5
_FALSE_ALARMS = 0.01  # the share of ordinary scans that would get a note, were volumes log-normal
_LEAST_LIMIT = 3.5  # in standard deviations: Iglewicz and Hoaglin's
_LEAST_SPREAD = 0.05  # so that near-equal scans don't make outliers of each other
_MAD_EFFICIENCY = 0.37  # the median deviation of n values is as sure as the usual one of 0.37 n
_ABSENT = 0.01  # of the median: what an absent structure counts as, since it has no logarithm


def like_scans(rows: Sequence[ScanRow]) -> list[list[ScanRow]]:
    """Group the scans that have the same contrast, weights and labels."""
    groups = defaultdict(list)
    for row in rows:
        if row.ml:
            groups[row.model, row.weights, row.contrast, row.legend].append(row)
    return list(groups.values())


def mark_outliers(group: Sequence[ScanRow]) -> None:
    """Note each scan's unusual volumes. Where head sizes are known, their shares are judged."""
    names = [item.name for item in group[0].structures]
    ml = np.array([np.frombuffer(row.ml) for row in group])
    cut = np.zeros(ml.shape, np.bool_)
    for marks, row in zip(cut, group, strict=True):
        marks[row.cut] = True
    heads = np.array([row.about.intracranial_ml or np.nan for row in group])
    sized = np.isfinite(heads) & allows_for_head_size(group)
    expected, strangeness = _judge(ml, ~cut)
    if sized.any():
        shares, strangeness[sized] = _judge(ml[sized] / heads[sized, None], ~cut[sized])
        expected[sized] = shares * heads[sized, None]
    for at, row in enumerate(group):
        row.strangeness = float(strangeness[at].max())
        usual = "is usual for this head size" if sized[at] else "is the median of like scans"
        row.unusual = {
            names[i]: f"{names[i]} is {ml[at, i]:.4g} ml"
            + ", cut off by the scan's edge" * bool(cut[at, i])
            + f"; {expected[at, i]:.4g} {usual}"
            for i in np.argsort(-strangeness[at])[: np.count_nonzero(strangeness[at] > 1)]
        }


def allows_for_head_size(group: Sequence[ScanRow]) -> bool:
    return sum(bool(row.about.intracranial_ml) for row in group) >= LEAST_SCANS


def _judge(
    values: NDArray[np.float64], whole: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the usual value, and each value's distance from it as a share of the limit.

    The arrays are scans by structures, and only `whole` structures count towards the median. The
    limit is Student's, so it widens with few scans and with many structures.
    """
    medians, strangeness = np.zeros_like(values), np.zeros_like(values)
    for index, (own, trusted) in enumerate(zip(values.T, whole.T, strict=True)):
        judged = np.ones_like(trusted)
        if trusted.sum() < LEAST_SCANS:  # nearly every scan cuts it, as a head's does the neck
            trusted = judged = ~trusted
        # A structure that most scans lack only shows that this one has another field of view.
        if trusted.sum() < LEAST_SCANS or not (median := np.median(own[trusted])):
            continue
        distance = np.abs(np.log(np.maximum(own / median, _ABSENT)))
        spread = max(1.4826 * np.median(distance[trusted]), _LEAST_SPREAD)
        from scipy.special import stdtrit  # It is slow to import, and a small cohort needs none.

        freedom = 1 + _MAD_EFFICIENCY * trusted.sum()
        limit = max(-stdtrit(freedom, _FALSE_ALARMS / 2 / values.shape[1]), _LEAST_LIMIT)
        medians[:, index], strangeness[:, index] = median, judged * distance / (spread * limit)
    return medians, strangeness
