"""The mesh engine, as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from ..engine import Portrait, View
from ..options import Options
from ..tracking import Face, FaceFinder
from .head import Head
from .portrait import Footage, MeshPortrait
from .reader import SteadyReader
from .topology import Topology


class MeshEngine:
    name = "mesh"
    device = "cpu"
    needs_face = True
    reads_crop = False
    reach = 1.35
    """Hair and hats must fit in what is moved, and the neck needs room to give."""

    def __init__(self, finder: FaceFinder) -> None:
        self.layout: Mapping[str, tuple[str, tuple[int, ...]]] = {"points": ("float32", (478, 3))}
        self._finder = finder

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self._finder.triangles)

    def refuses(self, options: Options) -> list[str]:
        return []

    def required(self, options: Options) -> list[str]:
        return ["points"]

    def reader(self, options: Options) -> SteadyReader:
        return SteadyReader(self._finder.triangles)

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> MeshPortrait:
        assert view.face is not None
        if not video:
            portrait = MeshPortrait(view, options, self._topology, self._finder, None)
            portrait.calibrate(view.image, view.face, self._finder)
            return portrait
        footage = previous.footage if isinstance(previous, MeshPortrait) else None
        footage = footage or Footage(self.reader(options), Head.of(view.face.points).eyes)
        steady = replace(view, face=Face(footage.reader.read(view)["points"]))
        # The background is not kept apart: filled in anew for every frame, it would shimmer.
        return MeshPortrait(steady, options, self._topology, None, footage)
