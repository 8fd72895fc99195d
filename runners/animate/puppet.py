"""One portrait, drawn again and again from hand controls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._common.errors import UsageError
from .images import Image
from .options import Controls, Options, plain_values
from .render.renderer import Painter
from .render.scenes import Scene


class Puppet:
    """A portrait that is prepared once. Get it from `Animator.puppet`. Threads may share it."""

    def __init__(
        self, scene: Scene, options: Options, usual: Controls, load: Callable[[Controls], None]
    ) -> None:
        self._scene, self._options, self._usual, self._load = scene, options, usual, load
        self._warned = False

    def draw(self, **controls: float | None) -> Image:
        """The portrait with these controls, as a (height, width, 3) uint8 RGB array to keep.

        They are `pitch`, `yaw`, `roll`, `eyes`, `lips`, `smile`, `brows`, `wink`, `pout`, `gaze_x`
        and `gaze_y`. One that is left out is as `Animator.puppet` was given it, or else at rest.
        """
        if unknown := [name for name in controls if name not in vars(self._usual)]:
            known = ", ".join(vars(self._usual))
            raise UsageError(f"unknown control {unknown[0]!r}; the controls are {known}")
        chosen = replace(self._usual, **plain_values(controls))
        self._load(chosen)
        # A slider that is held past a limit would repeat the warning with every frame.
        self._warned = self._warned or self._scene.warn_of_shortfalls(chosen)
        targets = self._scene.edit(chosen, [None] * len(self._scene.portraits))
        return Painter(self._options).paint(self._scene, targets, [])
