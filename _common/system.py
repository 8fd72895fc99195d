"""Everything in Python that differs between Linux, macOS and Windows."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
import socket
import sys
from pathlib import Path

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt
_FILE_BASIC_INFO = 0


def physical_cores() -> int:
    """Count the cores that this process may use. Hyperthreads of one core count once."""
    if sys.platform != "linux":
        import psutil

        return psutil.cpu_count(logical=False) or os.cpu_count() or 1

    def core_of(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text().strip() if os.access(siblings, os.R_OK) else str(cpu)

    return len(set(map(core_of, os.sched_getaffinity(0))))


def physical_memory() -> int:
    """Return the size of the machine's memory, in bytes."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def release_pages(mapped_file: mmap.mmap) -> None:
    """Take a file's pages out of resident memory. Windows does so itself when memory is short."""
    if sys.platform != "win32":
        mapped_file.madvise(mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Have glibc return freed memory. Compiling a network leaves hundreds of MB of it."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)


def keep_heap() -> None:
    """Have glibc keep what is freed, for a process that makes and drops large arrays all the time.

    Otherwise each comes as fresh pages from the system, which take longer to touch than to fill.
    """
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def stop_signals() -> list[signal.Signals]:
    """List the signals by which a scheduler or a closing terminal asks a program to end."""
    if sys.platform == "win32":
        return [signal.SIGTERM, signal.SIGBREAK]
    return [signal.SIGTERM, signal.SIGHUP]


def change_time(path: Path, status: os.stat_result) -> int:
    """Return when a file or its attributes last changed. Unlike an mtime, this is never copied."""
    if sys.platform == "win32":  # There, Python's ctime is when the file was created.
        import msvcrt

        basic_info = (ctypes.c_int64 * 5)()  # created, read, written, changed; attributes
        with path.open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            ctypes.windll.kernel32.GetFileInformationByHandleEx(
                handle, _FILE_BASIC_INFO, basic_info, ctypes.sizeof(basic_info)
            )
        return basic_info[3]
    return status.st_ctime_ns


def machine_name() -> str:
    """Return a name shared by all processes that see each other's locks, containers included."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if sys.platform == "linux" and boot.exists() else socket.gethostname()
