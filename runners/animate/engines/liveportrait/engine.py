"""LivePortrait, as the pipeline sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import UsageError
from ....._common.progress import Monitor
from .....ops.arrays.placement import has_own_memory
from ...options import Controls, Options
from ...tracking import FaceFinder
from ..protocol import Engine, EngineSettings, Motion, Portrait, View
from .controls import EXPRESSIONS
from .keypoints import LAYOUT, POSE
from .networks import DRAWING, LANDMARKS, Networks
from .portrait import AnimalPortrait, NeuralPortrait
from .template import read_template

_HUMANS_ONLY = (
    *("relative", "region", "crop_rotation", "eyes", "lips", *EXPRESSIONS),
    *("retarget_eyes", "retarget_lips", "normalize_lips", "steady_eyes"),
)


class LivePortraitEngine(Engine):
    name = "liveportrait"
    merit = "looks better, but takes seconds a frame without a GPU"
    uses_gpu = draws_animals = reads_crop = True
    layout = LAYOUT
    read_foreign = staticmethod(read_template)

    def __init__(self, settings: EngineSettings, finder: FaceFinder | None = None) -> None:
        self._networks, self._animal = Networks(settings), settings.animal
        self.title = "LivePortrait's animal model" if settings.animal else "LivePortrait"

    @staticmethod
    def suits(settings: EngineSettings) -> bool:
        return settings.animal or settings.weights is not None or has_own_memory(settings.device)

    def load(self, options: Options, controls: Controls, monitor: Monitor) -> None:
        """Get the networks that these options need, and no others."""
        eyes = options.retarget_eyes or options.steady_eyes or controls.eyes is not None
        lips = options.retarget_lips or options.normalize_lips or controls.lips is not None
        used = {"stitching": options.stitching, "eyes": eyes, "lips": lips, LANDMARKS: eyes or lips}
        self._networks.load([*filter(used.get, used), *DRAWING], monitor)

    def check(self, options: Options, controls: Controls, *, still_by_video: bool) -> None:
        if not self._animal:
            return
        if not still_by_video:
            raise UsageError("--animal needs a still as the source and a video as the driver")
        options.refuse(_HUMANS_ONLY, "does not go with --animal")
        controls.refuse(_HUMANS_ONLY, "does not go with --animal")
        if options.crop and isinstance(options.face, int | str):
            raise UsageError("--animal needs the face's box, as --face LEFT,TOP,RIGHT,BOTTOM")

    def is_possible(self, name: str, value: NDArray[Any]) -> bool:
        return bool((np.abs(value) < 100).all() and (name != "scale" or value.min() > 1e-3))

    def required(self, options: Options) -> list[str]:
        return [*POSE, *["eyes"] * options.retarget_eyes, *["lips"] * options.retarget_lips]

    def reader(self, options: Options) -> _KeypointReader:
        return _KeypointReader(self._networks, options.retargets)

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> NeuralPortrait:
        first = previous.first or previous if isinstance(previous, NeuralPortrait) else None
        kind = AnimalPortrait if self._animal else NeuralPortrait
        return kind(self._networks, view, options, video=video, first=first)


@dataclass(frozen=True)
class _KeypointReader:
    networks: Networks
    with_ratios: bool

    def read(self, view: View) -> Motion:
        measured = self.networks.motion(view)
        motion = {name: measured[name] for name in POSE}
        return motion | self.networks.openness(view) if self.with_ratios else motion
