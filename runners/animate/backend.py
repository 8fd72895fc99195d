"""Chooses an engine, and loads its models when they are first needed."""

from __future__ import annotations

import logging
import os
import threading
from pathlib import Path

from ..._common.errors import ModelError, UsageError
from ..._common.progress import Monitor
from ...ops.arrays.placement import resolve
from ...ops.core.device import PRECISIONS
from .engine import Engine
from .liveportrait.engine import LivePortraitEngine
from .liveportrait.networks import Networks
from .options import Options, Pose
from .tracking import FaceFinder

log = logging.getLogger("voxwarp")

ENGINES = ("auto", "liveportrait", "mesh")
_DRIVING_CROP = ("crop_driving", "driving_crop_scale", "driving_crop_x", "driving_crop_y")


class Backend:
    def __init__(
        self,
        engine: str,
        device: str,
        precision: str,
        weights: str | os.PathLike[str] | None,
        animal: bool,
    ) -> None:
        if engine not in ENGINES:
            raise UsageError(f"--engine is {engine!r}; it must be one of {', '.join(ENGINES)}")
        if precision not in PRECISIONS:
            raise UsageError(f"--precision is {precision!r}; it must be {' or '.join(PRECISIONS)}")
        if engine == "mesh" and (animal or device.startswith("cuda")):
            option = "--animal" if animal else f"--device {device}"
            raise UsageError(f"the mesh engine can't honour {option}; use --engine liveportrait")
        if weights is not None and not Path(weights).expanduser().is_dir():
            raise ModelError(f"{weights}: the weights folder does not exist")
        self.device = resolve("cpu" if (engine, device) == ("mesh", "auto") else device)
        self.name, self.animal, self._weights = engine, animal, weights
        self._precision, self._notice = precision, ""
        if engine == "auto":
            self.name, self._notice = _choose(self.device, weights is not None, animal)
        elif engine == "liveportrait":
            self._notice = f"Using LivePortrait on {self.device}"
        self._lock = threading.RLock()
        self._finder: FaceFinder | None = None
        self._engine: Engine | None = None

    def engine(self, options: Options, monitor: Monitor) -> Engine:
        """The engine, if it can honour these options."""
        with self._lock:
            engine = self._engine = self._engine or self._create(monitor)
        refused = engine.refuses(options)
        if not engine.reads_crop:
            refused += [name for name in options.changed() if name in _DRIVING_CROP]
        if refused and self.animal:
            raise UsageError(f"{options.flag(refused[0])} does not go with --animal")
        if refused:
            raise UsageError(
                f"the {self.name} engine can't honour {options.flag(refused[0])}; "
                "use --engine liveportrait"
            )
        if self.animal and options.crop and isinstance(options.face, int | str):
            raise UsageError("--animal needs the face's box, as --face LEFT,TOP,RIGHT,BOTTOM")
        return engine

    def finder(self, wanted: bool, monitor: Monitor) -> FaceFinder | None:
        """The tracker, if it is wanted or the engine can't do without."""
        return self._loaded_finder(monitor) if wanted or self.name == "mesh" else None

    def _loaded_finder(self, monitor: Monitor) -> FaceFinder:
        with self._lock:
            if self._finder is None and self._weights is not None:
                try:
                    self._finder = FaceFinder(self._weights, monitor)
                except ModelError:
                    if self.name == "mesh":  # LivePortrait's folder need not hold the tracker
                        raise
            self._finder = self._finder or FaceFinder(None, monitor)
            return self._finder

    def load(self, options: Options, pose: Pose | None, monitor: Monitor) -> None:
        """Get ready to draw. The inputs have passed their checks, so the engine is named now."""
        notice, self._notice = self._notice, ""
        if notice:
            log.info(notice)
        if isinstance(self._engine, LivePortraitEngine):
            self._engine.load(options, pose, monitor)

    def _create(self, monitor: Monitor) -> Engine:
        if self.name == "liveportrait":
            networks = Networks(self._weights, self.device, self._precision, self.animal)
            return LivePortraitEngine(networks, self.device, animal=self.animal)
        from .mesh import MeshEngine

        return MeshEngine(self._loaded_finder(monitor))


def _choose(device: str, has_weights: bool, animal: bool) -> tuple[str, str]:
    if animal:
        return "liveportrait", f"Using LivePortrait's animal model on {device}"
    if device != "cpu" or has_weights:
        return (
            "liveportrait",
            f"Using LivePortrait on {device}; --engine mesh is quicker but plainer",
        )
    return "mesh", (
        "Using the mesh engine on cpu; --engine liveportrait looks better, "
        "but takes seconds a frame without a GPU"
    )
