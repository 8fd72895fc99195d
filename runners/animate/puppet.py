"""Draws one portrait again and again from hand controls."""

from __future__ import annotations

from .arguments import naming_arguments
from .call import Call
from .images import Image
from .media.inputs import Input
from .pipeline.inputs import open_driver, open_source
from .pipeline.job import Job
from .render.renderer import Painter


class Puppet:
    """A portrait that is prepared once. Get it from `Animator.puppet`. Threads may share it."""

    def __init__(self, call: Call, source: Input) -> None:
        call.options.refuse(["start", "duration", "audio"], "needs a driver")
        call.options.refuse(["idle"], "gives a video; use `animate` or `frames`")
        builder = open_source(call, source, still_for="editing by hand")
        Job(call, builder, open_driver(call, None)).prepare()
        self._call, self._scene, self._warned = call, builder.still_scene, False

    def warn_again(self) -> None:
        """Have the next `draw` past an engine's limit warn of it, though an earlier one has."""
        self._warned = False

    @naming_arguments()
    def draw(self, **controls: float | None) -> Image:
        """Return the portrait with these controls, as a new (height, width, 3) uint8 RGB array.

        They are `pitch`, `yaw`, `roll`, `eyes`, `lips`, `smile`, `brows`, `wink`, `blink`, `pout`,
        `gaze_x` and `gaze_y`. One that is left out is as `Animator.puppet` was given it.
        """
        call, chosen = self._call, self._call.controls.updated(controls)
        call.engine.check(call.options, chosen, still_by_video=True)
        call.load(chosen)
        # A slider that is held past a limit would repeat the warning with every frame.
        self._warned = self._warned or self._scene.warn_of_shortfalls(chosen)
        targets = [face.edit(chosen) if face else None for face in self._scene.portraits]
        return Painter(call.options).paint(self._scene, targets, [])
