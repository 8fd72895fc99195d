import functools
import itertools

import numpy as np
import torch

CHECKS = {}
DTYPES = ["float32", "float16"]
LAYOUTS = [False, True]
TOLERANCE = {"float32": {"rtol": 2e-5, "atol": 2e-5}, "float16": {"rtol": 1e-3, "atol": 1e-3}}


def for_each(**choices):
    """Register a check once for each combination of its arguments."""

    def register(check):
        for values in itertools.product(*choices.values()):
            name = "-".join([check.__name__, *map(str, values)]).replace(" ", "")
            CHECKS[name] = functools.partial(check, **dict(zip(choices, values, strict=True)))
        return check

    return register


def wide(array):
    return torch.as_tensor(array).double()


def place(gpu, array, channels_last):
    return gpu.upload(np.moveaxis(array, 1, -1) if channels_last else array)


def fetch(array, channels_last):
    return np.moveaxis(array.get(), -1, 1) if channels_last else array.get()


def guarded(gpu, shape, dtype, channels_last=False, skew=0):
    """An output between guard bytes, and a function that checks them and returns the values.

    `skew` elements spoil its alignment.
    """
    shape = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    start, size = 256 + skew * np.dtype(dtype).itemsize, np.prod(shape) * np.dtype(dtype).itemsize
    memory = gpu.upload(np.full(start + size + 256, 0xFF, np.uint8))
    array = memory[start : start + size].view(dtype).reshape(shape)

    def result():
        raw = memory.get()
        assert (raw[:start] == 0xFF).all() and (raw[start + size :] == 0xFF).all()
        return fetch(array, channels_last)

    return array, result
