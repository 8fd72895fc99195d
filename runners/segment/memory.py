"""Sizes of memory: as users write them, and as the machine gives them."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ..._common.errors import UsageError

_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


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


def available_bytes() -> int:
    """The machine's memory, or the limit of this process's control group."""
    limits = [1 << 62]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for name in map(Path, _CGROUP_LIMITS):
                    with contextlib.suppress(OSError, ValueError):
                        file = Path("/sys/fs/cgroup", name.parent, level, name.name)
                        limits.append(int(file.read_text()))
    return min(limits)
