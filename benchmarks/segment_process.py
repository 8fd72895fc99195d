"""Measures whole commands for the segment_* benchmarks."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

VOLUMES = Path(__file__).parents[2] / "shared" / "volumes"
SEGMENT = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.segment_main())"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e9:.2f} GB"


def measure(*command, **environment):
    """Memory is the main process's peak, or the sampled sum over its children if that is more."""
    env = os.environ | {name: str(value) for name, value in environment.items()}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    peaks, ended = [0], threading.Event()
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), env=env, stdout=log, stderr=subprocess.STDOUT
        )
        threading.Thread(target=_sample, args=(process, peaks, ended), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        ended.set()
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-2000:]}")
    return Cost(seconds, max(*peaks, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)))


def _sample(process, peaks, ended):
    while not ended.wait(0.25):
        with contextlib.suppress(psutil.Error):
            if children := process.children(recursive=True):
                # Proportional sizes count the pages that processes share once.
                sizes = (each.memory_full_info() for each in (process, *children))
                peaks.append(sum(getattr(size, "pss", size.uss) for size in sizes))


def voxels(path):
    import nibabel
    import numpy

    return numpy.asarray(nibabel.load(path).dataobj)
