"""The whole `animate` command with the mesh engine, and the latency of its stream.

    python -m benchmarks.animate_speed [PORTRAIT CLIP...]

Fails if the command, start-up included, makes fewer than 30 frames a second.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

from voxwarp.runners import Animator

MEDIA = Path(__file__).parents[2] / "shared" / "portraits"
COMMAND = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.animate_main())"]
TARGET_FPS = 30


def run_command(*arguments):
    """The command's summary, and the seconds that its process took."""
    with tempfile.TemporaryDirectory() as folder:
        line = [*COMMAND, *arguments, "-o", f"{folder}/out.mp4", "--engine", "mesh", "--json", "-q"]
        began = time.perf_counter()
        summary = json.loads(subprocess.check_output(line))
        seconds = time.perf_counter() - began
        with av.open(summary["output"]) as written:
            assert written.streams.video[0].frames == summary["frames"]
    return summary, seconds


def stream_latencies(portrait, clip, frames=200):
    """Milliseconds from a frame's `push` to its result, sorted."""
    stream, taken = Animator("mesh").stream(portrait), []
    with av.open(clip) as container:
        for frame in itertools.islice(container.decode(video=0), frames):
            image = frame.to_ndarray(format="rgb24")
            began = time.perf_counter()
            stream.push(image)
            taken.append(1000 * (time.perf_counter() - began))
    return sorted(taken[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("portrait", nargs="?", type=Path, default=MEDIA / "s9.jpg")
    parser.add_argument(
        "clips", nargs="*", type=Path, default=[MEDIA / "d14.mp4", MEDIA / "d13.mp4"]
    )
    given = parser.parse_args()
    run_command(given.portrait, given.clips[0], "--duration", "0.1")  # fills the caches

    rates = []
    for clip in given.clips:
        summary, seconds = run_command(given.portrait, clip)
        rates.append(summary["frames"] / seconds)
        stages = summary["stage_seconds"]
        shares = ", ".join(f"{name} {s / sum(stages.values()):.0%}" for name, s in stages.items())
        taken = stream_latencies(given.portrait, clip)
        print(
            f"{given.portrait.name} ({summary['width']}x{summary['height']}) by {clip.name}: "
            f"{summary['frames']} frames in {seconds:.1f} s, {rates[-1]:.1f} a second\n"
            f"  stages: {shares}\n"
            f"  stream latency: median {statistics.median(taken):.1f} ms, "
            f"95th percentile {taken[len(taken) * 95 // 100]:.1f} ms"
        )
    return int(min(rates) < TARGET_FPS)


if __name__ == "__main__":
    sys.exit(main())
