"""Passes pictures or sound through FFmpeg's filters."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import av.filter


def filtered(frames: Iterable[Any], connect: Callable[[Any, Any], object]) -> Iterator[Any]:
    """Yield what a graph makes of the frames. `connect(graph, first_frame)` links its nodes."""
    graph = av.filter.Graph()
    for number, frame in enumerate(itertools.chain(frames, [None])):
        if number == 0 and frame is None:
            return
        if number == 0:
            connect(graph, frame)
            graph.configure()
        graph.push(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.pull()


def picture_input(graph: Any, first: Any, tick: Fraction) -> Any:
    """Add the node by which pictures like `first` enter the graph."""
    return graph.add_buffer(
        width=first.width, height=first.height, format=first.format, time_base=tick
    )


def _one_filter(name: str, arguments: str) -> Callable[[Any, Any], object]:
    return lambda graph, first: graph.link_nodes(
        picture_input(graph, first, Fraction(1, 1000)),
        graph.add(name, arguments),
        graph.add("buffersink"),
    )


def cropped(picture: Any, arguments: str | None) -> Any:
    return next(filtered([picture], _one_filter("crop", arguments))) if arguments else picture


def deinterlaced(pictures: Iterator[Any]) -> Iterator[Any]:
    """Yield the pictures at their own times, deinterlacing those that are flagged as interlaced."""
    bwdif = _one_filter("bwdif", "mode=send_frame:deint=interlaced")
    stamps: deque[tuple[int | None, int]] = deque()

    def noted(picture: Any) -> Any:
        stamps.append((picture.pts, picture.duration))
        return picture

    for _, run in itertools.groupby(pictures, lambda p: (p.width, p.height, p.format.name)):
        for picture in run:
            if not picture.interlaced_frame:
                yield picture
                continue
            # The filter takes the rest of the run. It is one picture behind, on a clock of its own.
            for whole in filtered(map(noted, itertools.chain([picture], run)), bwdif):
                whole.pts, whole.duration = stamps.popleft()
                yield whole
