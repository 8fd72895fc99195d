"""The models that an `Animator` keeps, and what the parts of one of its calls share."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from ..._common.errors import ModelError, UsageError
from ..._common.progress import Monitor
from ...ops.arrays.placement import resolve
from ...ops.core.device import PRECISIONS
from .engines.protocol import Engine, EngineSettings
from .engines.registry import ENGINES, all_engines, engine_class, flags_for
from .images import Image
from .media.file import as_file
from .media.frame import TimeSpan
from .media.inputs import open_background
from .media.sound import SoundFile
from .options import Controls, Options, check_choice
from .threads import Stopwatch
from .tracking import FaceFinder

log = logging.getLogger("voxwarp")

_DRIVING_CROP = ("crop_driving", "driving_crop_scale", "driving_crop_x", "driving_crop_y")


class Models:
    """Chooses an engine, and holds it and the face tracker once a call has needed them."""

    def __init__(self, name: str, settings: EngineSettings) -> None:
        """Check the choices, and settle a device of "auto" or "cuda"."""
        check_choice("engine", name, ("auto", *ENGINES))
        check_choice("precision", settings.precision, PRECISIONS)
        device, self._automatic = settings.device, name == "auto"
        if not self._automatic:
            self.kind = engine_class(name)
            if settings.animal:
                self.require("--animal", lambda engine: engine.draws_animals)
            if device.startswith("cuda"):
                self.require(f"--device {device}", lambda engine: engine.uses_gpu)
            device = "cpu" if device == "auto" and not self.kind.uses_gpu else device
        if settings.weights is not None and not Path(settings.weights).expanduser().is_dir():
            raise ModelError(f"{settings.weights}: the weights folder does not exist")
        self.settings = replace(settings, device=resolve(device))
        if self._automatic:
            self.kind = next(engine for engine in all_engines() if engine.suits(self.settings))
        self._announced, self._lock = False, threading.RLock()
        self._finder: FaceFinder | None = None
        self._engine: Engine | None = None

    def engine(self, monitor: Monitor) -> Engine:
        """Return the engine, without loading its networks."""
        with self._lock:
            finder = self.finder(monitor) if self.kind.needs_face else None
            self._engine = self._engine or self.kind(self.settings, finder)
            return self._engine

    def finder(self, monitor: Monitor) -> FaceFinder:
        with self._lock:
            try:
                self._finder = self._finder or FaceFinder(self.settings.weights, monitor)
            except ModelError:
                if self.kind.needs_face or self.settings.weights is None:
                    raise
                self._finder = FaceFinder(None, monitor)  # The folder holds only the engine's.
            return self._finder

    def announce(self, title: str) -> None:
        """Tell the user, once, which engine runs, and what the others would offer."""
        if not self._announced:
            self._announced = True
            offer = self._automatic and not self.settings.animal
            others = [other for other in all_engines() if offer and other is not self.kind]
            offers = "".join(f"; --engine {other.name} {other.merit}" for other in others)
            log.info("Using %s on %s%s", title, self.settings.device, offers)

    def require(self, flag: str, able: Callable[[type[Engine]], bool]) -> None:
        if not able(self.kind):
            name = self.kind.name
            raise UsageError(f"the {name} engine can't honour {flag}; use {flags_for(able)}")


@dataclass
class Call:
    """The choices of one call of an `Animator`, and the models that serve it."""

    models: Models
    options: Options
    controls: Controls
    monitor: Monitor
    rate: Fraction
    """The frame rate of inputs that have none of their own."""
    watch: Stopwatch = field(default_factory=Stopwatch)

    @cached_property
    def engine(self) -> Engine:
        for name in self.options.changed():
            if name in _DRIVING_CROP:
                self.models.require(self.options.flag(name), lambda engine: engine.reads_crop)
        return self.models.engine(self.monitor)

    @cached_property
    def span(self) -> TimeSpan:
        return TimeSpan.of(self.options.start, self.options.duration)

    @cached_property
    def sound(self) -> SoundFile | None:
        """The sound that was given apart from the inputs."""
        file = as_file(self.options.audio_file, "audio")
        return SoundFile(file, self.span) if file else None

    @cached_property
    def background(self) -> Image | None:
        return open_background(self.options.background)

    def finder(self, wanted: bool) -> FaceFinder | None:
        """Return the tracker, if it is wanted or the engine can't do without."""
        return self.models.finder(self.monitor) if wanted or self.engine.needs_face else None

    def load(self, controls: Controls) -> None:
        """Have the engine fetch the networks that it needs for the options and these controls."""
        self.models.announce(self.engine.title)
        self.engine.load(self.options, controls, self.monitor)
