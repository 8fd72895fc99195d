"""Starts the studio. When it ends, its results stay and all else that it held is deleted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from ..._common.errors import OutputError
from ..._common.files import scratch_folder
from .files import FileStore
from .jobs import JobBoard
from .loopback import serve_app
from .results import ResultFolder
from .routes import create_app


def serve(port: int, folder: Path, announce: Callable[[str], None]) -> None:
    """Run until a signal comes. `announce` gets the address once it can be opened."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Uploads and unfinished work lie beside the results, so keeping them copies nothing.
            files = FileStore(stack.enter_context(scratch_folder(folder)))
        except OSError as error:
            advice = "choose another folder with --folder"
            raise OutputError(
                f"{folder}: can't hold results: {error.strerror}; {advice}"
            ) from error
        jobs = stack.enter_context(contextlib.closing(JobBoard(files, ResultFolder(folder, files))))
        serve_app(create_app(files, jobs), port, announce)
