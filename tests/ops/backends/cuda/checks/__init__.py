"""The kernels' checks, as plain functions of a `Gpu`.

They need no pytest, so that `benchmarks/gpu.py` can run them on a bare GPU machine.
"""

from . import jobs, norms, sampling, table
from .tools import CHECKS

__all__ = ["CHECKS", "jobs", "norms", "sampling", "table"]
