"""Finds how many cores and how much memory this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from ..._common.errors import UsageError
from ..._common.system import physical_cores, physical_memory


def cpu_threads() -> int:
    """Return `$VOXWARP_THREADS`, or the physical cores within this process's affinity and quota."""
    if chosen := os.environ.get("VOXWARP_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise UsageError(f"VOXWARP_THREADS is {chosen!r}; give a whole number from 1 up")
        return int(chosen)
    return min([physical_cores(), *(max(1, math.ceil(quota)) for quota in _quotas(Path("/")))])


def memory_bytes() -> int:
    """Return the machine's memory, or the limit of this process's control group if that is less."""
    limits = [physical_memory()]
    for folder in _control_groups(Path("/"), "memory"):
        texts = (_read(folder / name) for name in ("memory.max", "memory.limit_in_bytes"))
        limits += map(int, filter(str.isdecimal, texts))
    return min(limits)


def _quotas(root: Path) -> Iterator[float]:
    """Yield the CPU limit, in cores, of each control group that sets one."""
    for folder in _control_groups(root, "cpu"):
        old = [_read(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        limit = _read(folder / "cpu.max").split() or old
        if len(limit) == 2 and all(part.isdecimal() for part in limit):
            yield int(limit[0]) / int(limit[1])


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control groups (version 1 or 2) and of their parents."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(name[1:])
            yield from (mount / level for level in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
