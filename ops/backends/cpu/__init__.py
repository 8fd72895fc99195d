"""The CPU back end: C++ kernels, and the Python that plans their work."""

from ...core.device import Backend
from . import native
from .arrays import HostKernels
from .device import Cpu

BACKEND = Backend(
    "cpu",
    Cpu.capabilities,
    dlpack_types=(),
    open=lambda number, settings: Cpu(settings.threads, settings.precision),
    array_kernels=lambda number: HostKernels(),
    describe=native.describe,
)
