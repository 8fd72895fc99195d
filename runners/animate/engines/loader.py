"""Chooses an engine, and loads its models when they are first needed."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...._common.errors import ModelError, UsageError
from ...._common.progress import Monitor
from ....ops.arrays.placement import resolve
from ....ops.core.device import PRECISIONS
from ..options import Controls, Options
from ..tracking import FaceFinder
from .protocol import Engine, EngineSettings
from .registry import ENGINES, all_engines, engine_class, flags_for

log = logging.getLogger("voxwarp")

_DRIVING_CROP = ("crop_driving", "driving_crop_scale", "driving_crop_x", "driving_crop_y")


class EngineLoader:
    """Holds one engine and the face tracker. Threads may share it."""

    def __init__(self, name: str, settings: EngineSettings) -> None:
        """Check the choices, and settle a device of "auto" or "cuda"."""
        if name not in (names := ("auto", *ENGINES)):
            raise UsageError(f"--engine is {name!r}; it must be one of {', '.join(names)}")
        if settings.precision not in PRECISIONS:
            choices = " or ".join(PRECISIONS)
            raise UsageError(f"--precision is {settings.precision!r}; it must be {choices}")
        device, self._automatic = settings.device, name == "auto"
        if not self._automatic:
            self.kind = engine_class(name)
            if settings.animal:
                self._require("--animal", lambda engine: engine.draws_animals)
            if device.startswith("cuda"):
                self._require(f"--device {device}", lambda engine: engine.uses_gpu)
            device = "cpu" if device == "auto" and not self.kind.uses_gpu else device
        if settings.weights is not None and not Path(settings.weights).expanduser().is_dir():
            raise ModelError(f"{settings.weights}: the weights folder does not exist")
        self.settings = replace(settings, device=resolve(device))
        if self._automatic:
            self.kind = next(engine for engine in all_engines() if engine.suits(self.settings))
        self._announced = False
        self._lock = threading.RLock()
        self._finder: FaceFinder | None = None
        self._engine: Engine | None = None

    def engine(self, options: Options, monitor: Monitor) -> Engine:
        """Return the engine without loading its models, or refuse options that it lacks."""
        for name in options.changed():
            if name in _DRIVING_CROP:
                self._require(options.flag(name), lambda engine: engine.reads_crop)
        with self._lock:
            self._engine = self._engine or self.kind(self.settings, self.finder(False, monitor))
            return self._engine

    def finder(self, wanted: bool, monitor: Monitor) -> FaceFinder | None:
        """Return the tracker, if it is wanted or the engine can't do without."""
        if not (wanted or self.kind.needs_face):
            return None
        with self._lock:
            if self._finder is None and self.settings.weights is not None:
                try:
                    self._finder = FaceFinder(self.settings.weights, monitor)
                except ModelError:
                    if self.kind.needs_face:  # another engine's folder need not hold the tracker
                        raise
            self._finder = self._finder or FaceFinder(None, monitor)
            return self._finder

    def load(self, options: Options, controls: Controls, monitor: Monitor) -> None:
        """Load the models, and tell the user which engine runs. Call it once inputs are checked."""
        engine = self.engine(options, monitor)
        if not self._announced:
            self._announced = True
            offer = self._automatic and not self.settings.animal
            others = [other for other in all_engines() if offer and other is not self.kind]
            offers = "".join(f"; --engine {other.name} {other.merit}" for other in others)
            log.info("Using %s on %s%s", engine.title, self.settings.device, offers)
        engine.load(options, controls, monitor)

    def _require(self, flag: str, able: Callable[[type[Engine]], bool]) -> None:
        if not able(self.kind):
            raise UsageError(
                f"the {self.kind.name} engine can't honour {flag}; use {flags_for(able)}"
            )
