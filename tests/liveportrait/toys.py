"""Tiny graphs in place of LivePortrait's, so that the pipeline around them can be tested quickly.

The toy draws the source's crop, moved sideways by the mean shift of the keypoints. Those follow
where the driving crop is bright.
"""

import numpy as np
import onnx

from voxwarp.models.graph import GraphBuilder
from voxwarp.models.liveportrait.motion import HEADS

IMAGE, POINTS = (1, 3, 256, 256), (1, 21, 3)


def motion(g):
    pooled = g.reshape(g.avg_pool(g.input("image", IMAGE), (16, 16)), (1, -1))
    rng = np.random.default_rng(0)
    for head, size in HEADS.items():
        gain = {"t": 0.05, "exp": 0.005}.get(head, 0)
        bias = {"scale": 1.0, "kp": rng.uniform(-0.5, 0.5, size)}.get(head, 0.0)
        weight = gain * rng.normal(size=(768, size))
        g.output(g.op("Add", g.op("MatMul", pooled, weight - weight.mean(axis=0)), bias), head)


def appearance(g):
    g.output(g.input("image", IMAGE), "volume")


def warping_source(g):
    g.input("volume", IMAGE)
    g.output(g.op("ReduceMean", g.input("source", POINTS), [1]), "centre")


def warping_frame(g):
    g.input("source", POINTS)
    centre = g.op("ReduceMean", g.input("driving", POINTS), [1])
    shift = g.slice(g.op("Sub", g.input("centre", (1, 1, 3)), centre), 2, 0, 2)
    places = (np.arange(256) + 0.5) / 128 - 1
    grid = g.op("Add", np.stack(np.meshgrid(places, places), axis=-1)[None], shift)
    g.output(g.op("GridSample", g.input("volume", IMAGE), grid, padding_mode="border"), "features")


def generator_folded(g):
    lifted = g.op("Add", g.input("features", IMAGE), 0.5 / 255)  # pixels are truncated
    g.output(g.upsample(lifted, (2, 2)), "image")


def landmarks(g):
    """A ring of points, the taller the brighter the crop is."""
    brightness = g.op("ReduceMean", g.input("input", (1, 3, 224, 224)), keepdims=0)
    turn = np.arange(203) * 2 * np.pi / 24
    across = np.column_stack([0.5 + 0.3 * np.cos(turn), np.full(203, 0.5)]).reshape(1, -1)
    down = np.column_stack([np.zeros(203), 0.3 * np.sin(turn)]).reshape(1, -1)
    g.output(brightness, "first")
    g.output(brightness, "second")
    g.output(g.op("Add", across, g.op("Mul", down, brightness)), "points")


def _linear(inputs, outputs, last_input_gain):
    weight = np.zeros((inputs, outputs))
    weight[-1] = last_input_gain
    return lambda g: g.output(g.op("MatMul", g.input("x", (1, inputs)), weight), "y")


TOYS = {
    **{f.__name__: f for f in (motion, appearance, warping_source, warping_frame)},
    **{f.__name__: f for f in (generator_folded, landmarks)},
    "stitching": _linear(126, 65, 0),
    "eyes": _linear(66, 63, 0.3),
    "lips": _linear(65, 63, -0.3),
}


def write_toys(folder):
    """The path of each toy graph."""
    paths = {name: folder / f"{name}.onnx" for name in TOYS}
    for name, build in TOYS.items():
        build(g := GraphBuilder(name))
        onnx.save(g.model(), paths[name])
    return paths
