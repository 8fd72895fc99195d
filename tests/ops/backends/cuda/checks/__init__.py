"""The kernels' checks, as plain functions of a `Gpu`.

They need no pytest, so that `python -m benchmarks.gpu` can run them on a bare GPU machine.
"""

from . import jobs, norms, sampling, table
from .tools import CHECKS

__all__ = ["CHECKS", "jobs", "norms", "sampling", "table"]
