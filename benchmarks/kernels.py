"""grid_sample and nearest resize, each by itself."""

import numpy as np
import onnx
import torch
import torch.nn.functional as F

from tests.ops.graphs import Graph
from voxwarp.ops import grid_sample, resize_nearest
from voxwarp.ops.core.system import cpu_threads

from .report import Row
from .runtimes import OPENVINO, ORT, OURS, TORCH, load, race


def _row(work, folder, g, y, ours, by_torch, peer, target):
    """OpenVINO writes into the same output each time, and so do we when it is the peer."""
    onnx.save(g.model(y), path := folder / "kernel.onnx")
    runs = {name: load(name, path) for name in dict.fromkeys([ORT, peer]) if name != TORCH}
    out = ours(None) if peer == OPENVINO else None
    calls = {OURS: lambda: [ours(out)], TORCH: lambda: [by_torch().numpy()]}
    calls |= {name: lambda run=run: run(g.feeds) for name, run in runs.items()}
    return Row(work, race(calls, rounds=5), peer, target, notes={OPENVINO: "has no 5D"})


def _sampling(folder, shape, kind, peer, target):
    g, rank = Graph(), len(shape) - 2
    theta = torch.eye(rank, rank + 1) + torch.from_numpy(g.normal(shape[0], rank, rank + 1)) / 10
    grid = F.affine_grid(theta, shape, align_corners=False).numpy()
    if kind == "random":
        grid = g.rng.uniform(-1, 1, grid.shape).astype(np.float32)
    x = g.normal(*shape)
    return _row(
        f"grid_sample {'x'.join(map(str, shape))}, {kind} grid",
        folder,
        g,
        g.GridSample(g.feed(x), g.feed(grid)),
        lambda out: grid_sample(x, grid, out=out),
        lambda: F.grid_sample(torch.from_numpy(x), torch.from_numpy(grid), align_corners=False),
        peer,
        target,
    )


def _resize(folder, channels, size):
    g = Graph()
    x = g.normal(1, channels, size, size, size)
    return _row(
        f"nearest x2 of 1x{channels}x{size}³",
        folder,
        g,
        g.upsample(g.feed(x), 2, 2, 2),
        lambda out: resize_nearest(x, 2, out=out),
        lambda: F.interpolate(torch.from_numpy(x), scale_factor=2),
        OPENVINO,
        1,
    )


def rows(folder):
    torch.set_num_threads(cpu_threads())
    for shape, *goal in [
        ((1, 32, 16, 64, 64), TORCH, 3),
        ((22, 4, 16, 64, 64), TORCH, 3),
        ((1, 3, 1080, 1920), OPENVINO, 1),
    ]:
        yield from (_sampling(folder, shape, kind, *goal) for kind in ("smooth", "random"))
    yield from (_resize(folder, *shape) for shape in [(128, 48), (256, 24), (512, 12)])
