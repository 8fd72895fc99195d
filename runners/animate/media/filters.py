"""FFmpeg's filters: deinterlacing, and what all graphs need."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av.filter


def drain(graph: Any) -> Iterator[Any]:
    """The frames that a filter graph has ready."""
    with contextlib.suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()


def deinterlaced(pictures: Iterator[Any]) -> Iterator[Any]:
    """The same pictures with the same times, those that are flagged as two fields made whole."""

    def form(picture: Any) -> tuple[int, int, str]:
        return picture.width, picture.height, picture.format.name

    for _, run in itertools.groupby(pictures, form):
        graph: Any = None
        stamps: deque[tuple[int | None, int]] = deque()
        for picture in itertools.chain(run, [None]):
            if graph is None and picture is not None and picture.interlaced_frame:
                graph = _deinterlacer(picture)
            if graph is None:
                yield from [picture] * (picture is not None)
                continue
            if picture is not None:
                stamps.append((picture.pts, picture.duration))
            graph.push(picture)
            for whole in drain(graph):  # the filter runs one picture behind, on a clock of its own
                whole.pts, whole.duration = stamps.popleft()
                yield whole


def _deinterlacer(first: Any) -> Any:
    graph = av.filter.Graph()
    size = {"width": first.width, "height": first.height}
    graph.link_nodes(
        graph.add_buffer(**size, format=first.format, time_base=Fraction(1, 1000)),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    return graph
