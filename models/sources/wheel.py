"""Downloads a wheel from the package index that pip is set to use."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..._common.progress import Monitor
from .failure import Unavailable


def download(requirement: str, target: Path, monitor: Monitor) -> None:
    """Download a wheel, and never a source archive: pip would run that one's code."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pip-") as folder:
        command = [
            sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--no-deps",
            "--disable-pip-version-check", "--retries=2", "--only-binary=:all:",
            # Only data is read, so every machine takes the same wheel.
            "--python-version=3.11", "--implementation=cp", "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux2014_x86_64", "--dest", folder, requirement,
        ]  # fmt: skip
        log = Path(folder, "log")
        with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as pip:
            try:
                while pip.poll() is None:
                    monitor.step(f"downloading {requirement}", 0, None)
                    time.sleep(0.1)
            finally:
                pip.kill()
        wheels = list(Path(folder).glob("*.whl"))
        if pip.returncode or not wheels:
            text = log.read_text(errors="replace")
            if "Retrying" in text:
                raise Unavailable("pip can't reach its package index")
            lines = text.strip().splitlines() or ["no wheel came"]
            raise Unavailable(f"pip says: {lines[-1].removeprefix('ERROR: ')}")
        wheels[0].replace(target)
    monitor.step(f"downloading {requirement}", target.stat().st_size, target.stat().st_size)
