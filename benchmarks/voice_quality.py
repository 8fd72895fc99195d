"""How well lips that a voice moves follow the speaker's own.

    python -m benchmarks.voice_quality [--speed] [--quick] [CLIP...]

Each clip's sound drives four portraits as a file, and one as a stream. The drawn faces are tracked
again, and their lips' opening is correlated with the speaker's. Fails below 0.8 for the mean of
the read sentences or 0.6 for free speech, with no shift in time. The best shift is also printed,
as the sound of many recordings is late. `--speed` also times the whole command at 720p, which must
be faster than real time.
"""

import argparse
import itertools
import sys
from pathlib import Path

import av
import numpy as np

from voxwarp.runners import Animator
from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker

from .animate_speed import MEDIA, run_command

PORTRAITS = ("010_neutral", "099_neutral", "030_smiling", "043_neutral")
# The fourth sentence in that folder is by the speaker whom the model learned from.
READ = [MEDIA / f"speech/grid_{name}.mpg" for name in ("lbax4n", "lbbc2a", "swiz3n")]
FREE = [MEDIA / "d6.mp4"]
SECONDS, READ_TARGET, FREE_TARGET = 15, 0.8, 0.6
SHIFTS = np.linspace(-0.1, 0.2, 16)
"""In seconds by which a recording's sound may be late."""


def openings(frames, finder):
    return np.array(
        [f.lip_openness if f else np.nan for f in map(FaceTracker(finder).track, frames)]
    )


def streamed(animator, portrait, clip, fps):
    stream = animator.voice_stream(portrait, sample_rate=16_000, fps=fps, max_size=450)
    resampler = av.AudioResampler("flt", "mono", 16_000, frame_size=640)
    with av.open(clip) as container:
        for run in (r for frame in container.decode(audio=0) for r in resampler.resample(frame)):
            yield from stream.push(run.to_ndarray()[0])
    yield from stream.flush()


def correlations(animator, clip, finder, quick):
    """Print a clip's scores, and return those for a file, with no shift and at the best one."""
    with av.open(clip) as container:
        fps = float(container.streams.video[0].guessed_rate)
        frames = itertools.islice(container.decode(video=0), round(SECONDS * fps))
        own = openings((frame.to_ndarray(format="rgb24") for frame in frames), finder)

    def score(drawn, shift=0):
        times = np.arange(len(drawn))
        drawn, spoken = np.interp(times + shift * fps, times, drawn), own[: len(drawn)]
        known = np.isfinite(drawn + spoken)
        return np.corrcoef(drawn[known], spoken[known])[0, 1]

    def tracked(frames):
        return openings(itertools.islice(frames, len(own)), finder)

    portraits = [MEDIA / f"london/{name}.jpg" for name in PORTRAITS[: 1 if quick else None]]
    drawn = [
        tracked(animator.frames(p, clip, voice=True, fps=fps, max_size=450)) for p in portraits
    ]
    unshifted = np.mean([score(series) for series in drawn])
    best, shift = max((np.mean([score(series, s) for series in drawn]), s) for s in SHIFTS)
    line = f"{clip.name}: {unshifted:.2f}; {best:.2f} at a shift of {shift:.2f} s"
    if not quick:
        line += f"; as a stream {score(tracked(streamed(animator, portraits[0], clip, fps))):.2f}"
    print(line, flush=True)
    return unshifted, best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", nargs="*", type=Path, help="of free speech")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--quick", action="store_true", help="one portrait, and no stream")
    given, animator, finder = parser.parse_args(), Animator("mesh"), FaceFinder()
    (read, read_best), (free, free_best) = (
        np.mean([correlations(animator, clip, finder, given.quick) for clip in clips], axis=0)
        for clips in (READ, given.clips or FREE)
    )
    print(f"read sentences {read:.2f}, free speech {free:.2f}")
    print(f"at each clip's best shift: {read_best:.2f} and {free_best:.2f}")
    met = read >= READ_TARGET and free >= FREE_TARGET
    if given.speed:
        summary, seconds = run_command(MEDIA / "s9.jpg", FREE[0], "--voice")
        print(f"{summary['duration'] / seconds:.2f} times real time at 720x1280")
        met = met and seconds < summary["duration"]
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
