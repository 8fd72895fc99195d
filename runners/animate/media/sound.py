"""Reads sound, and carries it into an output in step with the frames."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError, UsageError
from .decode import moving_pictures, open_container
from .file import InputFile
from .filters import filtered
from .frame import Timeline, TimeSpan
from .sound_damage import survey

log = logging.getLogger("voxwarp")

_COPIED = {"aac": ("aac",), "libopus": ("opus", "vorbis")}
"""For each encoder, the codecs that its containers play everywhere as they are."""
_RATE = 48_000
_BITS_PER_CHANNEL = 96_000
_LOUDEST = 8
"""Floats may overshoot 1 a little. Beyond this they are 16-bit values that were not scaled."""


class SoundFile(Timeline):
    """A sound file, or the sound of a clip, which then counts from the clip's first frame."""

    def __init__(self, file: InputFile, span: TimeSpan | None = None) -> None:
        """Read through the span once, to learn how long it really is and whether it is whole."""
        self.name, self.sound = file.name, file
        with open_container(file, "a sound file") as container:
            if (stream := _sound_stream(container)) is None:
                raise InputError(f"{file.name}: has no sound that can be decoded")
            first = next(iter(moving_pictures(container)), stream)
            self.origin = Fraction((first.start_time or 0) * first.time_base)
            found = survey(file, stream, self.origin, span or TimeSpan())
        self.length = found.stated if found.cut_short else found.length
        self.cut_short_at = found.length if found.cut_short else None
        if found.damaged_at is not None:
            skipped = "what could not be read was skipped"
            log.warning("%s: is damaged at %.2f s; %s", self.name, found.damaged_at, skipped)

    def samples(self, start: Fraction, rate: int) -> Iterator[NDArray[np.float32]]:
        """Yield the sound from this time on, in short runs of mono samples."""
        assert self.sound is not None
        with open_container(self.sound) as container:
            stream = _sound_stream(container)
            for run in _resampled(stream, self.origin + start, rate, "flt", "mono"):
                yield run.to_ndarray()[0]


class SampleConverter:
    """Brings a caller's chunks of sound to mono floats at another rate."""

    def __init__(self, rate: int, wanted: int) -> None:
        if not (isinstance(rate, int | float | np.integer) and 4000 <= rate <= 384_000):
            raise UsageError(f"sample_rate is {rate!r}; it must be between 4000 and 384000")
        self._rate, self._wanted, self._odd_byte = int(rate), wanted, b""
        self._resampler = av.AudioResampler("flt", "mono", wanted)

    def convert(self, given: Any) -> NDArray[np.float32]:
        if isinstance(given, bytes | bytearray):  # A network may cut a chunk within a sample.
            data = self._odd_byte + given
            given = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[given.nbytes :]
        samples = np.asarray(given)
        plain = samples.dtype.kind == "f" or samples.dtype == np.int16
        if not plain or not (
            samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[1] <= 8)
        ):
            raise InputError(
                f"samples: is {samples.dtype} of shape {samples.shape}; "
                "sound is float or int16, of shape (n,) or (n, channels)"
            )
        scaled = samples / 32768 if samples.dtype == np.int16 else np.nan_to_num(samples)
        if not scaled.size:
            return np.zeros(0, np.float32)
        if (peak := np.abs(scaled).max()) > _LOUDEST:
            raise InputError(f"samples: reach {peak:g}; floats must lie between -1 and 1")
        mono = scaled.reshape(len(scaled), -1).mean(axis=1, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(mono[None], "flt", "mono")
        frame.rate = self._rate
        return _joined(self._resampler.resample(frame))

    def flush(self) -> NDArray[np.float32]:
        """Return the few samples that resampling has held back."""
        old, self._resampler = self._resampler, av.AudioResampler("flt", "mono", self._wanted)
        return _joined(old.resample(None))


def _joined(frames: list[Any]) -> NDArray[np.float32]:
    return np.concatenate([np.zeros(0, np.float32), *(frame.to_ndarray()[0] for frame in frames)])


class SoundTrack:
    """Adds the sound of the container `source`, from `start` on its own clock, to `output`."""

    def __init__(self, name: str, source: Any, start: Fraction, output: Any, encoder: str) -> None:
        self._output, self._encodes = output, False
        self._items: Iterator[Any] = iter(())
        if (stream := _sound_stream(source)) is None:
            log.warning("%s: its sound can't be decoded, so the result is silent", name)
        # A cut through compressed packets would not be exact.
        elif not start and stream.codec_context.codec.canonical_name in _COPIED[encoder]:
            self._stream = output.add_stream_from_template(stream, opaque=True)
            self._items = _packets(stream)
        else:
            channels = min(stream.codec_context.layout.nb_channels, 2)
            layout = "mono" if channels == 1 else "stereo"
            self._stream = output.add_stream(encoder, _RATE, layout=layout)
            self._encodes = True
            codec = self._stream.codec_context
            codec.bit_rate = channels * _BITS_PER_CHANNEL
            self._items = _resampled(stream, start, _RATE, codec.format.name, layout)
        self._next = next(self._items, None)

    def advance(self, until: Fraction) -> None:
        """Write the sound that comes before this time of the output."""
        while (item := self._next) is not None:
            half = 0 if self._encodes else Fraction(item.duration or 0, 2)
            if (item.pts + half) * item.time_base >= until:
                return
            if not self._encodes:
                item.stream = self._stream
            self._output.mux(self._stream.encode(item) if self._encodes else item)
            self._next = next(self._items, None)

    def finish(self) -> None:
        if self._encodes:
            self._output.mux(self._stream.encode(None))


def _sound_stream(container: Any) -> Any:
    for stream in (container.streams.best("audio"), *container.streams.audio):
        codec = stream and stream.codec_context
        if codec and codec.sample_rate and codec.layout.nb_channels:
            return stream
    return None


def _packets(stream: Any) -> Iterator[Any]:
    last = None
    # A file that breaks off is reported by its video's reader, or by `SoundFile`.
    with contextlib.suppress(av.FFmpegError, IndexError):
        for packet in stream.container.demux(stream):
            if packet.size and packet.pts is not None and (last is None or packet.pts > last):
                last = packet.dts = packet.pts
                yield packet


def _decoded(stream: Any, start: Fraction) -> Iterator[Any]:
    """Yield frames whose time stamps count samples from `start`. Damaged packets are skipped."""
    for packet in _packets(stream):
        if packet.pts * packet.time_base >= start - 1:
            with contextlib.suppress(av.FFmpegError):
                for frame in packet.decode():
                    time = (packet.pts if frame.pts is None else frame.pts) * packet.time_base
                    frame.pts = round((time - start) * frame.rate)
                    frame.time_base = Fraction(1, frame.rate)
                    yield frame


def _resampled(stream: Any, start: Fraction, rate: int, form: str, layout: str) -> Generator[Any]:
    """Yield short runs of samples from `start` on, with silence wherever the input has a gap."""
    written = 0

    def connect(graph: Any, first: Any) -> None:
        given = {"format": first.format, "layout": first.layout, "time_base": first.time_base}
        padding = f"async=1:min_hard_comp=0.02:first_pts={written * first.rate // rate}"
        graph.link_nodes(
            graph.add_abuffer(sample_rate=first.rate, **given),
            graph.add("aresample", f"{rate}:{padding}"),
            graph.add("aformat", sample_fmts=form, channel_layouts=layout),
            graph.add("asetnsamples", "n=256:p=0"),
            graph.add("abuffersink"),
        )

    frames = _decoded(stream, start)
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        for run in filtered(alike, connect):
            written = run.pts + run.samples
            yield run
