"""volume, source and driving keypoints -> features (1, 256, 64, 64).

Slot 0 is the background, and each other slot shifts the volume by one keypoint's motion. An
hourglass weighs the 22 shifts at each cell, and the volume is sampled along their mean.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from ..graph import GraphBuilder, Weights
from .layers import KEYPOINTS, VOLUME, conv_norm_relu

_DENSE = "dense_motion_network"
_CELLS = VOLUME[2:]
_SLOTS = 22
_SHARPNESS = np.float32(-50)
_ENCODER = (110, 64, 128, 256, 512, 1024)
_HIDDEN = 142

# The grid runs from corner to corner although the sampler's corners are not aligned. The
# weights were trained with that mismatch.
_Z, _Y, _X = (np.linspace(-1, 1, cells, dtype=np.float32) for cells in _CELLS)
_GRID = np.stack(np.meshgrid(_Z, _Y, _X, indexing="ij")[::-1], axis=-1)[None]


def warping(state: object, source: Path) -> onnx.ModelProto:
    """Build the warping network as it was published."""
    g = GraphBuilder("warping", Weights(state, source))
    volume = g.input("volume", VOLUME)
    points = g.input("source", KEYPOINTS), g.input("driving", KEYPOINTS)
    shifts = g.reshape(_shifts(g, *points), (_SLOTS, 1, 1, 1, 3))
    grid = g.constant(_GRID, "grid")

    def heat(keypoints: str) -> str:
        apart = g.op("Sub", grid, g.reshape(keypoints, (-1, 1, 1, 1, 3)))
        squared = g.op("ReduceSum", g.op("Mul", apart, apart), [4], keepdims=0)
        return g.op("Exp", g.op("Mul", squared, _SHARPNESS))

    heats = g.op("Sub", heat(points[1]), heat(points[0]))
    heats = g.reshape(g.concat([np.zeros((1, *_CELLS), np.float32), heats], 0), (-1, 1, *_CELLS))
    copies = g.op("Expand", _compressed(g, volume), [_SLOTS, 4, *_CELLS])
    slots = g.concat([heats, _sample(g, copies, g.op("Add", grid, shifts))])
    hidden = _hourglass(g, g.op("Reshape", slots, [1, -1, *_CELLS], label="hourglass_input"))

    flow = g.op("Mul", g.reshape(_shares(g, hidden), (_SLOTS, *_CELLS, 1)), shifts)
    moved = g.op("Add", grid, g.op("ReduceSum", flow, [0]), label="grid")
    flat = g.reshape(hidden, (1, -1, 64, 64))
    occlusion = g.conv(flat, f"{_DENSE}.occlusion", shape=(1, _HIDDEN * 16, 7, 7), bias=True)
    g.output(_features(g, volume, moved, occlusion), "features")
    return g.model()


def warping_source(state: object, source: Path) -> onnx.ModelProto:
    """Build the part of the warping network that does not depend on the driver."""
    g = GraphBuilder("warping_source", Weights(state, source))
    g.output(_compressed(g, g.input("volume", VOLUME)), "compressed")
    g.output(_heat(g, g.input("source", KEYPOINTS)), "heat")
    return g.model(all_weights_used=False)


def warping_frame(state: object, source: Path) -> onnx.ModelProto:
    """Build the rest of the warping network, without copying the volume or broadcasting over it."""
    constant = (f"{_DENSE}.compress.*", f"{_DENSE}.norm.*")
    g = GraphBuilder("warping_frame", Weights(state, source, ignore=constant))
    volume = g.input("volume", VOLUME)
    compressed = g.input("compressed", (1, 4, *_CELLS))
    source_heat = g.input("heat", (1, _SLOTS - 1, *_CELLS))
    points = g.input("source", KEYPOINTS), g.input("driving", KEYPOINTS)
    shifts = _shifts(g, *points)

    # The slots' grids are stacked along depth, so one pass samples them all, channel by channel.
    row = g.op("Tile", g.reshape(shifts, (_SLOTS, 1, 3)), [1, 1, 64])
    grids = g.op("Add", _GRID.reshape(1, -1, 64 * 3), row)
    samples = _sample(g, compressed, g.reshape(grids, (1, -1, 64, 64, 3)))
    heats = g.op("Sub", _heat(g, points[1]), source_heat)
    published = np.arange(5 * _SLOTS).reshape(_SLOTS, 5).T.ravel()
    # Slot 0's heat, the first of these channels, is always zero.
    slots = g.concat([g.reshape(samples, (1, -1, *_CELLS)), heats])
    hidden = _hourglass(g, slots, np.concatenate([published[_SLOTS:], published[1:_SLOTS]]))

    shares = g.reshape(g.transpose(_shares(g, hidden), 0, 2, 3, 4, 1), (1, -1, _SLOTS))
    moved = g.op("Add", _GRID, g.reshape(g.op("MatMul", shares, shifts), _GRID.shape))
    g.output(_features(g, volume, moved, _occlusion_by_taps(g, hidden)), "features")
    return g.model()


def _compressed(g: GraphBuilder, volume: str) -> str:
    x = g.conv(volume, f"{_DENSE}.compress", shape=(4, 32, 1, 1, 1), bias=True)
    return g.op("Relu", g.batch_norm(x, f"{_DENSE}.norm", 4))


def _shifts(g: GraphBuilder, source: str, driving: str) -> str:
    return g.concat([np.zeros((1, 1, 3), np.float32), g.op("Sub", source, driving)])


def _heat(g: GraphBuilder, keypoints: str) -> str:
    """Draw a Gaussian around each keypoint, as the outer product of one along each axis."""
    bells = []
    for axis, places in enumerate((_X, _Y[:, None], _Z[:, None, None])):
        centre = g.reshape(g.slice(keypoints, 2, axis, axis + 1), (1, -1, 1, 1, 1))
        apart = g.op("Sub", places, centre)
        # Far tails are cut at 1e-12: their products would be denormal numbers, which are slow.
        exponent = g.op("Mul", g.op("Mul", apart, apart), _SHARPNESS)
        bells.append(g.op("Exp", g.op("Max", exponent, np.float32(-27))))
    return g.op("Mul", g.op("Mul", bells[0], bells[1]), bells[2])


def _sample(g: GraphBuilder, x: str, grid: str) -> str:
    return g.op("GridSample", x, grid, mode="linear", padding_mode="zeros", align_corners=0)


def _hourglass(g: GraphBuilder, x: str, order: NDArray[np.intp] | None = None) -> str:
    """Add the hourglass. `order` lists the published input channels as `x` has them."""
    skips = []
    for level, width in enumerate(_ENCODER[1:]):
        skips.append(x)
        name = f"{_DENSE}.hourglass.encoder.down_blocks.{level}"
        x = conv_norm_relu(g, x, name, (width, _ENCODER[level], 3, 3, 3), None if level else order)
        x = g.avg_pool(x, (1, 2, 2), label=name)
    for level, before in enumerate((1024, 1024, 512, 256, 128)):
        name = f"{_DENSE}.hourglass.decoder.up_blocks.{level}"
        x = conv_norm_relu(g, g.upsample(x, (1, 2, 2)), name, (512 >> level, before, 3, 3, 3))
        x = g.concat([x, skips.pop()])
    if order is not None:
        order = np.concatenate([np.arange(32), 32 + order])
    return conv_norm_relu(g, x, f"{_DENSE}.hourglass.decoder", (_HIDDEN, _HIDDEN, 3, 3, 3), order)


def _shares(g: GraphBuilder, hidden: str) -> str:
    logits = g.conv(hidden, f"{_DENSE}.mask", shape=(_SLOTS, _HIDDEN, 7, 7, 7), bias=True)
    return g.op("Softmax", logits, axis=1, label="softmax")


def _occlusion_by_taps(g: GraphBuilder, hidden: str) -> str:
    """Compute the occlusion's 7x7 convolution as 49 channels of 1x1, which fill the vectors."""
    name = f"{_DENSE}.occlusion"
    weight = g.weights.take(f"{name}.weight", (1, _HIDDEN * 16, 7, 7))
    flat = g.reshape(hidden, (1, _HIDDEN * 16, -1))
    taps = g.reshape(g.op("MatMul", weight.reshape(-1, 49).T, flat), (1, 49, 64, 64))
    return g.conv(taps, name, weight=np.eye(49, dtype=np.float32).reshape(1, 49, 7, 7), bias=True)


def _features(g: GraphBuilder, volume: str, grid: str, occlusion: str) -> str:
    x = g.reshape(_sample(g, volume, grid), (1, 512, 64, 64))
    x = g.batch_norm(g.conv(x, "third.conv", shape=(256, 512, 3, 3), bias=True), "third.norm", 256)
    x = g.op("LeakyRelu", x, alpha=0.01, label="third")
    x = g.conv(x, "fourth", shape=(256, 256, 1, 1), bias=True)
    return g.op("Mul", x, g.op("Sigmoid", occlusion, label="visible"))
