"""The drivers that need no footage: a voice, and an idle loop."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import UsageError
from .....models.voice.timing import SAMPLE_RATE, STEP
from ...call import Call
from ...engines.protocol import Motion
from ...media.file import InputFile
from ...media.frame import Timeline
from ...media.sound import SoundFile
from ..driver import Driver, DrivingFace, DrivingFrame, pose
from .lips import LipReader, load_network
from .liveliness import Liveliness

log = logging.getLogger("voxwarp")

_STEP_SECONDS = Fraction(STEP, SAMPLE_RATE)


class VoiceMotion:
    """Turns mono samples at 16 kHz into driving frames, `rate` a second, from frame `first` on."""

    def __init__(self, call: Call, rate: Fraction, first: int = 0, *, live: bool = False) -> None:
        network = load_network(call.models.settings.weights, call.monitor)
        self._reader, self._life = LipReader(network, live=live), Liveliness(call.options.seed)
        self._rate, self._first = rate, first
        self._frames = self._steps = self._samples = 0
        self._last, self.heard_speech = np.zeros(2), False

    def push(self, samples: NDArray[np.float32], *, flush: bool = False) -> list[DrivingFrame]:
        """Return the frames that are ready. `flush` gives all that begin in the sound so far."""
        self._samples += len(samples)
        frames = []
        for row in self._reader.push(samples, flush=flush):
            self.heard_speech |= bool(row[2] > 0.5)
            self._life.hear(float(row[2]), float(row[3]), float(_STEP_SECONDS))
            while (share := self._frames / self._rate / _STEP_SECONDS - self._steps + 1) <= 1:
                frames.append(self._frame(self._last + float(share) * (row[:2] - self._last)))
            self._last, self._steps = row[:2], self._steps + 1
        while flush and self._frames / self._rate * SAMPLE_RATE < self._samples:
            frames.append(self._frame(self._last))
        return frames

    def _frame(self, lips: NDArray[np.floating]) -> DrivingFrame:
        number, self._frames = self._first + self._frames, self._frames + 1
        life = self._life.controls(float(number / self._rate))
        return _frame(number, self._rate, pose(lips[0], pout=lips[1], **life))


class VoiceDriver(Driver):
    gives_poses = True

    def __init__(self, call: Call, file: InputFile) -> None:
        self._call = call
        self.timeline = self._sound = SoundFile(file, call.span)

    def suit(self, source: Timeline) -> None:
        rate = self._call.rate if source.still else source.rate
        self.timeline.rate, self.timeline.tick = rate, 1 / rate

    def survey(self) -> None:
        load_network(self._call.models.settings.weights, self._call.monitor)

    def frames(self) -> Generator[DrivingFrame]:
        call, rate = self._call, self.timeline.rate
        first = math.floor(call.span.start * rate)
        motion, frame = VoiceMotion(call, rate, first), None
        runs = self._sound.samples(first / rate, SAMPLE_RATE)
        for frame in call.span.cut(self._heard(runs, motion)):
            yield frame
        if frame and not motion.heard_speech:
            log.warning("%s: no speech was heard in it, so the lips stay shut", self.timeline.name)

    def _heard(self, runs: Iterator[NDArray[Any]], motion: VoiceMotion) -> Iterator[DrivingFrame]:
        ended = False
        while not ended:
            with self._call.watch.stage("decode"):
                second = np.concatenate([np.zeros(0, np.float32), *itertools.islice(runs, 64)])
            with self._call.watch.stage("track"):
                frames = motion.push(second, flush=(ended := not second.size))
            yield from frames


class IdleDriver(Driver):
    """A face that waits. Its last frame leads into its first."""

    gives_poses = True

    def __init__(self, call: Call, seconds: float) -> None:
        call.options.refuse(["start", "duration"], "does not go with --idle")
        self._seed, self._count = call.options.seed, max(round(seconds * call.rate), 1)
        self.timeline = Timeline("the idle loop", call.rate, self._count)

    def suit(self, source: Timeline) -> None:
        if not source.still:
            raise UsageError(f"{source.name}: is a video, and --idle needs a still")

    def frames(self) -> Generator[DrivingFrame]:
        rate = self.timeline.rate
        life = Liveliness(self._seed, float(self._count / rate))
        for number in range(self._count):
            yield _frame(number, rate, pose(**life.controls(float(number / rate))))


def _frame(number: int, rate: Fraction, motion: Motion) -> DrivingFrame:
    return DrivingFrame(number / rate, 1 / rate, [DrivingFace(motion, restarted=number == 0)])
