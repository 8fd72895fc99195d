"""Groups slices into 3D volumes, and chooses the one that the user means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....._common.errors import Unsuitable
from .stack import SAME_PLACE_MM, heights_of, is_even
from .tags import Series, Slice, grouped

_MOST_SCOUTS = 3  # planes of one direction that are taken for scouts beside a longer stack
_MOST_LISTED = 8  # volumes of one series

Slices = list[Slice]


@dataclass(frozen=True)
class Volume:
    slices: Slices
    index: int  # from 1, among the volumes of its series; 0 if it is the only one
    label: str  # what sets it apart from them

    @property
    def series(self) -> Series:
        return self.slices[0].series

    @property
    def auxiliary(self) -> bool:
        return all(item.auxiliary for item in self.slices) or len(_places(self.slices)) == 1


def choose(slices: Slices, wanted: str | None) -> tuple[Slices, list[str]]:
    """Return the slices of one volume, and warnings of what was left out.

    `wanted` is a series' number, description or UID, with ":N" after it for its Nth volume.
    """
    volumes = [v for group in grouped(slices, lambda s: s.series.uid) for v in _volumes(group)]
    chosen = [v for v in volumes if wanted is None or wanted in _names(v)]
    chosen = [v for v in chosen if not v.auxiliary] or chosen
    if len(chosen) != 1:
        count = len({v.series.uid for v in chosen})
        problem = f"holds {count} series" if count > 1 else f"holds {len(chosen)} volumes"
        problem = problem if chosen else f"has no series {wanted!r}"
        listing = _listing(chosen or volumes, volumes)
        raise Unsuitable(f"{problem}; choose one with --series: {listing}")
    (volume,) = chosen
    used = {item for v in volumes if v is volume or v.index for item in v.slices}
    rivals = (s for s in slices if wanted is None or s.series.uid == volume.series.uid)
    if not (unused := [item for item in rivals if item not in used]):
        return volume.slices, []
    what = f"{len(unused)} images, such as {unused[0].name}, are"
    what = f"{unused[0].name} is" if len(unused) == 1 else what
    return volume.slices, [f"{what} left out, as a scout or no part of the volume"]


def _names(volume: Volume) -> list[str]:
    series = volume.series
    names = [name for name in (series.number, series.description, series.uid) if name]
    return [*names, *(f"{name}:{volume.index or 1}" for name in (*names, ""))]


def _listing(shown: list[Volume], everything: list[Volume]) -> str:
    numbers = Counter({v.series.uid: v.series.number for v in everything}.values())
    lines = []
    for volume in shown:
        series, size = volume.series, volume.slices[0].shape
        key = series.number if series.number and numbers[series.number] == 1 else series.uid
        if not volume.index:
            files = len({item.file for item in volume.slices})
            details = f"{files} file{'s' * (files > 1)}, {series.uid}"
            lines.append(f"{series.number or '?'} {series.description!r} ({details})")
        elif volume.index <= _MOST_LISTED:
            details = f"{volume.label}, {size[0]}x{size[1]}x{len(volume.slices)}"
            lines.append(f"{key}:{volume.index} {series.description!r} ({details})")
        elif volume.index == _MOST_LISTED + 1:
            lines.append(f"and so on to {key}:{sum(v.series.uid == series.uid for v in shown)}")
    return "; ".join(lines)


def _volumes(series: Slices) -> list[Volume]:
    """Split one series into its volumes, leaving out its scouts."""
    stacks = _parallel_stacks(sorted(series, key=lambda item: item.order))
    stacks = [stack for stack in stacks if not stack[0].auxiliary] or stacks
    lengths = [len(_places(stack)) for stack in stacks]
    least = min(max(lengths), _MOST_SCOUTS + 1)
    stacks = [stack for stack, length in zip(stacks, lengths, strict=True) if length >= least]
    parts = [part for stack in stacks for part in _split(stack)]
    if len(parts) == 1:
        return [Volume(parts[0], 0, "")]
    parts.sort(key=lambda part: min(item.order for item in part))
    labels = _labels(parts)
    return [Volume(part, index + 1, labels[index]) for index, part in enumerate(parts)]


def _parallel_stacks(slices: Slices) -> list[Slices]:
    """Group slices by size and direction. Tags are rounded, so directions need only be close."""
    stacks: list[Slices] = []
    for item in slices:
        if stack := next((s for s in reversed(stacks) if _are_parallel(s[0], item)), None):
            stack.append(item)
        else:
            stacks.append([item])
    return stacks


def _are_parallel(a: Slice, b: Slice) -> bool:
    alike = (a.shape, a.auxiliary, a.unusable) == (b.shape, b.auxiliary, b.unusable)
    return alike and np.abs(a.axes - b.axes).max() < 1e-3 * np.abs(a.axes).max()


def _places(slices: Slices) -> list[Slices]:
    """Group slices by position, each group in the order in which its slices were made."""
    heights = heights_of(slices)
    order = np.argsort(heights, kind="stable")
    starts = np.flatnonzero(np.diff(heights[order]) > SAME_PLACE_MM) + 1
    return [[slices[index] for index in sorted(place)] for place in np.split(order, starts)]


def _split(stack: Slices) -> list[Slices]:
    """Separate echoes, time points and the like, which cover the same ground."""
    places = _places(stack)
    if len(places) == 1 or (len(places) == len(stack) and is_even(np.sort(heights_of(stack)))):
        return [stack]
    contrasts = grouped(stack, lambda item: item.contrast)
    if _overlap(contrasts):
        return [part for contrast in contrasts for part in _split(contrast)]
    by_trait = [
        grouped(stack, lambda item: item.repeat[trait])  # noqa: B023 (it is called at once)
        for trait in range(len(stack[0].repeat))
    ]
    by_trait = [parts for parts in by_trait if _overlap(parts)]
    whole = [parts for parts in by_trait if all(len(_places(p)) == len(places) for p in parts)]
    in_turn = all(len({item.order for item in place}) == len(places[0]) for place in places)
    if not whole and len(stack) == len(places) * len(places[0]) and in_turn:
        if len(places[0]) > 1:
            return [list(part) for part in zip(*places, strict=True)]
        # No position is taken twice, so only even stacks that run through each other are apart.
        by_trait = [p for p in by_trait if all(is_even(np.sort(heights_of(s))) for s in p)]
    if candidates := whole or by_trait:
        return [part for group in candidates[0] for part in _split(group)]
    return [stack]


def _overlap(parts: Sequence[Slices]) -> bool:
    """Tell whether all parts are stacks of slices, of which one reaches into another."""
    if len(parts) < 2 or min(len(_places(part)) for part in parts) < 2:
        return False
    spans = sorted((min(heights), max(heights)) for heights in map(heights_of, parts))
    starts, ends = np.transpose(spans)
    return bool((starts[1:] < np.maximum.accumulate(ends)[:-1] + SAME_PLACE_MM).any())


def _labels(parts: list[Slices]) -> list[str]:
    """Describe each volume by the traits that it has throughout and that not all others share."""
    traits = []
    for part in parts:
        plane = ("sagittal", "coronal", "axial")[np.abs(part[0].normal).argmax()]
        columns = zip(*((*item.contrast, *item.repeat) for item in part), strict=True)
        traits.append([plane, *(c[0] if len(set(c)) == 1 else "" for c in columns)])
    telling = [len(set(column)) > 1 for column in zip(*traits, strict=True)]
    telling[2] &= not telling[1]  # an echo's time says more than its number
    return [
        ", ".join(text for text, tells in zip(own, telling, strict=True) if text and tells)
        or f"repeat {index + 1}"
        for index, own in enumerate(traits)
    ]
