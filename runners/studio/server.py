"""Starts the studio on loopback, and leaves nothing behind when it ends."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

import uvicorn

from ..._common.errors import VoxwarpError
from ..._common.files import scratch_folder
from .files import FileStore
from .guard import MAX_MESSAGE_BYTES
from .jobs import JobBoard
from .routes import create_app

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 1  # for open requests at the end; a paused video would hold its own for ever


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Run until a signal comes. `announce` gets the address once it can be opened."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        files = FileStore(stack.enter_context(scratch_folder(Path(tempfile.gettempdir()))))
        jobs = stack.enter_context(contextlib.closing(JobBoard(files)))
        config = uvicorn.Config(
            create_app(files, jobs),
            lifespan="off",
            log_config=None,
            log_level="debug" if os.environ.get("VOXWARP_DEBUG") else "critical",
            proxy_headers=False,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # JPEG does not shrink
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise VoxwarpError(f"port {port}: {cause}; --port 0 takes a free one") from error
    # Connections inherit this. Without it, the second part of each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
