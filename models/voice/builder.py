"""Writes the graph of the voice model. Whisper is by OpenAI (MIT licence)."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from ..checkpoint import read_checkpoint
from ..graph import GraphBuilder, Weights
from .timing import SAMPLE_RATE, STEP


class EncoderSize(NamedTuple):
    width: int
    heads: int
    layers: int
    """How many of the first ones are run."""


_TINY = EncoderSize(width=384, heads=6, layers=2)
_FOURIER, _BANDS = 400, 80
FEATURES = _TINY.layers * _TINY.width
HEAD_BLOCKS = 2


def build(encoder: Path, head: Path | None, size: EncoderSize = _TINY) -> onnx.ModelProto:
    """Without a `head`, the graph gives `features` (1, layers * width, steps), to train on."""
    prefix = "model.encoder."
    tensors = {k.removeprefix(prefix): v for k, v in read_checkpoint(encoder).items()}
    if head:
        with np.load(head, allow_pickle=False) as stored:
            tensors |= {f"head.{name}": stored[name] for name in stored}
    g = GraphBuilder("voice", Weights(tensors, encoder))
    x = _features(g, _log_mel(g, g.input("samples", (1, 1, "samples"))), size)
    if head:
        x = g.conv(x, "head.first")
        for block in range(HEAD_BLOCKS):
            x = g.op("Add", x, g.conv(g.op("Gelu", x), f"head.blocks.{block}"))
        x = g.conv(g.op("Gelu", x), "head.last")
    g.output(x, "tracks" if head else "features")
    return g.model(all_weights_used=False)


def _log_mel(g: GraphBuilder, samples: str) -> str:
    """Compute Whisper's spectrogram. The Fourier transform is a convolution."""
    phases = 2 * np.pi * np.arange(_FOURIER) / _FOURIER
    angles = np.outer(np.arange(_FOURIER // 2 + 1), phases)
    basis = np.vstack([np.cos(angles), np.sin(angles)]) * (1 - np.cos(phases)) / 2
    padding = [_FOURIER // 2, _FOURIER // 2 - 1]
    parts = g.op("Conv", samples, basis[:, None], strides=[STEP // 2], pads=padding)
    power = g.op("MatMul", np.tile(_mel_filters(), 2), g.op("Mul", parts, parts))
    level = g.op("Div", g.op("Log", g.op("Max", power, 1e-10)), np.log(10))
    level = g.op("Max", level, g.op("Sub", g.op("ReduceMax", level), 8.0))
    return g.op("Add", g.op("Div", level, 4.0), 1.0)


def _mel_filters() -> NDArray[np.float64]:
    """Return triangles of equal area on Slaney's mel scale, which is linear below 1 kHz."""
    mels = np.linspace(0, 15 + 27 * np.log(SAMPLE_RATE / 2000) / np.log(6.4), _BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(_FOURIER, 1 / SAMPLE_RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners])


def _features(g: GraphBuilder, mel: str, size: EncoderSize) -> str:
    """Run the encoder's first layers, and join their normalised results."""
    x = g.op("Gelu", g.conv(mel, "conv1", shape=(size.width, _BANDS, 3)))
    x = g.transpose(g.op("Gelu", g.conv(x, "conv2", stride=2)), 0, 2, 1)
    positions = g.weights.take("embed_positions.weight", (None, size.width))
    x = g.op("Add", x, g.op("Slice", positions, [0], g.op("Shape", x, start=1, end=2)))
    results = []
    for layer in (f"layers.{number}" for number in range(size.layers)):
        normal = g.layer_norm(x, f"{layer}.self_attn_layer_norm", size.width)
        x = g.op("Add", x, _attention(g, normal, f"{layer}.self_attn", size))
        wide = g.linear(g.layer_norm(x, f"{layer}.final_layer_norm", size.width), f"{layer}.fc1")
        x = g.op("Add", x, g.linear(g.op("Gelu", wide), f"{layer}.fc2"))
        results.append(g.op("LayerNormalization", x, np.ones(size.width), axis=-1))
    return g.transpose(g.concat(results, axis=2), 0, 2, 1)


def _attention(g: GraphBuilder, x: str, name: str, size: EncoderSize) -> str:
    depth = size.width // size.heads
    query, key, value = (
        g.reshape(g.linear(x, f"{name}.{part}_proj"), (1, -1, size.heads, depth)) for part in "qkv"
    )
    query = g.op("Mul", g.transpose(query, 0, 2, 1, 3), depth**-0.5)
    weights = g.op("Softmax", g.op("MatMul", query, g.transpose(key, 0, 2, 3, 1)), axis=-1)
    mixed = g.transpose(g.op("MatMul", weights, g.transpose(value, 0, 2, 1, 3)), 0, 2, 1, 3)
    return g.linear(g.reshape(mixed, (1, -1, size.width)), f"{name}.out_proj")
