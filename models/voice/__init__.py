"""Lip shapes from speech: the first layers of Whisper's encoder, and a small head of our own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache import cached_graph

if TYPE_CHECKING:
    import onnx

ENCODER, HEAD = "model.safetensors", "voice.npz"
TRACKS = ("opening", "rounding", "closure", "speech")
"""What the head gives. The opening is the lips' gap over their width; rounding is from -1 to 1.

The last two are logits: that the lips meet for p, b or m, and that somebody is speaking.
"""


def lips_graph(files: Mapping[str, Path]) -> Path:
    """Return the graph from `samples` (1, 1, n), at most 30 s, to `tracks` (1, 4, n / 320)."""

    def build() -> onnx.ModelProto:
        from . import builder

        return builder.build(files[ENCODER], files[HEAD])

    return cached_graph("voice", [files[ENCODER], files[HEAD]], build)
