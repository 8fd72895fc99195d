"""What the part `kernels` times: each CUDA kernel, and the same work in torch."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional as F

from tests.ops.backends.cuda.checks.jobs import linear_taps
from voxwarp.ops.arrays import volume
from voxwarp.ops.backends.cuda import frames, launch, norms, sampling


@dataclasses.dataclass
class Work:
    name: str
    ours: Callable  # queues the kernels
    result: Callable  # what they wrote, as a tensor
    theirs: Callable
    moved: int  # the bytes that the kernels must read and write
    of_copy: float = 0  # targets
    of_torch: float = 0


class Workloads:
    """`shrink` divides every spatial size, for trying the benchmark itself."""

    def __init__(self, gpu, device="cuda", shrink=1):
        self.gpu, self.device, self.shrink = gpu, device, shrink

    def __iter__(self):
        for dtype in (torch.float32, torch.float16):
            for last in (False, True):
                self.dtype, self.last = dtype, last
                for work in self._in_layout():
                    work.name += f", {str(dtype)[6:]}, channels {'last' if last else 'first'}"
                    yield work
            self.last = False
            yield self._gelu()
        self.dtype = torch.float32
        yield from (self._frame(), self._window(), self._labels())

    def _in_layout(self):
        yield self._sample((1, 32, 16, 64, 64), of_torch=2)
        yield self._sample((22, 4, 16, 64, 64), of_torch=2)
        yield self._sample((1, 32, 64, 128, 128), affine=True, of_torch=2)
        yield self._sample((1, 3, 1080, 1920))
        yield self._resize((1, 128, 48, 48, 48))
        yield self._resize((1, 64, 48, 48, 48), skip=32)
        yield self._norm((1, 32, 128, 128, 128), 32)
        yield self._norm((8, 320, 128, 128), 32)
        yield self._norm((4, 256, 256, 256), 256, spade=True)

    def _random(self, shape):
        shape = (*shape[:2], *(max(n // self.shrink, 2) for n in shape[2:]))
        return self._laid_out(torch.randn(shape, device=self.device, dtype=self.dtype))

    def _laid_out(self, x):
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.last else x

    def _shared(self, x):
        return self.gpu.cupy.from_dlpack(x.movedim(1, -1) if self.last and x.ndim > 1 else x)

    def _work(self, name, shape, bind, theirs, read, **targets):
        y = self._laid_out(torch.empty_like(theirs(), memory_format=torch.contiguous_format))
        launches = bind(self._shared(y))
        moved = sum(tensor.nbytes for tensor in (*read, y))
        name = f"{name} {'x'.join(map(str, shape))}"
        return Work(name, lambda: launch.run(launches), lambda: y, theirs, moved, **targets)

    def _sample(self, shape, affine=False, **targets):
        x, rank = self._random(shape), len(shape) - 2
        theta = torch.eye(rank, rank + 1, device=self.device).repeat(len(x), 1, 1)
        theta += 0.1 * torch.randn_like(theta)
        # torch wants the grid in the type of x. Rounded to it, both sides read the same places.
        grid = F.affine_grid(theta, x.shape, False).to(x.dtype)
        source = {"theta": theta} if affine else {"grid": grid.contiguous()}
        shared = {name: self.gpu.cupy.from_dlpack(tensor) for name, tensor in source.items()}

        def bind(y):
            return sampling.grid_sample(
                self.gpu, self._shared(x), y, channels_last=self.last, **shared
            )

        def theirs():
            places = F.affine_grid(theta, x.shape, False).to(x.dtype) if affine else grid
            return F.grid_sample(x, places, align_corners=False)

        name = "affine sample" if affine else "grid_sample"
        return self._work(name, x.shape, bind, theirs, [x, *source.values()], **targets)

    def _resize(self, shape, skip=0):
        x = self._random(shape)
        others = [self._random((1, skip, *(2 * n * self.shrink for n in x.shape[2:])))] * (skip > 0)
        parts = [(self._shared(x), [np.arange(n).repeat(2) for n in x.shape[2:]])]
        parts += [(self._shared(other), None) for other in others]

        def theirs():
            enlarged = F.interpolate(x, scale_factor=2.0)
            return torch.cat([enlarged, *others], 1) if others else enlarged

        def bind(y):
            return sampling.resize_nearest(self.gpu, parts, y, channels_last=self.last)

        name = "nearest x2 and concat" if skip else "nearest x2"
        return self._work(name, x.shape, bind, theirs, [x, *others], of_copy=0.8)

    def _norm(self, shape, groups, spade=False):
        x = self._random(shape)
        maps = [self._random(shape) for _ in range(2 * spade)]
        affine = torch.randn(2, shape[1], device=self.device).to(x.dtype)

        def bind(y):
            return norms.norm(
                self.gpu, self._shared(x), y, *map(self._shared, (*affine.float(), *maps)),
                groups=groups, gain_bias=1, activation="LeakyRelu", alpha=0.2,
                channels_last=self.last,
            )  # fmt: skip

        def theirs():
            y = F.group_norm(x, groups, *affine)
            return F.leaky_relu_(torch.addcmul(maps[1], y, 1 + maps[0]) if spade else y, 0.2)

        name = "SPADE" if spade else "instance norm" if groups == shape[1] else "group norm"
        return self._work(name, x.shape, bind, theirs, [x, x, *maps], of_copy=0.8)  # two passes

    def _gelu(self):
        x = self._random((8, 4096 // self.shrink, 2560))
        bias = torch.randn_like(x[0, 0])

        def bind(y):
            return norms.bias_split_gelu(self.gpu, self._shared(x), self._shared(bias), y)

        def theirs():
            left, right = (x + bias).chunk(2, -1)
            return left * F.gelu(right)

        return self._work(f"BiasSplitGelu {str(x.dtype)[6:]}", x.shape, bind, theirs, [x])

    def _frame(self):
        x, flag = self._random((1, 3, 2160, 3840)).sigmoid(), self.gpu.zeros((1,), np.int32)

        def bind(y):
            return [frames.planes_to_pixels(self.gpu, self._shared(x), y, flag)]

        def theirs():
            return (x * 255).clamp(0, 255).byte().movedim(1, -1).contiguous()

        return self._work("planes to pixels", x.shape, bind, theirs, [x])

    def _window(self):
        x = self._random((1, 25, 128, 128, 128))[0]
        weights, box = x[0].sigmoid(), (slice(None),) * 3
        mean = volume.WeightedMean(len(x), weights.shape, self._shared(x))
        values, shared = self._shared(x), self._shared(weights)
        sums, totals = torch.zeros_like(x), torch.zeros_like(weights)

        def theirs():
            totals.add_(weights)
            return sums.addcmul_(x, weights)

        def result():  # of one window: its mean, weighted again
            return torch.from_numpy(mean.finish().get()).to(self.device) * weights

        name, moved = "blend a window of 25 classes", 3 * (x.nbytes + weights.nbytes)
        return Work(name, lambda: mean.add(box, values, shared), result, theirs, moved)

    def _labels(self):
        x = self._random((1, 25, 96, 96, 96))
        size = [2 * n for n in x.shape[2:]]
        out, scores = np.zeros(size, np.uint8), self._shared(x[0])
        tables = [linear_taps(n // 2, n) for n in size]

        def theirs():
            return F.interpolate(x, size, mode="trilinear")[0].argmax(0).byte().cpu()

        def ours():
            volume.decide(scores, tables, range(25), out, None)

        name = "labels from 25 classes at x2, to the host"
        return Work(name, ours, lambda: torch.from_numpy(out), theirs, x.nbytes + 2 * out.size)


def difference(work):
    """The mean difference between one run of each side, relative to the mean size."""
    work.ours()
    ours, theirs = work.result().float(), work.theirs().float()
    return float((ours - theirs).abs().mean() / theirs.abs().mean())
