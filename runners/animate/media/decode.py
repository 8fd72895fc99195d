"""Turns a container's video stream into upright RGB frames with steady times."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from ...._common.errors import InputError
from ..images import Image
from .colour import CONVERTED_TRANSFERS, to_srgb
from .file import InputFile
from .filters import deinterlaced
from .frame import DEFAULT_RATE, MAX_PIXELS, check_size

# The default conversion is quicker, but about one level too dark.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class OnlySound(InputError):
    """A file has sound where a video was expected."""


def open_for_reading(file: Any, **settings: str) -> Any:
    """Open an FFmpeg address or a binary file as a container, with FFmpeg's `settings`."""
    # A playlist that poses as a clip must not reach the network.
    settings.setdefault("protocol_whitelist", "file")
    # PyAV 18 fails on tags that are not UTF-8 unless told otherwise. 19 dropped the argument.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}
    return av.open(file, "r", container_options=settings, **lenient)


def open_container(
    file: InputFile, wanted: str = "a picture or a video", *, alone: bool = False
) -> Any:
    """Open a user's file. With `alone`, FFmpeg may open no other file, so a playlist fails."""
    on_disk = isinstance(file.content, Path) and f"file:{file.content.absolute()}"
    try:
        if alone:
            return open_for_reading(file.open(), protocol_whitelist="none")
        return open_for_reading(on_disk or file.open())
    except (av.FFmpegError, ValueError) as error:
        cause = f"is not {wanted} that can be read"
        if file.head[4:8] == b"ftyp":
            cause = "is damaged or cut short before its index, so not one frame could be read"
        raise InputError(f"{file.name}: {cause}") from error


def moving_pictures(container: Any) -> list[Any]:
    """Return the picture streams, leaving out an album's cover."""
    cover = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover]


def _main_stream(container: Any, name: str) -> Any:
    if not (streams := moving_pictures(container)):
        if container.streams.audio:
            raise OnlySound(
                f"{name}: has no video, only sound; a voice can only drive, from a file"
            )
        raise InputError(f"{name}: has no video")
    best = container.streams.best("video")
    stream = best if best in streams else streams[0]
    if (codec := stream.codec_context) is None:
        raise InputError(f"{name}: its video codec is not supported")
    if codec.name in ("ansi", "bintext", "xbin", "idf"):  # FFmpeg draws text files
        raise InputError(f"{name}: is not a picture or a video")
    if codec.width and codec.height:
        check_size(codec.width, codec.height, name)
    return stream


class Decoder:
    """Decodes a video stream. `exact` colours take longer, and are for frames that are shown."""

    def __init__(self, container: Any, name: str, *, exact: bool) -> None:
        self._container, self._name, self._exact = container, name, exact
        self.stream = stream = _main_stream(container, name)
        rates = (stream.guessed_rate, stream.average_rate)
        self.rate = Fraction(next((r for r in rates if r and 0.01 < r <= 240), DEFAULT_RATE))
        self.tick = Fraction(stream.time_base or 1 / self.rate)
        self.damaged = 0
        """How many packets could not be decoded."""
        self.reached = Fraction(0)
        """The end of the latest packet of any stream."""
        self.broke_off = False
        self._codec = stream.codec_context
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if exact and tags.get("alpha_mode") == "1" and self._codec.name in ("vp8", "vp9"):
            # FFmpeg's own decoders skip WebM's alpha.
            library = "libvpx" if self._codec.name == "vp8" else "libvpx-vp9"
            self._codec = av.CodecContext.create(library, "r")
        self._codec.options = {"max_pixels": str(2 * MAX_PIXELS)}
        self._reformatter = VideoReformatter()
        self._size: tuple[int, int] | None = None
        self._step = max(round(1 / self.rate / self.tick), 1) * self.tick

    def pictures(self) -> Iterator[tuple[Any, Fraction]]:
        """Yield the decoded pictures with their times on the container's clock, always rising."""
        last: Fraction | None = None
        step, shift = self._step, Fraction(0)
        for picture in deinterlaced(self._decoded()):
            if picture.pts is None:
                time = Fraction(0) if last is None else last + step
            else:
                time = picture.pts * self.tick + shift
            if last is not None and time <= last:
                # Joined recordings start their clock again; a repeated stamp is only nudged.
                if last - time > 1:
                    shift += last + step - time
                    time = last + step
                else:
                    time = last + self.tick
            last = time
            yield picture, time

    def duration(self, picture: Any) -> Fraction:
        return (picture.duration or 0) * self.tick or self._step

    def _decoded(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self.reached = max(self.reached, end)
                if packet.stream.index == self.stream.index and packet.size:
                    yield from self._decode(packet)
        except (av.FFmpegError, IndexError):  # PyAV's error for a stream that appears midway
            self.broke_off = True
        yield from self._decode(None)

    def _decode(self, packet: Any) -> list[Any]:
        try:
            return list(self._codec.decode(packet))
        except av.FFmpegError:
            self.damaged += packet is not None
            return []

    def image(self, picture: Any) -> Image:
        """Return the picture upright, with square pixels, and at the first frame's size."""
        check_size(picture.width, picture.height, self._name)
        image = _upright(self._rgb(picture), picture)
        self._size = self._size or image.shape[:2]
        image = _letterboxed(image, *self._size)
        # FFmpeg pads rows, which does no harm to what is only measured.
        return np.ascontiguousarray(image) if self._exact else image

    def _rgb(self, picture: Any) -> Image:
        alpha = self._exact and any(part.is_alpha for part in picture.format.components)
        layout = "rgba" if alpha else "rgb24"
        if (converted := picture.color_trc in CONVERTED_TRANSFERS) and self._exact:
            # FFmpeg's exact conversion from 4:2:0 to packed 16-bit RGB gives wrong colours.
            layout = "gbrap16le" if alpha else "gbrp16le"
        aspect = self.stream.sample_aspect_ratio
        width = round(picture.width * aspect) if aspect and 0.2 < aspect < 5 else picture.width
        method = _EXACT if self._exact else None
        try:
            image: Any = self._reformatter.reformat(
                picture, width=width, format=layout, interpolation=method, threads=1
            ).to_ndarray()
        except av.FFmpegError as error:
            raise InputError(f"{self._name}: its colours can't be converted: {error}") from error
        if not converted:
            return image
        rgb = to_srgb(image[..., :3], picture.color_trc, picture.color_primaries)
        return np.dstack([rgb, (image[..., 3] >> 8).astype(np.uint8)]) if alpha else rgb


def _upright(image: Image, picture: Any) -> Image:
    """Apply the display matrix, which turns by right angles and may mirror."""
    data = picture.side_data.get("DISPLAYMATRIX")
    if data is None:
        return image
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = np.asarray(cv2.transpose(image), np.uint8), c, b
    if a < 0 or d < 0:
        image = np.asarray(cv2.flip(image, -1 if a < 0 and d < 0 else int(a < 0)), np.uint8)
    return image


def _letterboxed(image: Image, height: int, width: int) -> Image:
    """Screen and call recordings change size midway: keep the shape, and add black bars."""
    if image.shape[:2] == (height, width):
        return image
    scale = min(height / image.shape[0], width / image.shape[1])
    rows, columns = (max(round(side * scale), 1) for side in image.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.zeros((height, width, image.shape[2]), np.uint8)
    canvas[top : top + rows, left : left + columns] = cv2.resize(image, (columns, rows))
    return canvas
