"""What this machine gives us to run on."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from ..._common.errors import UsageError


def cpu_threads() -> int:
    """`$VOXWARP_THREADS`, or the physical cores within this process's affinity and CPU quota."""
    if chosen := os.environ.get("VOXWARP_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise UsageError(f"VOXWARP_THREADS is {chosen!r}; give a whole number from 1 up")
        return int(chosen)
    return min([_cores(), *(max(1, math.ceil(quota)) for quota in _quotas(Path("/")))])


def _cores() -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    # Two hyperthreads share one core's arithmetic units, which one of our threads fills.
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    allowed = os.sched_getaffinity(0)
    return len({_read(Path(topology.format(cpu))) or cpu for cpu in allowed})


def _quotas(root: Path) -> Iterator[float]:
    """The CPU limits, in cores, of this process's control groups and of those above them."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                limit = _read(mount / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                limit = [_read(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
            else:
                break
            if len(limit) == 2 and all(part.isdecimal() for part in limit):
                yield int(limit[0]) / int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
