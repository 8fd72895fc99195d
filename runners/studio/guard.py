"""Keeps other users and other web sites out, and limits what a request may send.

Every user of a computer can reach its loopback, so each request must bring a random key. A browser
gets it in the address and keeps it in a cookie, and a script sends it as a bearer token.

Any page that the user opens can send requests to loopback. Its browser then says so in `Origin` or
`Sec-Fetch-Site`, or, if the site has pointed its own name at loopback, in `Host`.
"""

from __future__ import annotations

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_PATH = "/api/files"
MAX_UPLOAD_BYTES = 2_000_000_000
MAX_MESSAGE_BYTES = 8_000_000
"""This limits any request but an upload, and each message on the live socket."""

_NO_KEY = (
    "the key is missing or outdated; open the whole address that voxwarp printed, or from a script "
    "send its key in the header 'Authorization: Bearer KEY'"
)
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel changes the port
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # faces and scans must not outlast the studio in a browser's cache
}


class RequestGuard:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        answer = self._own_answer(HTTPConnection(scope))
        if answer is None:
            await self._app(scope, _limited(scope, receive), send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before it is accepted, this answers 403
        else:
            await answer(scope, receive, send_with_headers)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        """Refuse a request, or turn the key in its address into a cookie, or let it pass."""
        if objection := _objection(request.scope):
            return JSONResponse({"error": objection}, 403)
        # Cookies don't tell ports apart, so each server on this computer needs a name of its own.
        cookie = f"voxwarp-key-{request.headers['host'].rpartition(':')[2].strip(']')}"
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if request.scope["path"] == "/" and self._is_key(request.query_params.get("key", "")):
            moved = RedirectResponse("/", 303)  # The key leaves the address bar.
            moved.set_cookie(cookie, self._key, httponly=True, samesite="lax")
            return moved
        if self._is_key(token if scheme.lower() == "bearer" else request.cookies.get(cookie, "")):
            return None
        return JSONResponse({"error": _NO_KEY}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_key(self, given: str) -> bool:
        return given.isascii() and secrets.compare_digest(given, self._key)


def _objection(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    if not _LOOPBACK.fullmatch(host):
        return "voxwarp answers only as 127.0.0.1 or localhost"
    follows_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if headers.get("origin", f"http://{host}") != f"http://{host}" or (
        foreign and not follows_link
    ):
        return "voxwarp takes no requests from other sites"
    return None


def _limited(scope: Scope, receive: Receive) -> Receive:
    """Refuse a body that is too long, and before reading any of it if it says its length."""
    limit = MAX_UPLOAD_BYTES if scope["path"] == UPLOAD_PATH else MAX_MESSAGE_BYTES
    announced, received = int(Headers(scope=scope).get("content-length", 0)), 0

    async def counting() -> Message:
        nonlocal received
        if announced <= limit:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
        raise HTTPException(413, f"the request is larger than the limit of {limit // 10**6:,} MB")

    return counting
