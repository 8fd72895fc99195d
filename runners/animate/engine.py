"""What the pipeline asks of an engine.

    driving frame -> Reader.read -> Motion ----+
                                               +-> Portrait.aim -> smoothing -> Portrait.draw
    source frame -> Engine.prepare -> Portrait +

The pipeline finds and tracks faces, places the crops, picks the reference frame, holds the motion
while a face is absent, smooths, and joins several faces. `read` runs on one thread and the rest
on others, so an engine keeps no state of a job outside its readers and portraits.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .options import Options, Pose

if TYPE_CHECKING:
    from .tracking import Face

CROP = 512
"""A crop's side in pixels."""

Image = NDArray[np.uint8]
"""(height, width, 3) RGB. A source and its canvas may have alpha as a fourth channel."""

Matrix = NDArray[np.float64]
"""(2, 3), from the picture's pixels to the crop's. Pixel centres lie at whole coordinates."""

Motion = dict[str, NDArray[Any]]
"""All that is kept of a driving frame, and what a motion file stores: see `Engine.layout`."""

Target = dict[str, NDArray[Any]]
"""Where a portrait should go. Float arrays are smoothed over time, entry by entry."""

UNSMOOTHED = "raw_"
"""An array of a target whose name begins with this is not smoothed."""


@dataclass(frozen=True)
class View:
    """One face in one frame."""

    image: Image
    face: Face | None
    """None only for an engine that does without: in a ready crop, or in a box given by hand."""
    crop: Matrix
    time: float = 0.0
    """In seconds."""
    restarted: bool = True
    """Earlier frames say nothing of this one: it follows the start, a cut or a loss."""


class Reader(Protocol):
    """Measures one driving face, frame after frame."""

    def read(self, view: View) -> Motion: ...


class Portrait(Protocol):
    """One face of one source frame, with all that is constant for it."""

    def aim(self, motion: Motion, reference: Motion | None) -> Target:
        """Combine the driver's motion with the source's.

        `reference` is the driver's neutral frame. It is None for a driving still, whose
        expression counts from a neutral face and whose pose, if relative, is left out.
        """
        ...

    def edit(self, pose: Pose) -> Target: ...

    def draw(self, target: Target, canvas: Image) -> Image | None:
        """Paint the face on `canvas`, a copy of the source, and change nothing outside the crop.

        An engine that draws a crop first returns it. Otherwise the crop is cut from the canvas.
        """
        ...


class Engine(Protocol):
    name: str
    device: str
    needs_face: bool
    """It works from landmarks, so neither a ready crop nor a bare box is enough."""
    reads_crop: bool
    """It measures motion in the driver's crop, whose box must be steady over each shot."""
    reach: float
    """The square that it is given, and may change, has this many times the side of the crop."""
    layout: Mapping[str, tuple[str, tuple[int, ...]]]
    """The type and shape of each array that a motion may hold."""

    def refuses(self, options: Options) -> list[str]:
        """The names of the options that it can't honour as they are set."""
        ...

    def required(self, options: Options) -> list[str]:
        """The arrays of `layout` that a motion must hold under these options."""
        ...

    def reader(self, options: Options) -> Reader: ...

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> Portrait:
        """`previous` is the same face in the frame before.

        A source `video` keeps its own place and size: the driver's shift and zoom are left out.
        """
        ...
