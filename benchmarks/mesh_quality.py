"""Tracks the mesh engine's results again and compares them with their drivers.

    python -m benchmarks.mesh_quality [--media FOLDER] [--clips NAME...] [--step N] [--sheets DIR]

Prints the first table of docs/mesh-engine.md, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections import defaultdict
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from voxwarp.runners import Animator
from voxwarp.runners.animate.engines.mesh.head import Head
from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker

FRONTAL = ("s9", "s0", "s12", "s7")
TURNED = "s10"
CLIPS = ("d14", "d3", "d18", "d20", "d13")
FRAMES = 300
ANGLES = ("pitch", "yaw", "roll")
FOLLOWED = (10, 14, 14)
"""Degrees within which the slope of each angle is taken."""


class Report:
    def __init__(self):
        self._rows = defaultdict(list)

    def add(self, measure, case, value, low=-np.inf, high=np.inf, median=(-np.inf, np.inf)):
        """`low` and `high` bound every case, and the pair `median` their median."""
        self._rows[measure, low, high, median].append((float(value), case))

    def show(self):
        """Prints the table, and returns how many cases missed their target."""
        print("| measure | target | cases | lowest | median | highest |\n" + "| --- " * 6 + "|")
        missed = []
        for (measure, low, high, median), rows in sorted(self._rows.items()):
            signs = zip(("≥", "≤", "median ≥", "median ≤"), (low, high, *median), strict=True)
            bounds = [f"{sign} {x:g}" for sign, x in signs if np.isfinite(x)]
            figures = np.percentile([value for value, _ in rows], [0, 50, 100])
            cells = [
                measure,
                ", ".join(bounds) or "none",
                len(rows),
                *(f"{x:.2f}" for x in figures),
            ]
            print("| " + " | ".join(map(str, cells)) + " |")
            missed += [f"{measure}: {x:.3f} for {case}" for x, case in rows if not low <= x <= high]
            if not median[0] <= figures[1] <= median[1]:
                missed.append(f"{measure}: {figures[1]:.3f} at the median")
        for line in missed:
            print("missed:", line)
        return len(missed)


def read_clip(path, step):
    with av.open(path) as container:
        rate = float(container.streams.video[0].average_rate) / step
        frames = itertools.islice(container.decode(video=0), 0, FRAMES, step)
        return [frame.to_ndarray(format="rgb24") for frame in frames], rate


def signals(faces):
    """A row a frame: the angles since the first, the eyes as a share of the first, the lips."""
    first = Head.of(faces[0].points)
    angles = [first.moved_to(face.points).angles - first.angles for face in faces]
    eyes = np.mean([face.eye_openness for face in faces], axis=1)
    return np.column_stack([angles, eyes / eyes[0], [face.lip_openness for face in faces]])


def compare(report, case, clip, driver, result):
    r = [np.corrcoef(a, b)[0, 1] for a, b in zip(driver.T, result.T, strict=True)]
    for axis, name in enumerate(ANGLES):
        wanted, seen = driver[:, axis], result[:, axis]
        if wanted.std() > 4:
            within = np.abs(wanted) <= FOLLOWED[axis]
            report.add(f"{name}: correlation", case, r[axis], low=0.95)
            report.add(f"{name}: slope", case, slope(wanted[within], seen[within]), 0.8, 1.1)
        else:
            error = np.abs(seen - wanted).mean()
            report.add("angles that vary little: mean error, degrees", case, error, high=2.5)
    if clip in ("d14", "d3"):
        report.add("eyes: correlation", case, r[3], low=0.9)
        report.add("eyes: slope", case, slope(driver[:, 3], result[:, 3]))
    if clip == "d14":
        report.add("eyes: deepest blink, share of open", case, result[:, 3].min(), high=0.35)
    if clip == "d18":
        report.add("mouth: correlation", case, r[4], low=0.95)
        report.add("mouth: slope", case, slope(driver[:, 4], result[:, 4]), 0.8, 1.1)
    ours, theirs = (np.abs(np.diff(series[:, :3], 2, axis=0)).mean() for series in (result, driver))
    report.add("jitter: the angles' second difference over the driver's", case, ours / theirs)


def slope(x, y):
    return np.polyfit(x, y, 1)[0]


def likeness(one, other, box):
    """PSNR, and SSIM of the grey pictures (Wang et al. 2004), inside the box."""
    left, top, right, bottom = np.maximum(box, 0).astype(int)
    one, other = (np.ascontiguousarray(image[top:bottom, left:right]) for image in (one, other))
    x, y = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(float) for image in (one, other))
    mx, my, xx, yy, xy = (cv2.GaussianBlur(v, (11, 11), 1.5) for v in (x, y, x * x, y * y, x * y))
    ssim = (2 * mx * my + 6.5025) * (2 * (xy - mx * my) + 58.5225)
    ssim /= (mx**2 + my**2 + 6.5025) * (xx + yy - mx**2 - my**2 + 58.5225)
    return np.array([cv2.PSNR(one, other), ssim.mean()])


def reenact(report, animator, clip, frames, faces, rate):
    triples = zip(animator.frames(frames[0], frames, fps=rate), frames, faces, strict=True)
    gains = [
        likeness(result, frame, face.box) - likeness(frames[0], frame, face.box)
        for result, frame, face in itertools.islice(triples, 4, None, 4)
    ]
    psnr, ssim = np.mean(gains, axis=0)
    report.add("self-reenactment: PSNR over doing nothing, dB", clip, psnr, low=3)
    report.add("self-reenactment: SSIM over doing nothing", clip, ssim, low=0.1)


def hold_still(report, animator, finder, source, clip, frame):
    rng = np.random.default_rng(0)
    noisy = (np.clip(rng.normal(frame + 0.5, 4), 0, 255).astype(np.uint8) for _ in range(60))
    left, top, right, bottom = map(int, finder.find(source)[0].box)
    faces = [r[top:bottom, left:right].astype(int) for r in animator.frames(source, noisy, fps=30)]
    change = np.abs(np.diff(faces, axis=0)).mean()
    report.add("still driver, noise of 4 levels: change a frame, levels", clip, change, high=0.1)


def thumbnail(image, face):
    reach = 1.1 * face.size
    box = (*np.rint(face.center - reach).tolist(), *np.rint(face.center + reach).tolist())
    return np.array(Image.fromarray(image).crop(box).resize((200, 200), Image.LANCZOS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    media = Path(__file__).absolute().parents[2] / "shared/portraits"
    parser.add_argument("--media", type=Path, default=media)
    parser.add_argument("--clips", nargs="+", choices=CLIPS, default=CLIPS)
    parser.add_argument("--step", type=int, default=2, help="take every Nth driving frame")
    parser.add_argument("--sheets", type=Path, help="write a contact sheet for each clip here")
    arguments = parser.parse_args()
    animator, finder, report = Animator("mesh"), FaceFinder(), Report()
    sources = {n: np.array(Image.open(arguments.media / f"{n}.jpg")) for n in (*FRONTAL, TURNED)}

    for clip in arguments.clips:
        frames, rate = read_clip(arguments.media / f"{clip}.mp4", arguments.step)
        driver = list(map(FaceTracker(finder).track, frames))
        shown = np.linspace(0, len(frames) - 1, 9)[1:].astype(int)
        sheet = [[thumbnail(frames[number], driver[0]) for number in shown]]
        for name, source in sources.items():
            tracker, faces, case = FaceTracker(finder), [], f"{name} by {clip}"
            sheet.append([])
            for number, result in enumerate(animator.frames(source, frames, fps=rate)):
                faces.append(tracker.track(result))
                if number in shown:
                    sheet[-1].append(thumbnail(result, faces[0]))
            report.add("lost frames", case, faces.count(None), high=0)
            if name in FRONTAL and all(faces):
                compare(report, case, clip, signals(driver), signals(faces))
        if clip in ("d14", "d3", "d13"):
            reenact(report, animator, clip, frames, driver, rate)
        hold_still(report, animator, finder, sources["s9"], clip, frames[0])
        if arguments.sheets:
            arguments.sheets.mkdir(parents=True, exist_ok=True)
            picture = np.vstack([np.hstack(row) for row in sheet])
            Image.fromarray(picture).save(arguments.sheets / f"{clip}.png")
    return 1 if report.show() else 0


if __name__ == "__main__":
    sys.exit(main())
