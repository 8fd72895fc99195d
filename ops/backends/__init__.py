"""The devices."""

import re

from ..._common.errors import UsageError
from ..core.device import PRECISIONS, Device


def open_device(
    name: str, threads: int | None = None, precision: str = "fp32", cuda_graph: bool = False
) -> Device:
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UsageError(f"no device is called {name!r}; use auto, cpu, cuda or cuda:N")
    if threads is not None and threads < 1:
        raise UsageError(f"threads is {threads}; give 1 or more")
    if precision not in PRECISIONS:
        raise UsageError(f"no precision is called {precision!r}; use {' or '.join(PRECISIONS)}")
    if name != "cpu":
        from .cuda.opening import open_cuda

        if (gpu := open_cuda(name, precision, cuda_graph)) is not None:
            return gpu
    from .cpu.device import Cpu

    return Cpu(threads)
