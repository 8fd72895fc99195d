"""Serves a web application on loopback, to those who have the key in its address."""

from __future__ import annotations

import mimetypes
import os
import re
import secrets
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from ..._common.errors import UsageError, VoxwarpError
from .guard import MAX_MESSAGE_BYTES, RequestGuard

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 1  # for open requests at the end; a paused video would hold its own for ever
mimetypes.add_type("text/javascript", ".js")  # The Windows registry often calls it plain text.


def serve_app(app: ASGIApp, port: int, announce: Callable[[str], None]) -> None:
    """Serve `app` behind the guard until a signal comes.

    `announce` gets the address, with its key, once that can be opened.
    """
    key = os.environ.get("VOXWARP_KEY") or secrets.token_hex(24)
    if not re.fullmatch(r"[\w-]{16,}", key, re.ASCII):
        raise UsageError("VOXWARP_KEY must be 16 or more letters, digits, hyphens or underscores")
    with _listen(port) as listener:
        config = uvicorn.Config(
            RequestGuard(app, key),
            lifespan="off",
            log_config=None,
            log_level="debug" if os.environ.get("VOXWARP_DEBUG") else "critical",
            proxy_headers=False,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # JPEG does not shrink
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?key={key}")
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
