"""Chooses the frame that each driving face's motion counts from.

That is the one that the user chose, or else the first of each shot. If the first is not neutral, a
clip takes a better one from its next seconds, and a live driver takes better ones as they come.
Pose still counts from the first frame, so that the result starts as the source is, unless the head
is turned there.
"""

from __future__ import annotations

import itertools
import logging
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from ..options import Options
from ..tracking.face import FaceMeasures
from .driver import ChosenReferences, DrivingFace, DrivingFrame

log = logging.getLogger("voxwarp")

_SHORTEST_SEARCH, _LONGEST_SEARCH = 3, 10
"""In seconds. The search goes on past the shorter only while it has seen no neutral face."""
_MOST_FRAMES = 300
_NEUTRAL_ENOUGH, _CLEARLY_BETTER = 2.5, 2.0
_WORTH_A_CHANGE = 0.5
"""All three are in units of `FaceMeasures.distance_from_neutral`."""
_AT_REST_SECONDS = 0.3
"""Lips that close within a word part again sooner."""
_FRONTAL_TURN = 12


@dataclass
class _Shot:
    number: int
    reference: DrivingFace
    origin: DrivingFace
    settling: bool = False
    turning: bool = False
    """A live head that began turned has not yet faced the camera."""
    calm_since: Fraction | None = None


class References:
    """Gives each driving face its reference. `source` describes the portrait, if it is a still."""

    def __init__(
        self, name: str, chosen: ChosenReferences, options: Options, source: FaceMeasures | None
    ) -> None:
        self._name, self._chosen = name, chosen
        self._automatic = options.relative and options.reference is None
        self._source_lips = source.lips if source and not options.normalize_lips else 0
        self._shots: dict[int, _Shot] = {}
        self._told = False

    def for_clip(self, frames: Iterator[DrivingFrame]) -> Generator[DrivingFrame]:
        """Yield the frames with their references, reading ahead only after a doubtful frame."""
        waiting: deque[DrivingFrame] = deque()

        def coming() -> Iterator[DrivingFrame]:
            yield from list(waiting)
            for later in frames:
                waiting.append(later)
                yield later

        while frame := waiting.popleft() if waiting else next(frames, None):
            for index in self._begin_shots(frame):
                self._search(index, frame.time, coming())
            yield self._attached(frame)

    def for_live(self, frame: DrivingFrame) -> DrivingFrame:
        """Return the frame with its references, chosen from earlier frames only."""
        for index in self._begin_shots(frame):
            shot = self._shots[index]
            if fault := self._measures(shot.reference).why_not_neutral():
                shot.settling, shot.turning = True, self._measures(shot.reference).turned
                self._tell(logging.INFO, fault, frame.time, "motion will count from a calmer frame")
        for index, face in enumerate(frame.faces):
            if face and face.measures and self._shots[index].settling:
                self._settle(self._shots[index], face, frame.time)
        return self._attached(frame)

    def _begin_shots(self, frame: DrivingFrame) -> Iterator[int]:
        """Give each new shot its first or its chosen frame, and yield the faces in doubt."""
        for index, face in enumerate(frame.faces):
            if face and (index not in self._shots or self._shots[index].number != face.shot):
                chosen = self._chosen.get((index, face.shot)) or self._chosen.get((index, None))
                reference = DrivingFace(chosen) if chosen else face
                self._shots[index] = _Shot(face.shot, reference, reference)
                if not (self._automatic and face.measures):
                    continue
                if self._measures(face).doubtful:
                    yield index
                elif fault := face.measures.why_not_neutral():
                    kept = "so is the source's, and motion counts from that frame"
                    self._tell(logging.INFO, fault, frame.time, kept)

    def _search(self, index: int, start: Fraction, later: Iterator[DrivingFrame]) -> None:
        """Replace a face's reference by the most neutral of its shot's next frames, if need be."""
        shot = self._shots[index]
        first = self._measures(shot.reference)
        seen, calm, search = [(start, shot.reference, first)], [], _LONGEST_SEARCH
        for frame in itertools.islice(later, _MOST_FRAMES):
            face = frame.faces[index] if index < len(frame.faces) else None
            if face and face.shot != shot.number:
                break
            if face and face.measures:
                seen.append((frame.time, face, face.measures))
                if not face.measures.why_not_neutral():
                    calm.append(seen[-1])
                    if face.measures.distance_from_neutral() < _NEUTRAL_ENOUGH:
                        search = _SHORTEST_SEARCH
            if frame.time - start >= search:
                break
        usual = FaceMeasures(*np.median([entry[2] for entry in calm], axis=0)) if calm else None
        if not (fault := first.why_not_neutral(usual)):
            return
        time, face, best = min(calm or seen, key=lambda e: e[2].distance_from_neutral(usual))
        if calm or best.distance_from_neutral() < first.distance_from_neutral() - _CLEARLY_BETTER:
            shot.reference, shot.origin = face, face if first.turned else shot.origin
            told = f"motion counts from the frame at {float(time):.2f} s instead (see --reference)"
            self._tell(logging.INFO, fault, start, told)
        elif fault := first.why_not_neutral(slight=False):
            advice = "pick a neutral one with --reference SECONDS or --reference auto"
            self._tell(logging.WARNING, fault, start, f"motion counts from that frame; {advice}")

    def _settle(self, shot: _Shot, face: DrivingFace, time: Fraction) -> None:
        """Small steps, taken as the face relaxes, leave the portrait at rest and make no jump."""
        measures, so_far = self._measures(face), self._measures(shot.reference)
        if measures.distance_from_neutral() < so_far.distance_from_neutral() - _WORTH_A_CHANGE:
            shot.reference = face
        if shot.turning and measures.turn < self._measures(shot.origin).turn:
            shot.origin, shot.turning = face, measures.turn > _FRONTAL_TURN
        if measures.why_not_neutral() or shot.turning:
            shot.calm_since = None
        elif shot.calm_since is None:
            shot.calm_since = time
        elif time - shot.calm_since >= _AT_REST_SECONDS:
            shot.reference, shot.settling = face, False

    def _measures(self, face: DrivingFace) -> FaceMeasures:
        """Return the face's measures. Lips that are as parted as the source's count as shut."""
        assert face.measures is not None
        like_source = face.measures.lips < 1.5 * self._source_lips
        return face.measures._replace(lips=0) if like_source else face.measures

    def _attached(self, frame: DrivingFrame) -> DrivingFrame:
        faces = list(frame.faces)
        for index, face in enumerate(faces):
            if face:
                shot = self._shots[index]
                origin = None if shot.origin is shot.reference else shot.origin.motion
                faces[index] = replace(face, reference=shot.reference.motion, origin=origin)
        return replace(frame, faces=faces)

    def _tell(self, level: int, fault: str, time: Fraction, consequence: str) -> None:
        if not self._told:  # a clip of many cuts would fill the screen
            log.log(level, "%s: %s at %.2f s; %s", self._name, fault, time, consequence)
        self._told = True
