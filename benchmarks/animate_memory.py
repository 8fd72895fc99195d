"""Peak memory of the `animate` command for a one-minute and a ten-minute clip, with sound.

    python -m benchmarks.animate_memory [PORTRAIT CLIP] [-- OPTIONS OF THE COMMAND]

Fails if the longer takes over 10% more. Linux and macOS only.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av

from .animate_speed import COMMAND, MEDIA


def repeat(clip, seconds, path):
    """Copies the clip's packets over and over, without encoding them again."""
    with av.open(path, "w") as output:
        with av.open(clip) as source:
            video = source.streams.video[0]
            period = video.duration * video.time_base
            copies = [output.add_stream_from_template(stream) for stream in source.streams]
        for lap in itertools.takewhile(lambda lap: lap * period < seconds, itertools.count()):
            with av.open(clip) as source:
                for packet in source.demux():
                    if packet.size and 0 <= packet.pts * packet.time_base < period:
                        shift = int(lap * period / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = copies[packet.stream.index]
                        output.mux(packet)
    return path


def peak_megabytes(arguments):
    process = subprocess.Popen([*COMMAND, *arguments, "--engine", "mesh", "-q"])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("portrait", nargs="?", type=Path, default=MEDIA / "s9.jpg")
    parser.add_argument("clip", nargs="?", type=Path, default=MEDIA / "d14.mp4")
    parser.add_argument("options", nargs="*")
    given = parser.parse_args()
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for seconds in (1, 60, 600):  # the first only fills the caches
            clip = repeat(given.clip, seconds, f"{folder}/driver.mp4")
            limit = ["--duration", str(seconds), "-o", f"{folder}/out.mp4"]
            peaks.append(peak_megabytes([given.portrait, clip, *limit, *given.options]))
    _, short, long = peaks
    print(f"1 minute: {short:.0f} MB; 10 minutes: {long:.0f} MB; {long / short - 1:+.1%}")
    return int(long > 1.1 * short)


if __name__ == "__main__":
    sys.exit(main())
