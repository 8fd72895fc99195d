import numpy as np

TOLERANCE = {np.float32: {"rtol": 2e-5, "atol": 2e-5}, np.float16: {"rtol": 1e-3, "atol": 1e-3}}


def place(gpu, array, channels_last):
    return gpu.upload(np.moveaxis(array, 1, -1) if channels_last else array)


def fetch(array, channels_last):
    return np.moveaxis(array.get(), -1, 1) if channels_last else array.get()
