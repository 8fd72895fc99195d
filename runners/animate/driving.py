"""Reads motion from driving footage."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Generator, Mapping
from fractions import Fraction

from ..._common.errors import InputError, UsageError
from ..._common.progress import Monitor
from .crop import Framing, MeanSquare, Square, cut, whole
from .cues import Chosen, Cue, Reading
from .engine import Engine, Image, Matrix, Motion, Reader, View
from .faces import Cast, Sighting, strain
from .media.frame import Footage, Frame, Span, Timeline, flatten
from .options import Options
from .stages import Stopwatch, ahead
from .tracking import Face, FaceFinder

_LIKE_A_CROP = (0.3, 0.8)
"""In a ready crop, the face takes up about this share of the side."""
_REFERENCE_SECONDS = Fraction(1, 2)
"""How far past the reference time its face may turn up."""


class Watcher:
    """Turns driving frames into cues, one at a time.

    `steady` has the crop of each face in each shot. Without one, the crop is set where the face
    first appears. Either way it moves only when the face is about to leave it.
    """

    def __init__(
        self,
        engine: Engine,
        finder: FaceFinder | None,
        options: Options,
        timeline: Timeline,
        *,
        steady: Mapping[tuple[int, int], Square] | None = None,
        as_is: bool | None = None,
        quiet: bool = False,
    ) -> None:
        self._engine, self._options, self._steady = engine, options, steady or {}
        has_box = not isinstance(options.driving_face, int | str)
        landmarks = engine.needs_face or options.retargets
        self.cast = Cast(
            finder,
            options.driving_face,
            timeline.name,
            "--driving-face",
            optional=has_box and not landmarks,
            still=timeline.still,
            quiet=quiet,
        )
        self.framing = Framing(
            options.driving_crop_scale, options.driving_crop_x, options.driving_crop_y
        )
        self.as_is = as_is
        self._readers: dict[int, Reader] = {}
        self._squares: dict[int, tuple[int, Square]] = {}
        self._shots: dict[int, int] = {}

    def look(self, image: Image) -> list[Sighting | None]:
        sightings = self.cast.see(image)
        if self.as_is is None and (first := next(filter(None, sightings), None)):
            self.as_is = self._is_ready_crop(image, first.face)
        return sightings

    def see(self, frame: Frame) -> Cue:
        image = flatten(frame.image)
        readings: list[Reading | None] = []
        crops = []
        for index, sighting in enumerate(self.look(image) or [None]):
            matrix = self._crop(index, sighting, image)
            readings.append(
                self._read(index, sighting, image, matrix, frame.time) if sighting else None
            )
            if self._options.side_by_side:
                crops.append(cut(image, matrix))
        return Cue(frame.time, frame.duration, readings, crops)

    def _read(
        self, index: int, sighting: Sighting, image: Image, matrix: Matrix, time: Fraction
    ) -> Reading:
        if index not in self._readers:
            self._readers[index] = self._engine.reader(self._options)
        view = View(image, sighting.face, matrix, float(time), sighting.restarted)
        begins = self._shots.get(index) != sighting.shot
        self._shots[index] = sighting.shot
        fault = strain(sighting.face)[1] if begins and sighting.face else None
        motion = self._readers[index].read(view)
        return Reading(motion, sighting.restarted, sighting.shot, strain=fault)

    def _crop(self, index: int, sighting: Sighting | None, image: Image) -> Matrix:
        if sighting and not self.as_is:
            own = sighting.square(self.framing)
            shot, square = self._squares.get(index, (None, own))
            if shot != sighting.shot:
                square = self._steady.get((index, sighting.shot), own)
            self._squares[index] = sighting.shot, square.following(own)
        return self._squares[index][1].matrix() if index in self._squares else whole(image.shape)

    def _is_ready_crop(self, image: Image, face: Face | None) -> bool:
        options = self._options
        if not options.crop or options.crop_driving is not None:
            return not (options.crop and options.crop_driving)
        if face is None or any(name.startswith("driving_") for name in options.changed()):
            return False
        height, width = image.shape[:2]
        return height == width and _LIKE_A_CROP[0] < face.size / width < _LIKE_A_CROP[1]


class FootageDriver:
    def __init__(
        self,
        footage: Footage,
        engine: Engine,
        finder: FaceFinder | None,
        options: Options,
        watch: Stopwatch,
    ) -> None:
        if options.reference is not None and not footage.repeatable:
            raise UsageError(f"--reference needs a file; {footage.name} can be read only once")
        if options.reference == "auto" and finder is None:
            raise UsageError("--reference auto needs faces, and does not go with --no-crop")
        self.timeline: Timeline = footage
        self._footage, self._engine, self._finder, self._options = footage, engine, finder, options
        self._watch = watch
        self._steady: dict[tuple[int, int], Square] = {}
        self._as_is: bool | None = None
        self._first: list[Face] = []
        self._there_at_once = False
        self._calmest: dict[tuple[int, int], tuple[float, Fraction, Face]] = {}

    def survey(self, span: Span, monitor: Monitor) -> None:
        """Find each shot's mean crop and most neutral frame, and fail early without a face."""
        reference = self._options.reference
        crops = self._engine.reads_crop and self._options.crop
        wanted = crops or reference is not None or self._footage.still
        if not (wanted and self._footage.repeatable):
            return
        watcher, total = self._watcher(), self._footage.count(span)
        means: dict[tuple[int, int], MeanSquare] = defaultdict(MeanSquare)
        done = 0
        with contextlib.closing(ahead(self._footage.frames(span))) as frames:
            for done, frame in enumerate(frames, 1):
                monitor.step("looking through the driver", done, total and max(total, done))
                for index, sighting in enumerate(watcher.look(frame.image)):
                    if sighting and not watcher.as_is:
                        means[index, sighting.shot].add(sighting.square(watcher.framing))
                    if sighting and sighting.face and reference == "auto":
                        self._rate(index, sighting.shot, sighting.face, frame.time)
                self._there_at_once |= done == 1 and bool(watcher.cast.chosen)
                known = watcher.as_is or (watcher.as_is is False and not crops)
                if known and reference != "auto":
                    break
        if done:
            monitor.step("looking through the driver", done, done)
            watcher.cast.check_found()
        self._steady = {key: mean.value() for key, mean in means.items()}
        self._as_is, self._first = watcher.as_is, watcher.cast.chosen

    def references(self) -> Chosen:
        chosen: dict[tuple[int, int | None], Motion] = {}
        for key, (_, time, face) in self._calmest.items():
            if reading := self._reading(time, face, self._steady.get(key)):
                chosen[key] = reading.motion
        if self._options.reference is None or self._options.reference == "auto":
            return chosen
        time = Span.of(self._options.reference).start
        for index, start in enumerate(self._first or [None]):
            reading = self._reading(time, start, self._steady.get((index, 0)))
            if reading is None:
                raise InputError(
                    f"{self._footage.name}: has no face at --reference {float(time):g}"
                )
            chosen[index, None] = reading.motion
        return chosen

    def cues(self, span: Span) -> Generator[Cue]:
        watcher = self._watcher(steady=self._steady, quiet=bool(self._first))
        if self._there_at_once:
            watcher.cast.resume(self._first)
        frames = self._footage.frames(span)
        if not self._footage.live:
            frames = ahead(self._watch.timed(frames, "decode"))
        seen = False
        with contextlib.closing(frames):
            for frame in frames:
                seen = True
                with self._watch.stage("track"):
                    cue = watcher.see(frame)
                yield cue
        if seen:
            watcher.cast.check_found()

    def _rate(self, index: int, shot: int, face: Face, time: Fraction) -> None:
        score = strain(face)[0]
        if score < self._calmest.get((index, shot), (float("inf"),))[0]:
            self._calmest[index, shot] = score, time, face

    def _reading(self, time: Fraction, near: Face | None, square: Square | None) -> Reading | None:
        watcher = self._watcher(steady={(0, 0): square} if square else None, quiet=True)
        watcher.cast.resume([near] if near else [])
        with contextlib.closing(
            self._footage.frames(Span(time, time + _REFERENCE_SECONDS))
        ) as part:
            return next(filter(None, (watcher.see(frame).readings[0] for frame in part)), None)

    def _watcher(
        self, steady: Mapping[tuple[int, int], Square] | None = None, quiet: bool = False
    ) -> Watcher:
        parts = self._engine, self._finder, self._options, self._footage
        return Watcher(*parts, steady=steady, as_is=self._as_is, quiet=quiet)
