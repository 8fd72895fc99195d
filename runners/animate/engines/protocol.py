"""What the pipeline asks of an engine.

The pipeline finds and tracks faces, places the crops, picks the reference frame, holds the motion
while a face is absent, smooths, and joins several faces. `read` runs on one thread and the rest
on others, so an engine keeps no state of a job outside its readers and portraits.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Protocol, runtime_checkable

from numpy.typing import NDArray

from ...._common.progress import Monitor
from ..geometry import Matrix
from ..images import Image
from ..media.file import InputFile
from ..options import Controls, Options
from ..tracking import Face, FaceFinder

Motion = dict[str, NDArray[Any]]
"""All that is kept of a driving frame. A motion file stores the arrays of `Engine.layout`."""

Target = dict[str, NDArray[Any]]
"""Where a portrait should go. Float arrays are smoothed over time, entry by entry."""

UNSMOOTHED = "raw_"
"""An array of a target whose name begins with this is not smoothed."""

ForeignMotion = tuple[list[Motion], Fraction]
"""One face's motion from another program's file, and its steady frame rate."""


@dataclass(frozen=True)
class View:
    """One face in one frame."""

    image: Image
    face: Face | None
    """The landmarks. An engine that does without may get None, for a ready crop or a bare box."""
    crop: Matrix
    time: float = 0.0  # in seconds
    restarted: bool = True
    """Whether this frame follows the start, a cut or a loss, so that earlier ones don't count."""
    others: Sequence[Face] = ()
    """The other faces of a source frame that are animated too."""


@dataclass(frozen=True)
class EngineSettings:
    """What an `Animator` is made with. `device` is "cpu" or "cuda:N"."""

    device: str = "cpu"
    precision: str = "fp32"
    weights: str | os.PathLike[str] | None = None
    animal: bool = False


class MotionReader(Protocol):
    """Measures one driving face, frame after frame."""

    def read(self, view: View) -> Motion: ...


class Portrait(Protocol):
    """One face of one source frame, with all that is constant for it."""

    area: tuple[slice, slice] | None = None
    """The rows and columns in which `draw` sets all pixels and reads none, if there are such."""

    def aim(self, motion: Motion, reference: Motion | None, origin: Motion | None = None) -> Target:
        """Combine the driver's motion with the source's.

        `reference` is the driver's neutral frame. It is None for a driving still, whose
        expression counts from a neutral face and whose pose, if relative, is left out.
        `origin`, if given, is the frame that pose counts from instead.
        """

    def edit(self, controls: Controls, driven: Target | None = None) -> Target:
        """Return the target that the hand controls set, with the result of `aim` on top."""

    def shortfalls(self, controls: Controls) -> list[str]:
        """Return a warning for each control that this face can't follow in full."""
        return []

    def begin(self, target: Target) -> bool:
        """Queue a frame on a GPU, and return whether it did. `draw` later gets this target."""
        return False

    def draw(self, target: Target, canvas: Image) -> Image | None:
        """Paint the face on `canvas`, a copy of the source, and change nothing outside the crop.

        An engine that draws a crop first returns it. Otherwise the crop is cut from the canvas.
        """


@runtime_checkable
class DrawsLayer(Protocol):
    """A portrait that can share a canvas. All are erased first, and then all are drawn."""

    def erase(self, canvas: Image) -> None:
        """Replace the person in a copy of the source by what lies behind them."""

    def draw_over(self, target: Target, canvas: Image) -> None:
        """Paint the person, and leave what the canvas shows around them."""


class MotionFormat(Protocol):
    """What a motion file needs to know of the motion that it holds."""

    name: ClassVar[str]
    """What the file stores. For an engine, this is the NAME of `--engine NAME`."""
    layout: ClassVar[Mapping[str, tuple[str, tuple[int, ...]]]]
    """The type and shape of each array that a stored motion may hold."""

    def is_possible(self, name: str, value: NDArray[Any]) -> bool:
        """Tell whether an array of a stored motion could have been measured."""

    def required(self, options: Options) -> list[str]:
        """Name the arrays of `layout` that a motion must hold under these options."""
        return list(self.layout)


class Engine(MotionFormat, Protocol):
    """A way to draw moving faces. Threads share one, and all slow work waits for `load`."""

    title: str
    """The end of the message "Using ..."."""
    merit: ClassVar[str]
    """The end of the hint "--engine NAME ...", for a user who was given another engine."""
    uses_gpu: ClassVar[bool] = False
    draws_animals: ClassVar[bool] = False
    needs_face: ClassVar[bool] = False
    """Whether it works from landmarks, so that neither a ready crop nor a bare box is enough."""
    reads_crop: ClassVar[bool] = False
    """Whether it measures motion in the driver's crop, whose box must be steady over each shot."""
    reach: ClassVar[float] = 1.0
    """The square that it is given, and may change, has this many times the side of the crop."""

    def __init__(self, settings: EngineSettings, finder: FaceFinder | None) -> None:
        """Make the engine. One that `needs_face` always gets a `finder`."""

    @staticmethod
    def suits(settings: EngineSettings) -> bool:
        """Tell whether `--engine auto` may choose this engine."""
        return True

    @staticmethod
    def read_foreign(file: InputFile) -> ForeignMotion | None:
        """Read another program's motion file, or return None if this engine knows no such."""
        return None

    def check(self, options: Options, controls: Controls, *, still_by_video: bool) -> None:
        """Raise `UsageError` for options or kinds of input that this engine can't honour."""

    def load(self, options: Options, controls: Controls, monitor: Monitor) -> None:
        """Fetch what this work needs. It is called once the inputs have passed their checks."""

    def reader(self, options: Options) -> MotionReader: ...

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> Portrait:
        """Make a source face ready to be drawn. `previous` is the same face in the frame before.

        A source `video` keeps its own place and size: the driver's shift and zoom are left out.
        """
