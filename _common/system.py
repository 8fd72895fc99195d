"""Everything in Python that differs between Linux, macOS and Windows."""

from __future__ import annotations

import functools
import signal
import socket
import sys
from pathlib import Path


def stop_signals() -> list[signal.Signals]:
    """What asks a program to end, besides Ctrl-C: a scheduler, or a terminal that closes."""
    if sys.platform == "win32":
        return [signal.SIGTERM, signal.SIGBREAK]
    return [signal.SIGTERM, signal.SIGHUP]


def lock_file(descriptor: int) -> None:
    """Lock an open file until it is closed or its process dies. `OSError` if that fails."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@functools.cache
def machine_name() -> str:
    """The same for all processes that are sure to see each other's locks, containers included."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if sys.platform == "linux" and boot.exists() else socket.gethostname()
