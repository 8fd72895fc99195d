"""The mesh engine, as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...options import Options
from ...tracking import Face, FaceFinder
from ..protocol import Engine, EngineSettings, Portrait, View
from .blendshapes import Blendshapes
from .head import Head
from .portrait import MeshPortrait, VideoState
from .reader import SteadyReader
from .topology import MeshTopology


class MeshEngine(Engine):
    name = "mesh"
    title = "the mesh engine"
    merit = "is quicker but plainer"
    needs_face = True
    reach = 1.35  # hair and hats must fit in what is moved, and the neck needs room to bend
    layout: ClassVar[Mapping[str, tuple[str, tuple[int, ...]]]] = {"points": ("float32", (478, 3))}

    def __init__(self, settings: EngineSettings, finder: FaceFinder | None) -> None:
        assert finder is not None
        self._finder = finder

    @cached_property
    def _shapes(self) -> Blendshapes:
        return Blendshapes(MeshTopology(self._finder.triangles))

    def is_possible(self, name: str, value: NDArray[Any]) -> bool:
        return bool((np.abs(value) < 1e5).all() and np.ptp(value, axis=0).min() > 1e-2)

    def reader(self, options: Options) -> SteadyReader:
        return SteadyReader(self._finder.triangles)

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> MeshPortrait:
        assert view.face is not None
        state = previous.video_state if isinstance(previous, MeshPortrait) else None
        if video:
            state = state or VideoState(self.reader(options), Head.of(view.face.points).eyes)
            view = replace(view, face=Face(state.reader.read(view)["points"]))
        return MeshPortrait(view, options, self._shapes, self._finder, state if video else None)
