"""The whole `animate` command with the mesh engine, and the latency of its stream and puppet.

    python -m benchmarks.animate_speed [PORTRAIT CLIP...]

Without files it also runs a 1080p portrait by a 1080p driver. Fails if the command, start-up
included, makes fewer than 30 frames a second, or a puppet is slower than a stream.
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
import numpy as np
from PIL import Image, ImageOps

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


def puppet_latency(portrait):
    """The median milliseconds of a `draw` that moves head, eyes and mouth."""
    puppet, taken = Animator("mesh").puppet(portrait), []
    for amount in np.linspace(0.1, 1, 50):
        began = time.perf_counter()
        puppet.draw(yaw=8 * amount, smile=amount, gaze_x=amount, brows=amount)
        taken.append(1000 * (time.perf_counter() - began))
    return statistics.median(taken)


def full_hd(folder):
    """s9 and d13, which are upright and 720x1280, enlarged to 1080x1920."""
    portrait, clip = Path(folder, "s9-1080p.png"), Path(folder, "d13-1080p.mp4")
    ImageOps.fit(Image.open(MEDIA / "s9.jpg"), (1080, 1920), Image.LANCZOS).save(portrait)
    with av.open(MEDIA / "d13.mp4") as source, av.open(clip, "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "20", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 1080, 1920
        for frame in source.decode(video=0):
            planes = frame.reformat(1080, 1920, "yuv420p").to_ndarray()
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        output.mux(stream.encode(None))
    return portrait, clip


def measure(portrait, clip):
    """Prints one pair's figures, and returns whether they meet the targets."""
    summary, seconds = run_command(portrait, clip)
    rate, stages = summary["frames"] / seconds, summary["stage_seconds"]
    shares = ", ".join(f"{name} {s / sum(stages.values()):.0%}" for name, s in stages.items())
    taken, drawn = stream_latencies(portrait, clip), puppet_latency(portrait)
    print(
        f"{portrait.name} ({summary['width']}x{summary['height']}) by {clip.name}: "
        f"{summary['frames']} frames in {seconds:.1f} s, {rate:.1f} a second\n"
        f"  stages: {shares}\n"
        f"  stream latency: median {statistics.median(taken):.1f} ms, "
        f"95th percentile {taken[len(taken) * 95 // 100]:.1f} ms; puppet: median {drawn:.1f} ms"
    )
    return rate >= TARGET_FPS and drawn <= statistics.median(taken)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("portrait", nargs="?", type=Path, default=MEDIA / "s9.jpg")
    parser.add_argument("clips", nargs="*", type=Path)
    given = parser.parse_args()
    pairs = [(given.portrait, c) for c in given.clips or (MEDIA / "d14.mp4", MEDIA / "d13.mp4")]
    run_command(*pairs[0], "--duration", "0.1")  # fills the caches
    with tempfile.TemporaryDirectory() as folder:
        pairs += [] if given.clips else [full_hd(folder)]
        met = [measure(*pair) for pair in pairs]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
