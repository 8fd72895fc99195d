"""Choices that were made without a card. In each ratio, more than 1 means that ours is right."""

import functools
from unittest import mock

import onnx
import torch
from torch.nn import functional as F

from voxwarp.ops.backends.cuda import endings

from . import models


def questions(bench):
    for question in (_padded_channels, _transposed_convolutions, _registers, _provider):
        with bench.attempt(question.__name__.strip("_")):
            question(bench)


def _tensor(bench, *shape):
    x = torch.randn(shape, device=bench.device, dtype=torch.float16)
    return x.contiguous(memory_format=torch.channels_last_3d)


def _padded_channels(bench):
    """The warping network's layers, in cuDNN."""
    cells = (2, 2, 2) if bench.rehearsal else (16, 64, 64)

    def seconds(inputs, outputs, kernel):
        x, weight = (
            _tensor(bench, 1, inputs, *cells),
            _tensor(bench, outputs, inputs, *[kernel] * 3),
        )
        return bench.device_seconds(lambda: F.conv3d(x, weight, padding=kernel // 2), 3)

    for inputs, outputs, kernel in ((109, 64, 3), (141, 142, 3), (142, 22, 7)):
        padded = seconds(inputs + -inputs % 8, outputs + -outputs % 8, kernel)
        ratio = seconds(inputs, outputs, kernel) / padded
        what = f"{inputs} to {outputs} channels by {kernel}^3, padded to multiples of 8"
        bench.say(what, ms=1000 * padded, of_unpadded=ratio)


def _transposed_convolutions(bench):
    """The U-Net's upsampled layers, in cuDNN."""

    def resized(x, weight):
        return F.conv3d(F.interpolate(x, scale_factor=2.0), weight, padding=1)

    for width, side in [(8, 2)] if bench.rehearsal else [(64, 48), (128, 24), (256, 12)]:
        x = _tensor(bench, 1, width, side, side, side)
        spread, plain = _tensor(bench, width, width // 2, 4, 4, 4), (width // 2, width, 3, 3, 3)
        ours = bench.device_seconds(functools.partial(F.conv_transpose3d, x, spread, None, 2, 1), 3)
        other = bench.device_seconds(functools.partial(resized, x, _tensor(bench, *plain)), 3)
        what = f"4^3 transposed convolution of {width} channels from {side}^3"
        bench.say(what, ms=1000 * ours, of_resize_and_convolve=other / ours)


def _registers(bench):
    with bench.gpu.active():
        for kind in ("float", "half"):
            count = getattr(bench.gpu.function("sample_planes", (kind, 3)), "num_regs", None)
            bench.say(f"sample_planes<{kind}, 3>; the part 'kernels' times it", registers=count)


def _provider(bench):
    if bench.lacks_provider:
        bench.say("not asked without the CUDA provider: a session's memory, and CUDA graphs")
    else:
        _session_memory(bench)
    ((path, feeds, _),) = models.unet(bench)
    model, feeds = onnx.load(path), bench.upload(feeds)  # Not the path: nothing is to be cached.

    def seconds(**options):
        session = bench.session(model, precision="fp16", **options)
        session.run(feeds)
        return bench.seconds(lambda: session.start(feeds))

    ours = seconds()
    with mock.patch.object(endings, "take_from_cudnn"):
        bench.say("U-Net with biases and padding ours", ms=1000 * ours, of_cudnns=seconds() / ours)
    if not bench.lacks_provider:
        bench.say("U-Net without a CUDA graph", of_with_one=seconds(cuda_graph=True) / ours)


def _session_memory(bench):
    from voxwarp.ops.backends.cuda import sessions

    gpu = bench.gpu
    with gpu.active():
        before = gpu.memory()[0]
        kept = [sessions.trial.__wrapped__(gpu) for _ in range(8)]
        for segment in kept:
            segment()
        gpu.stream.synchronize()
        bench.say("a session's handles", MB=(before - gpu.memory()[0]) / len(kept) / 1e6)
