"""Makes animate.gif from Leonardo's Mona Lisa: python docs/media/animate.py PAINTING.jpg"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.interpolate import PchipInterpolator

from voxwarp.runners import Animator
from voxwarp.runners.animate.tracking import FaceFinder

STEP, SECONDS, SIDE = 0.06, 4.5, 256
SCRIPT = {
    "yaw": {0.3: 0, 1.0: -12, 1.6: -12, 2.5: 5, 3.5: 5, 4.2: 0},
    "pitch": {0.3: 0, 1.0: -3, 1.6: -3, 2.1: 3, 2.5: 0},
    "roll": {1.6: 0, 2.5: 5, 3.5: 5, 4.2: 0},
    "smile": {2.3: 0, 2.8: 0.85, 3.5: 0.85, 4.1: 0},
    "eyes": {1.6: 1, 1.75: 0, 1.82: 0, 2.0: 1, 3.75: 1, 3.9: 0, 3.97: 0, 4.15: 1},
    "gaze_x": {0.15: 0, 0.3: 0.2, 1.0: 0.2, 1.15: -0.8, 1.75: -0.8, 1.85: 0},
}


def at(name, time):
    times, values = zip(*SCRIPT[name].items(), strict=True)
    return round(float(PchipInterpolator(times, values)(np.clip(time, times[0], times[-1]))), 6)


def main(path):
    finder, painting = FaceFinder(), Image.open(path).convert("RGB")
    face = finder.find(np.array(painting))[0]
    centre, reach = face.center + np.array([0.1, 0]) * face.size, 1.1 * face.size
    box = (*(centre - reach).tolist(), *(centre + reach).tolist())
    source = np.array(painting.resize((512, 512), Image.LANCZOS, box))
    puppet = Animator("mesh").puppet(source, crop=False)

    frames = []
    for time in np.arange(0, SECONDS, STEP):
        controls = {name: at(name, time) for name in SCRIPT}
        controls["eyes"] *= np.mean(face.eye_openness) * (1 - 0.15 * controls["smile"])
        small = np.array(
            Image.fromarray(puppet.draw(**controls)).resize((SIDE, SIDE), Image.BILINEAR)
        )
        if frames:  # a pixel that hardly changes keeps its colour
            slight = np.abs(small.astype(int) - frames[-1]).max(axis=2, keepdims=True) < 5
            small = np.where(slight, frames[-1], small)
        frames.append(Image.fromarray(small))
    # With one palette and no dithering, what stands still is stored once.
    palette = Image.fromarray(np.vstack(frames[::8])).quantize(96, kmeans=3)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    gif = Path(__file__).with_suffix(".gif")
    first.save(gif, save_all=True, append_images=rest, duration=1000 * STEP, loop=0, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
