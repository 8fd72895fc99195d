"""The live socket: a camera's frames in, the portrait's out. docs/studio.md has its messages."""

from __future__ import annotations

import asyncio
import contextlib
import math
import struct

from fastapi.encoders import jsonable_encoder
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from ..._common.errors import InputError, UsageError
from ..animate.puppet import Stream
from .animation import AnimationService, jpeg
from .files import FileStore
from .reports import collecting
from .schemas import JobMessage, PortraitRequest

_TIME = struct.Struct("<d")
_NEUTRAL = "neutral"


class LiveSession:
    """One socket. Of the frames that arrive while one is drawn, only the latest is kept."""

    def __init__(self, socket: WebSocket, animation: AnimationService, files: FileStore) -> None:
        self._socket, self._animation, self._files = socket, animation, files
        self._waiting: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._dropped, self._wants_neutral, self._time = 0, False, -math.inf
        self._messages: list[JobMessage] = []

    async def run(self) -> None:
        """Serve until a message is bad, or the client leaves and `WebSocketDisconnect` comes."""
        request = PortraitRequest.model_validate_json(await self._next())
        with collecting(self._messages, self._files):
            stream, command, inputs = await run_in_threadpool(self._animation.stream, request)
            await self._say(command=command, inputs=inputs)
            tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._answer(stream))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _next(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message.get("bytes") or message.get("text") or ""

    async def _listen(self) -> None:
        while True:
            message = await self._next()
            if message == _NEUTRAL:
                self._wants_neutral = True
            elif isinstance(message, bytes) and len(message) > _TIME.size:
                with contextlib.suppress(asyncio.QueueEmpty):
                    self._waiting.get_nowait()
                    self._dropped += 1
                self._waiting.put_nowait(message)
            else:
                raise UsageError(f"a message must be a time and a picture, or the word {_NEUTRAL}")

    async def _answer(self, stream: Stream) -> None:
        while True:
            frame = await self._waiting.get()
            (time,) = _TIME.unpack_from(frame)
            if not self._time < time < math.inf:
                raise InputError(f"a frame's time is {time}; each must be later than the last")
            self._time, reset, self._wants_neutral = time, self._wants_neutral, False
            picture = await run_in_threadpool(_draw, stream, frame[_TIME.size :], time, reset)
            await self._say(time=time, face_found=stream.face_found, dropped=self._dropped)
            await self._socket.send_bytes(picture)

    async def _say(self, **content: object) -> None:
        said = jsonable_encoder(content | {"messages": self._messages})
        self._messages.clear()
        await self._socket.send_json(said)


def _draw(stream: Stream, picture: bytes, time: float, reset: bool) -> bytes:
    if reset:
        stream.reset()
    return jpeg(stream.push(picture, time))
