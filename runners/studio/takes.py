"""Receives a webcam's recording while it is made, so that it outlasts the page that makes it."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Literal

import av
from starlette.websockets import WebSocket

from ..._common.errors import InputError
from .files import new_id
from .guard import MAX_UPLOAD_BYTES
from .jobs import JobBoard

Container = Literal["webm", "mp4"]


async def receive_take(
    socket: WebSocket, container: Container, jobs: JobBoard, spool: Path
) -> None:
    """Keep all pieces that come before a text message, or before the page or the studio goes."""
    raw = spool / f"{new_id()}.take"
    name = f"take-{time.strftime('%Y%m%d-%H%M%S')}.{container}"
    try:
        with raw.open("xb") as file:
            while (piece := (await socket.receive()).get("bytes")) is not None:
                if file.tell() + len(piece) > MAX_UPLOAD_BYTES:
                    break
                file.write(piece)
    finally:
        try:  # Not in a thread, whose start the end of the studio could cancel.
            job = jobs.keep_take(lambda folder: _remux(raw, container, folder / name))
        finally:
            raw.unlink(missing_ok=True)
    with contextlib.suppress(RuntimeError):  # The page has gone.
        await socket.send_text(job.model_dump_json())
        await socket.close()


def _remux(raw: Path, container: Container, target: Path) -> Path:
    """Add the length and the index that a browser's recording lacks, without encoding it again."""
    packets = 0
    with (
        contextlib.suppress(av.FFmpegError),  # A take that was cut off ends in half a packet.
        av.open(raw, format=container) as source,
        av.open(target, "w", format=container) as output,
    ):
        streams = {stream: output.add_stream_from_template(stream) for stream in source.streams}
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream]
                output.mux(packet)
                packets += 1
    if not packets:
        raise InputError("the recording ended before its first frame")
    return target
