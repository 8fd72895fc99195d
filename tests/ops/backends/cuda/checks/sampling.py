import numpy as np
import torch
from torch.nn import functional as F

from voxwarp.ops.backends.cuda import launch, sampling

from .tools import DTYPES, LAYOUTS, TOLERANCE, for_each, guarded, place, wide

PADDINGS = ["zeros", "border", "reflection"]


@for_each(dtype=DTYPES, last=LAYOUTS, rank=[2, 3], channels=[1, 3, 4, 16])
def grid_sample_equals_torch(gpu, dtype, last, rank, channels):
    rng = np.random.default_rng([rank, channels])
    for trial in range(12):
        mode, padding, corners = ("linear", "nearest")[trial % 2], PADDINGS[trial % 3], trial > 5
        batch, size, out = rng.integers(1, 3), rng.integers(1, 7, rank), rng.integers(1, 8, rank)
        x = rng.normal(size=(batch, channels, *size)).astype(dtype)
        if trial % 4 == 2:
            theta = rng.normal(size=(batch, rank, rank + 1)).astype(np.float32)
            source = {"theta": gpu.upload(theta), "grid_align_corners": bool((out > 1).all())}
            full = [int(n) for n in (batch, channels, *out)]
            grid = F.affine_grid(wide(theta), full, source["grid_align_corners"])
        else:
            grid = rng.uniform(-2, 2, (batch, *out, rank)).astype(dtype if trial % 4 else "float32")
            source = {"grid": gpu.upload(grid)}
        y, result = guarded(gpu, (batch, channels, *out), dtype, last, skew=trial == 3)
        options = {"padding_mode": padding, "align_corners": corners}
        launch.run(
            sampling.grid_sample(
                gpu, place(gpu, x, last), y, mode=mode, channels_last=last, **source, **options
            )
        )
        expected = F.grid_sample(wide(x), wide(grid), mode.replace("linear", "bilinear"), **options)
        np.testing.assert_allclose(result(), expected, **TOLERANCE[dtype])


@for_each(dtype=["uint8", "float16", "float32", "int64"], last=LAYOUTS, rank=[2, 3])
def resize_and_concatenate_equals_torch(gpu, dtype, last, rank):
    rng = np.random.default_rng(rank)
    for trial, (width, channels) in enumerate([(16, 16), (12, 4), (7, 3), (1, 2), (8, 1), (8, 8)]):
        batch, out = 1 + trial % 2, (*rng.integers(1, 9, rank - 1).tolist(), width)
        x = rng.integers(0, 200, (batch, channels, *rng.integers(1, 8, rank))).astype(dtype)
        tables = [np.arange(n) * m // n for m, n in zip(x.shape[2:], out, strict=True)]
        parts = [(place(gpu, x, last), tables)]
        expected = [F.interpolate(wide(x), out)]
        if trial % 3 != 2:
            skip = rng.integers(0, 200, (batch, channels * 2, *out)).astype(dtype)
            parts.insert(trial % 3, (place(gpu, skip, last), None))
            expected.insert(trial % 3, wide(skip))
        expected = torch.cat(expected, 1).numpy()
        y, result = guarded(gpu, expected.shape, dtype, last, skew=trial == 5)
        launch.run(sampling.resize_nearest(gpu, parts, y, channels_last=last))
        np.testing.assert_array_equal(result(), expected)
