"""Starts the studio, and leaves nothing behind when it ends."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..._common.files import scratch_folder
from .files import FileStore
from .jobs import JobBoard
from .loopback import serve_app
from .routes import create_app


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Run until a signal comes. `announce` gets the address once it can be opened."""
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        files = FileStore(folder)
        with contextlib.closing(JobBoard(files)) as jobs:
            serve_app(create_app(files, jobs), port, announce)
