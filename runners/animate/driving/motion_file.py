"""Our own motion files: a zip of plain arrays, written and read a chunk at a time.

voxwarp-motion.json   version, engine, frames, still, rate, tick, end, arrays
000000/ticks.npy      (n, 2) int64: each frame's time and duration, in ticks
000000/state.npy      (n, faces) uint8: absent, tracked, restarted, first of a new shot
000000/looks.npy      (n, faces, 7) float32, optional: see `FaceMeasures`; NaN where it is unknown
000000/NAME.npy       (n, faces, ...) for each name in `arrays`
000001/...            the next 256 frames

Version 2 adds the engine "any", whose arrays are those of `PoseFormat`. Only such files state it.
"""

from __future__ import annotations

import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ...._common.errors import InputError, VoxwarpError
from ..engines.protocol import Motion, MotionFormat
from ..engines.registry import all_engines, engine_class
from ..media.file import InputFile, OutputFile
from ..media.frame import Timeline, TimeSpan
from ..tracking.face import FaceMeasures
from .driver import DrivingFace, DrivingFrame, PoseFormat

VERSION = 2
_HEADER = "voxwarp-motion.json"
_CHUNK = 256
_MOST_FACES, _LARGEST_ARRAY = 64, 128 << 20
_ABSENT, _TRACKED, _RESTARTED, _NEW_SHOT = range(4)


class MotionWriter:
    def __init__(
        self, archive: zipfile.ZipFile, file: OutputFile, engine: MotionFormat, clock: Timeline
    ) -> None:
        self._archive, self._file, self._engine, self._clock = archive, file, engine, clock
        self._waiting: list[DrivingFrame] = []
        self._shots: dict[int, int] = {}
        self._arrays: list[str] = []
        self._frames, self._zero, self._end = 0, Fraction(0), Fraction(0)

    def add(self, frame: DrivingFrame) -> DrivingFrame:
        """Store the frame, and pass it on."""
        if not self._frames and not self._waiting:
            self._zero = frame.time
        self._waiting.append(DrivingFrame(frame.time - self._zero, frame.duration, frame.faces))
        self._end = frame.time - self._zero + frame.duration
        if len(self._waiting) == _CHUNK:
            with self._file.writing():
                self._flush()
        return frame

    def finish(self) -> None:
        self._flush()
        header = {
            "version": 2 if isinstance(self._engine, PoseFormat) else 1,
            "engine": self._engine.name,
            "frames": self._frames,
            "still": self._clock.still,
            "rate": self._clock.rate.as_integer_ratio(),
            "tick": self._clock.tick.as_integer_ratio(),
            "end": round(self._end / self._clock.tick),
            "arrays": self._arrays,
        }
        self._archive.writestr(_HEADER, json.dumps(header))

    def _flush(self) -> None:
        frames, self._waiting = self._waiting, []
        if not frames:
            return
        tick, faces = self._clock.tick, max(1, *(len(frame.faces) for frame in frames))
        ticks = [(round(f.time / tick), max(round(f.duration / tick), 1)) for f in frames]
        state = np.zeros((len(frames), faces), np.uint8)
        measures = np.full((*state.shape, len(FaceMeasures._fields)), np.nan, np.float32)
        arrays: dict[str, NDArray[Any]] = {}
        for row, frame in enumerate(frames):
            for face, found in enumerate(frame.faces):
                if found is None:
                    continue
                measures[row, face] = found.measures or np.nan
                new_shot = self._shots.get(face, found.shot) != found.shot
                self._shots[face] = found.shot
                state[row, face] = _NEW_SHOT if new_shot else _TRACKED + found.restarted
                for name in filter(self._engine.layout.__contains__, found.motion):
                    kind, shape = self._engine.layout[name]
                    if name not in arrays:
                        arrays[name] = np.zeros((*state.shape, *shape), kind)
                    arrays[name][row, face] = found.motion[name]
        self._arrays = list(arrays) or self._arrays
        arrays |= {"ticks": np.array(ticks, np.int64), "state": state, "looks": measures}
        for name, array in arrays.items():
            with self._archive.open(f"{self._frames // _CHUNK:06d}/{name}.npy", "w") as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)
        self._frames += len(frames)


@contextlib.contextmanager
def saving_motion(
    file: OutputFile, engine: MotionFormat, clock: Timeline
) -> Iterator[Callable[[DrivingFrame], DrivingFrame]]:
    with file.draft() as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        writer = MotionWriter(archive, file, engine, clock)
        yield writer.add
        writer.finish()


class MotionFile(Timeline):
    """A file of the `engine` that measured it, whose faces each hold these `arrays`."""

    def __init__(self, file: InputFile) -> None:
        self._file, self.name = file, file.name
        with self._opened() as archive:
            if _HEADER not in archive.namelist():
                raise InputError(f"{self.name}: is a zip archive, but not a motion file")
            with archive.open(_HEADER) as member:
                header = json.loads(member.read(1 << 16))
            if (version := _whole(header["version"])) > VERSION:
                raise InputError(
                    f"{self.name}: is in format {version}, and this voxwarp reads up to {VERSION}; "
                    "upgrade voxwarp"
                )
            self.engine, self.arrays = header["engine"], frozenset(header["arrays"])
            form = PoseFormat if self.engine == PoseFormat.name else engine_class(self.engine)
            self._layout = {name: kind for name, kind in form.layout.items() if name in self.arrays}
            self._frames, self.still = _whole(header["frames"]), header["still"] is True
            self.rate = _ratio(header["rate"], 0.01, 1000)
            self.tick = _ratio(header["tick"], 0, 100)
            self.length = _whole(header["end"], 2**48) * self.tick
            if self.still and self._frames > 1:
                raise ValueError("a still has one frame")

    def count(self, span: TimeSpan) -> int | None:
        return self._frames if span == TimeSpan() else super().count(span)

    def read(self) -> Generator[DrivingFrame]:
        shots, last = [0] * _MOST_FACES, -1
        with self._opened() as archive:
            for first in range(0, self._frames, _CHUNK):
                ticks, state, measures, arrays = self._chunk(archive, first)
                for row, (time, duration) in enumerate(ticks.tolist()):
                    if not last < time < 2**48 or not 0 < duration * self.tick < 3600:
                        raise ValueError("its times are out of order")
                    last = time
                    faces: list[DrivingFace | None] = []
                    for face, code in enumerate(state[row].tolist()):
                        shots[face] += code == _NEW_SHOT
                        motion = {name: array[row, face] for name, array in arrays.items()}
                        values = measures[row, face].tolist()
                        known = FaceMeasures(*values) if np.isfinite(values).all() else None
                        found = DrivingFace(motion, code > _TRACKED, shots[face], known)
                        faces.append(None if code == _ABSENT else found)
                    yield DrivingFrame(time * self.tick, duration * self.tick, faces)

    def _chunk(self, archive: zipfile.ZipFile, first: int) -> tuple[Any, Any, Any, Motion]:
        """Return the ticks, states, measures and motion of the frames that begin with this one."""
        folder, rows = f"{first // _CHUNK:06d}", min(self._frames - first, _CHUNK)
        ticks = _array(archive, f"{folder}/ticks.npy", "int64", (rows, 2))
        state = _array(archive, f"{folder}/state.npy", "uint8", (rows, None))
        if state.max() > _NEW_SHOT:
            raise ValueError("a face has an unknown state")
        measures = np.full((*state.shape, len(FaceMeasures._fields)), np.nan)
        if f"{folder}/looks.npy" in archive.NameToInfo:  # Release 0.1.0 wrote none.
            measures = _array(archive, f"{folder}/looks.npy", "float32", measures.shape)
        arrays = {
            name: _array(archive, f"{folder}/{name}.npy", kind, (*state.shape, *shape))
            for name, (kind, shape) in self._layout.items()
            if state.any()
        }
        return ticks, state, measures, arrays

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with self._file.open() as stream, zipfile.ZipFile(stream) as archive:
                yield archive
        except VoxwarpError:
            raise
        except Exception as error:  # damage can surface as nearly any built-in exception
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(f"{self.name}: the motion file is damaged: {cause}") from error


def _array(archive: zipfile.ZipFile, name: str, kind: str, shape: tuple[Any, ...]) -> NDArray[Any]:
    """Read an array that must have this type and shape. None in it is any number of faces."""
    with archive.open(archive.NameToInfo[name]) as member:
        array = npy.read_array(io.BytesIO(member.read(_LARGEST_ARRAY)), allow_pickle=False)
    shape = tuple(size or min(array.shape[-1], _MOST_FACES) for size in shape)
    if array.shape != shape or array.dtype.newbyteorder("=") != np.dtype(kind):
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}")
    return array.astype(kind)


def _whole(value: object, most: int = 2**31 - 1) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError(f"{value!r:.40} is not a whole number from 1 to {most}")
    return value


def _ratio(pair: Any, low: float, high: float) -> Fraction:
    numerator, denominator = map(_whole, pair)
    if not low <= (value := Fraction(numerator, denominator)) <= high:
        raise ValueError(f"its frame rate or time base, {value}, is out of range")
    return value


class Template(Timeline):
    """Another program's motion file, as an engine has read it. It reads like a `MotionFile`."""

    def __init__(self, name: str, engine: str, motions: list[Motion], rate: Fraction) -> None:
        super().__init__(name, rate, len(motions))
        self.engine, self._motions = engine, motions
        self.arrays, self.still = frozenset(motions[0]), len(motions) == 1

    def read(self) -> Generator[DrivingFrame]:
        for index, motion in enumerate(self._motions):
            yield DrivingFrame(index * self.tick, self.tick, [DrivingFace(motion, index == 0)])


def open_recording(file: object) -> MotionFile | Template | None:
    """Open stored motion. Return None if `file` is not an `InputFile` that holds any."""
    if not isinstance(file, InputFile):
        return None
    if file.head.startswith(b"PK\3\4"):
        return MotionFile(file)
    for engine in all_engines():
        if found := engine.read_foreign(file):
            return Template(file.name, engine.name, *found)
    return None
