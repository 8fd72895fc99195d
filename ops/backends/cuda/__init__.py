"""The CUDA back end. See docs/cuda.md."""

from ...core.device import Backend
from . import opening
from .arrays import GpuKernels
from .device import Cuda, export
from .gpu import DLPACK_TYPES, open_gpu

BACKEND = Backend(
    "cuda",
    Cuda.capabilities,
    DLPACK_TYPES,
    open=opening.open_cuda,
    array_kernels=lambda number: GpuKernels(open_gpu(number)),
    describe=lambda: {"cuda": opening.describe()},
    export=export,
)
