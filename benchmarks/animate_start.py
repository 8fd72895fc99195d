"""How soon a second start of the command begins LivePortrait's first frame.

    python -m benchmarks.animate_start [--weights DIR] [PORTRAIT CLIP]

Without `--weights` it uses the seeded checkpoints. Fails if that takes over 3 seconds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .animate_speed import MEDIA

TARGET_SECONDS = 3
# The command, with a line printed when the warping network is ready for the first frame, with
# the motion and appearance networks behind it, and another when that frame is done.
CHILD = """
import sys, time
from voxwarp.runners.animate.engines.liveportrait.networks import Networks
from voxwarp.runners.cli import animate_main

def frame(self, *arguments, real=Networks.frame):
    self._session("warping_frame").prepare()
    print(time.time())
    image = real(self, *arguments)
    print(time.time())
    return image

Networks.frame = frame
sys.exit(animate_main())
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("portrait", nargs="?", type=Path, default=MEDIA / "s9.jpg")
    parser.add_argument("clip", nargs="?", type=Path, default=MEDIA / "d14.mp4")
    parser.add_argument("--weights", type=Path)
    given = parser.parse_args()
    if given.weights is None:
        from tests.liveportrait import seeded_weights

        given.weights = seeded_weights()
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-c", CHILD, given.portrait, given.clip, "-o", f"{folder}/out.mp4"]
        line += ["--weights", given.weights, "--device", "cpu", "--duration", "0.1", "-q"]
        for start in ("first", "second"):
            began = time.time()
            begun, done = (float(t) - began for t in subprocess.check_output(line).split()[:2])
            print(f"{start} start: the first frame is begun at {begun:.2f} s, done at {done:.2f} s")
    return int(begun > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
