"""Has an independent judge measure the mesh engine's smiles, teeth, lips, nods and eyes.

    python -m venv judge && judge/bin/pip install mediapipe==0.10.21
    python -m benchmarks.mesh_expressions --python judge/bin/python [--model FILE] [--media FOLDER]

Prints the second table of docs/mesh-engine.md, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.face_judge import judging
from benchmarks.mesh_quality import Report, read_clip
from voxwarp.runners import Animator
from voxwarp.runners.animate.engines.mesh import anatomy

SMILING = 0.5
"""A driver that scores less hardly smiles."""
TEETH_SHOW = 0.08
"""The lips' gap over the span of the eyes."""
SHUT = 0.02
"""The same, for lips that touch."""
EYE_CLIPS = ("d0", "d6", "d13")
EYE_PORTRAITS = ("s9", "london/025_neutral")


def distance(verdict, first, second):
    return np.linalg.norm(verdict.points[first] - verdict.points[second])


def lips(verdict):
    return distance(verdict, 13, 14) / distance(verdict, 33, 263)


def shows_teeth(verdict):
    return lips(verdict) > TEETH_SHOW


def teeth(picture, verdict):
    """The 60th percentile of grey inside the lips."""
    ring = np.rint(verdict.points[anatomy.UPPER_LIP + anatomy.LOWER_LIP[::-1]]).astype(np.int32)
    inside = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [ring], 1) > 0
    return np.percentile(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[inside], 60)


def eyes(verdict):
    """Their gap over their width."""
    left = distance(verdict, 159, 145) / distance(verdict, 33, 133)
    return (left + distance(verdict, 386, 374) / distance(verdict, 362, 263)) / 2


def driver_for(person, real):
    """The next other person who smiles, with teeth if this one's smile shows them."""
    people = sorted(real, key=lambda other: (other <= person, other))
    return next(
        other
        for other in people
        if real[other].smile > SMILING and shows_teeth(real[other]) >= shows_teeth(real[person])
    )


def measure_smiles(report, animator, judge, media):
    folder = media / "london"

    def picture(person, kind):
        return np.array(Image.open(folder / f"{person}_{kind}.jpg"))

    people = [path.name[:3] for path in sorted(folder.glob("*_neutral.jpg"))]
    real = {person: judge(picture(person, "smiling")) for person in people}
    for person in people:
        other, portrait = driver_for(person, real), picture(person, "neutral")
        clip, case = [picture(other, "neutral"), picture(other, "smiling")], f"{person} by {other}"
        results = {
            "clip": list(animator.frames(portrait, clip, fps=1, reference=0))[-1],
            "still": next(animator.frames(portrait, clip[1])),
        }
        for way, result in results.items():
            seen = judge(result)
            ratio = seen.smile / real[other].smile
            report.add(f"smile over the driver's, by a {way}", case, ratio, median=(0.85, np.inf))
            if shows_teeth(real[person]):
                ratio = teeth(result, seen) / teeth(picture(person, "smiling"), real[person])
                measure = f"teeth over the real ones, by a {way}"
                report.add(measure, case, ratio, low=0.7, median=(0.85, 1.2))


def measure_speech(report, animator, judge, media):
    """Each toothy smile is driven by the start of a clip of speech."""
    frames, rate = read_clip(media / "d20.mp4", 3)
    frames = frames[:20]
    wanted = np.array([lips(judge(frame)) for frame in frames])
    for path in sorted(media.glob("london/*_smiling.jpg")):
        if shows_teeth(judge(np.array(Image.open(path)))):
            seen = np.array([lips(judge(x)) for x in animator.frames(path, frames, fps=rate)])
            r, gap = np.corrcoef(wanted, seen)[0, 1], np.median(seen[wanted < SHUT])
            report.add("a toothy smile speaks: correlation of the lips", path.stem, r, low=0.9)
            report.add("a toothy smile speaks: gap of shut lips", path.stem, gap, high=SHUT)


def measure_nods(report, animator, judge, media):
    frames, rate = read_clip(media / "d3.mp4", 8)
    wanted = [judge(frame).pitch for frame in frames]
    for path in sorted(media.glob("london/*_neutral.jpg")):
        seen = [judge(result).pitch for result in animator.frames(path, frames, fps=rate)]
        report.add("pitch: correlation", path.stem, np.corrcoef(wanted, seen)[0, 1], low=0.95)


def measure_eyes(report, animator, judge, media):
    for clip in EYE_CLIPS:
        frames, rate = read_clip(media / f"{clip}.mp4", 2 if clip == "d0" else 3)
        wanted = [eyes(judge(frame)) for frame in frames]
        for name in EYE_PORTRAITS:
            results = animator.frames(media / f"{name}.jpg", frames, fps=rate)
            r = np.corrcoef(wanted, [eyes(judge(result)) for result in results])[0, 1]
            report.add("eyes: correlation", f"{name} by {clip}", r, low=0.9)


PARTS = {
    "smiles": measure_smiles,
    "speech": measure_speech,
    "nods": measure_nods,
    "eyes": measure_eyes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    shared = Path(__file__).absolute().parents[2] / "shared"
    parser.add_argument("--python", required=True, help="a Python that has MediaPipe")
    parser.add_argument("--model", default=shared / "weights/face-judge/face_landmarker.task")
    parser.add_argument("--media", type=Path, default=shared / "portraits")
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    animator, report = Animator("mesh"), Report()
    with judging(arguments.python, arguments.model) as judge:
        for name in [arguments.only] if arguments.only else PARTS:
            PARTS[name](report, animator, judge, arguments.media)
    return 1 if report.show() else 0


if __name__ == "__main__":
    sys.exit(main())
