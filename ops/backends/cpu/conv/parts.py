"""Channels-last tensors as the CPU kernels read and write them (conv/source.h, conv/output.h)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....core.arrays import triple
from ....core.program import Array
from ....graph.editor import Editor
from ..launch import Arguments, buffer

Activation = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Pointwise:
    """This stands for `activation(x * scale + shift)`.

    `affine` is an array of shape (2, channels), or the name of a tensor that holds one for each
    image. `limit` is a size that no scaled and shifted value exceeds, if one is known.
    """

    affine: Array | str | None = None
    activation: Activation = field(default_factory=dict)
    limit: float | None = None

    @property
    def is_linear(self) -> bool:
        return not self.activation.get("activation")

    @property
    def is_identity(self) -> bool:
        return self.is_linear and self.affine is None

    def arguments(self, editor: Editor, images: int) -> Arguments:
        name = self.affine
        if isinstance(name, np.ndarray):
            name, images = editor.constant(name, np.float32).name, 1
        return {
            "affine": buffer(name),
            "affine_images": images,
            "limit": self.limit,
            "activation": self.activation.get("activation", ""),
            "alpha": self.activation.get("alpha", 0.0),
            "beta": self.activation.get("beta", 0.0),
            "slopes": list(self.activation.get("slopes", ())) or None,
        }


@dataclass(frozen=True, eq=False)
class Part:
    """A part is a stored tensor, with the upsampling and activation that its reader must apply.

    A list of parts stands for their concatenation along the channels.
    """

    name: str
    shape: tuple[int, ...]  # As stored.
    factors: tuple[int, ...] = (1, 1, 1)
    pointwise: Pointwise = field(default_factory=Pointwise)
    origin: tuple[int, ...] = (0, 0, 0)  # Where it begins amid zeros. Only `combine` takes others.

    @property
    def channels(self) -> int:
        return self.shape[-1]

    def upsampled(self, factors: Sequence[int]) -> Part:
        return replace(self, factors=tuple(np.multiply(self.factors, triple(factors)).tolist()))

    def scaled(self, affine: Array) -> Part:
        """Add a scale and shift to a part whose `pointwise` is linear and constant."""
        if isinstance(before := self.pointwise.affine, np.ndarray):
            affine = np.stack([before[0] * affine[0], before[1] * affine[0] + affine[1]])
        return replace(self, pointwise=Pointwise(affine))

    def activated(self, activation: Activation) -> Part:
        """Add an activation to a part that has none yet."""
        return replace(self, pointwise=replace(self.pointwise, activation=activation))

    def arguments(self, editor: Editor) -> Arguments:
        return {
            "x": buffer(self.name),
            "images": self.shape[0],
            "channels": self.channels,
            "size": triple(self.shape[1:-1]),
            "factors": list(self.factors),
            "origin": list(self.origin),
            **self.pointwise.arguments(editor, self.shape[0]),
        }


@dataclass(frozen=True, eq=False)
class Output:
    """This says how a kernel finishes and stores its sums.

    With a `gain_bias`, the sums are gains that multiply `other`. Without one, `other` is added to
    them.
    """

    name: str | None
    shape: tuple[int, ...]
    pointwise: Pointwise = field(default_factory=Pointwise)
    other: Part | None = None
    gain_bias: Array | None = None
    has_offsets: bool = False

    def arguments(self, editor: Editor, gain: float = 1) -> Arguments:
        """Return the kernel's arguments. No sum is larger than `gain` times the largest input."""
        return {
            "y": buffer(self.name),
            "gain": gain,
            "moments": None,
            "images": self.shape[0],
            "channels": self.shape[-1],
            "size": triple(self.shape[1:-1]),
            "other": self.other and self.other.arguments(editor),
            "gain_bias": None if self.gain_bias is None else self.gain_bias.tolist(),
            "has_offsets": self.has_offsets,
            **self.pointwise.arguments(editor, self.shape[0]),
        }
