"""MediaPipe's face landmarker as a judge of pictures, in a process of its own.

It is not the model that voxwarp's tracker runs, and its package conflicts with voxwarp's. Run as a
script, this reads names of .npy pictures and answers each with a line of JSON.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Verdict(NamedTuple):
    points: np.ndarray
    """(478, 2), in pixels."""
    smile: float
    """The mean of the two smile blendshapes, from 0 to 1."""
    pitch: float
    """In degrees, by the judge's own fit of its standard face. Positive looks down."""


@contextmanager
def judging(python, model):
    """A function from an RGB picture to its `Verdict`, or to None if it shows no face."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([python, __file__, model], **pipes) as process,
    ):

        def judge(picture):
            np.save(path := Path(folder, "picture.npy"), np.ascontiguousarray(picture))
            print(path, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                sys.exit(f"{python} could not run the judge")
            found = json.loads(line)
            return found and Verdict(np.array(found[0]) * picture.shape[1::-1], *found[1:])

        yield judge


def main():
    import mediapipe
    from mediapipe.tasks.python import BaseOptions, vision

    options = vision.FaceLandmarkerOptions(
        BaseOptions(sys.argv[1]),
        output_face_blendshapes=True,
        output_facial_transformation_matrixes=True,
    )
    with vision.FaceLandmarker.create_from_options(options) as landmarker:
        for line in sys.stdin:
            picture = mediapipe.Image(mediapipe.ImageFormat.SRGB, np.load(line.rstrip("\n")))
            result, found = landmarker.detect(picture), None
            if result.face_landmarks:
                shapes = result.face_blendshapes[0]
                smile = np.mean([s.score for s in shapes if "mouthSmile" in s.category_name])
                matrix = result.facial_transformation_matrixes[0]
                pitch = np.degrees(np.arctan2(matrix[2, 1], matrix[2, 2]))
                found = [(point.x, point.y) for point in result.face_landmarks[0]], smile, pitch
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
