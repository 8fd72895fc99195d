"""Sizes of memory, as users write and read them."""

from __future__ import annotations

import re

from ..._common.errors import UsageError


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.2f} GB"


def parse_size(size: int | str) -> int:
    """Bytes, from a number of them or from text such as "4G", "1.5 GB" or "800MiB"."""
    if not isinstance(size, str):
        if size > 0:
            return int(size)
    elif match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgt])(i?)b?\s*", size.lower()):
        unit = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
        if count := int(float(match[1]) * unit):
            return count
    raise UsageError(f"the memory limit must be a size such as 4G or 1500M, not {size!r}")
