"""Receives a recording while it is made, so that it outlasts the page that makes it."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import av
from starlette.websockets import WebSocket

from ..._common.errors import InputError
from .guard import MAX_UPLOAD_BYTES
from .jobs import JobBoard, new_job
from .schemas import TakeRequest


async def receive_take(socket: WebSocket, request: TakeRequest, jobs: JobBoard) -> None:
    """Keep all pieces that come before a text message, or before the page or the studio goes."""
    job = new_job("take", request, "", {})
    kind, container = "take" if request.device == "camera" else "voice", request.container
    name = f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}.{container}"
    with (
        jobs.work_folder(job) as folder,
        NamedTemporaryFile(dir=folder.parent, suffix=".take") as raw,
    ):
        try:
            while (piece := (await socket.receive()).get("bytes")) is not None:
                if raw.tell() + len(piece) > MAX_UPLOAD_BYTES:
                    break
                raw.write(piece)
        finally:  # Not in a thread, whose start the end of the studio could cancel.
            job = jobs.results.keep(job, folder, {"take": _remux(raw, container, folder / name)})
    with contextlib.suppress(RuntimeError):  # The page has gone.
        await socket.send_text(job.model_dump_json())
        await socket.close()


def _remux(raw: IO[bytes], container: str, target: Path) -> Path:
    """Add the length and the index that a browser's recording lacks, without encoding it again."""
    raw.seek(0)
    packets = 0
    with (
        contextlib.suppress(av.FFmpegError),  # A take that was cut off ends in half a packet.
        av.open(raw, "r", format=container) as source,
        av.open(target, "w", format=container) as output,
    ):
        streams = {stream: output.add_stream_from_template(stream) for stream in source.streams}
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream]
                output.mux(packet)
                packets += 1
    if not packets:
        raise InputError("the recording ended before anything was recorded")
    return target
