"""A 3x3x3 convolution with gradients, for CPUs on which torch's own sets the pace of training.

`winograd.cpp` is compiled for this processor on first use, with `$CXX` or `c++`.
"""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TAPS_TO_FREQUENCIES = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_KERNEL_TO_FREQUENCIES = functools.reduce(torch.kron, [_TAPS_TO_FREQUENCIES] * 3)  # (216, 27)


def suits(x: Tensor, kernel: Tensor) -> bool:
    """Whether `convolve` takes this input and kernel."""
    return (
        x.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and kernel.shape[2:] == (3, 3, 3)
        and len(kernel) % 16 == 0
        and not any(side % 4 for side in x.shape[1:4])
    )


def convolve(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """As `conv3d(x, kernel, bias, padding=1)`, but with the volumes' channels last."""
    kernel = kernel.movedim(1, -1)
    if spare := -x.shape[-1] % 16:
        x, kernel = F.pad(x, (0, spare)), F.pad(kernel, (0, spare))
    return _Convolution.apply(x.contiguous(), kernel.flatten(1, 3), bias)


class _Convolution(torch.autograd.Function):
    """`x` is (N, X, Y, Z, inputs) and `taps` (outputs, 27, inputs)."""

    @staticmethod
    def forward(context: Any, x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, taps)
        y = bias.expand(*x.shape[:4], -1).contiguous()
        weights = _KERNEL_TO_FREQUENCIES @ taps.permute(1, 2, 0).flatten(1)
        _call("forward", y, x, weights, y)
        return y

    @staticmethod
    def backward(context: Any, y_gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, taps = context.saved_tensors
        y_gradient = y_gradient.contiguous()
        weights = _KERNEL_TO_FREQUENCIES @ taps.transpose(0, 1).flatten(1)
        gradient = torch.zeros_like(weights)
        x_gradient = torch.zeros_like(x) if context.needs_input_grad[0] else None
        _call("backward", y_gradient, x, weights, y_gradient, gradient, x_gradient)
        gradient = (_KERNEL_TO_FREQUENCIES.T @ gradient).view(27, len(taps), -1)
        return x_gradient, gradient.transpose(0, 1), y_gradient.sum((0, 1, 2, 3))


def _call(name: str, like_y: Tensor, x: Tensor, *others: Tensor | None) -> None:
    shape = (ctypes.c_long * 6)(*x.shape, like_y.shape[-1])
    addresses = [ctypes.c_void_p(0 if t is None else t.data_ptr()) for t in (x, *others)]
    getattr(_library(), name)(shape, *addresses)


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".cpp"), Path(folder, "winograd.so")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))
