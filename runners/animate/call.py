"""What the parts of one call share."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from ..._common.progress import Monitor
from .engines.loader import EngineLoader
from .engines.protocol import Engine
from .images import Image
from .media.background import open_background
from .media.file import as_file
from .media.frame import TimeSpan
from .media.sound import SoundFile
from .options import Controls, Options
from .threads import Stopwatch


@dataclass
class Call:
    """The choices of one call of an `Animator`, and the models that serve it."""

    loader: EngineLoader
    options: Options
    controls: Controls
    monitor: Monitor
    rate: Fraction
    """The frame rate of inputs that have none of their own."""
    watch: Stopwatch = field(default_factory=Stopwatch)

    @cached_property
    def engine(self) -> Engine:
        return self.loader.engine(self.options, self.monitor)

    @cached_property
    def span(self) -> TimeSpan:
        return TimeSpan.of(self.options.start, self.options.duration)

    @cached_property
    def sound(self) -> SoundFile | None:
        """The sound that was given apart from the inputs."""
        file = as_file(self.options.audio_file, "audio")
        return SoundFile(file) if file else None

    @cached_property
    def background(self) -> Image | None:
        given = self.options.background
        return None if given is None else open_background(given)

    def load(self, controls: Controls) -> None:
        """Have the engine fetch the networks that it needs for the options and these controls."""
        self.loader.load(self.options, controls, self.monitor)
