"""LivePortrait's networks as functions, each run by a `Session`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ....._common.errors import ModelError
from ....._common.progress import Monitor
from .....models import liveportrait
from .....ops.arrays import placement
from .....ops.session import ManagedSession
from ...geometry import Framing, Square, cut, is_whole, resize
from ...images import Image, flatten
from ..protocol import EngineSettings, Motion, View
from .keypoints import Floats, from_heads, openness

LANDMARKS = "landmarks"
DRAWING = ("motion", "appearance", "warping_source", "warping_frame", "generator_folded")

_NOT_FINITE = "LivePortrait's {} network gave values that are not finite; check the weights"
_SMALL = ("stitching", "eyes", "lips")
_INPUT_PIXELS, _LANDMARK_PIXELS = 256, 224
_LANDMARK_FRAMING = Framing(1.5, 0.0, -0.1)
_LANDMARK_EYES, _LANDMARK_MOUTH = [0, 6, 12, 18, 24, 30, 36, 42], [48, 66]


class Networks:
    """The networks of one model on one device. Threads may share them."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings, self._device = settings, settings.device
        self.on_gpu = placement.has_own_memory(settings.device)
        self._paths: dict[str, Path] = {}
        self._sessions: dict[str, ManagedSession] = {}
        self._lock = threading.Lock()

    def load(self, names: Iterable[str], monitor: Monitor) -> None:
        """Fetch and convert the weights. A network's session starts when it is first run."""
        weights, animal = self._settings.weights, self._settings.animal
        with self._lock:
            wanted = [name for name in names if name not in self._paths]
            if LANDMARKS in wanted:
                self._paths[LANDMARKS] = liveportrait.landmark_graph(weights, monitor)
            built = [name for name in wanted if name != LANDMARKS]
            self._paths |= liveportrait.graphs(built, weights, animal=animal, monitor=monitor)

    def motion(self, view: View) -> Motion:
        heads = self._run("motion", image=placement.to_planes(network_input(view), "cpu"))
        return from_heads({name: _finite(value, "motion") for name, value in heads.items()})

    def source(self, view: View, keypoints: Floats) -> dict[str, Any]:
        """Compute the warping network's inputs that do not depend on the driver."""
        image = placement.to_planes(network_input(view), self._device)
        known = self._run("appearance", image=image) | {"source": _row(keypoints)}
        return known | self._run("warping_source", **known)

    def frame(self, source: dict[str, Any], keypoints: Floats) -> Image:
        return self.start_frame(source, keypoints)()

    def start_frame(self, source: dict[str, Any], keypoints: Floats) -> Callable[[], Image]:
        """Queue a frame on the device, and return a function that waits, once, for its picture."""
        features = self._session("warping_frame").start(source | {"driving": _row(keypoints)})
        planes = self._session("generator_folded").start(features.value)
        pixels = placement.to_pixels(planes.value["image"])  # truncated, as LivePortrait does

        def finish() -> Image:
            finite = pixels.wait()
            if not (features.wait() and planes.wait()):  # that network goes on in float32
                return self.frame(source, keypoints)
            if not finite:
                raise ModelError(_NOT_FINITE.format("generator"))
            return pixels.value

        return finish

    def stitched(self, source: Floats, keypoints: Floats) -> Floats:
        change = self._small("stitching", source, keypoints)
        return keypoints + change[:63].reshape(21, 3) + (*change[63:], 0)

    def eye_change(self, source: Floats, ratios: Floats, wanted: float) -> Floats:
        return self._small("eyes", source, ratios, wanted).reshape(21, 3)

    def lip_change(self, source: Floats, ratio: Floats, wanted: float) -> Floats:
        return self._small("lips", source, ratio, wanted).reshape(21, 3)

    def openness(self, view: View) -> Motion:
        """Measure eyes and lips by the landmark model that the retargeting networks learnt from."""
        assert view.face is not None
        image = flatten(view.image)
        points = self._landmarks(image, view.face.square(_LANDMARK_FRAMING))
        if view.restarted:  # once more, from a crop placed by its own points
            eyes, mouth = points[_LANDMARK_EYES], points[_LANDMARK_MOUTH]
            square = Square.around_points(points, eyes, mouth, _LANDMARK_FRAMING)
            points = self._landmarks(image, square)
        return openness(points)

    def _landmarks(self, image: Image, square: Square) -> Floats:
        session, matrix = self._session(LANDMARKS), square.matrix(_LANDMARK_PIXELS)
        crop = placement.to_planes(cut(image, matrix, _LANDMARK_PIXELS), "cpu")
        results = session.run({session.inputs[0].name: crop})
        if len(session.outputs) < 3 or results[session.outputs[2].name].size != 2 * 203:
            raise ModelError("landmark.onnx: its third output is not 203 points")
        points = _finite(results[session.outputs[2].name], "landmark").reshape(203, 2)
        return (points * _LANDMARK_PIXELS - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T

    def _small(self, name: str, *parts: Floats | float) -> Floats:
        row = _row(np.concatenate([np.ravel(part) for part in parts]))
        return _finite(self._run(name, x=row)["y"][0], name)

    def _run(self, name: str, **inputs: Any) -> dict[str, Any]:
        return self._session(name).run(inputs)

    def _session(self, name: str) -> ManagedSession:
        with self._lock:
            if name not in self._sessions:
                self._sessions[name] = self._start(name, self._paths[name])
            return self._sessions[name]

    def _start(self, name: str, path: Path) -> ManagedSession:
        # The small networks take microseconds, less than a trip to a GPU or a thread.
        if name in _SMALL:
            return ManagedSession(path, "cpu", threads=1)
        # Keypoints are worth their digits, and their networks are cheap.
        if name in ("motion", LANDMARKS):
            return ManagedSession(path, self._device, tf32=False)
        return ManagedSession(path, self._device, precision=self._settings.precision)


def network_input(view: View) -> Image:
    image = flatten(view.image)
    crop = image if is_whole(image, view.crop) else cut(image, view.crop)
    return resize(crop, _INPUT_PIXELS, _INPUT_PIXELS)


def _row(values: Floats) -> Floats:
    return np.asarray(values, np.float32)[None]


def _finite(values: Floats, network: str) -> Floats:
    if not np.isfinite(values).all():
        raise ModelError(_NOT_FINITE.format(network))
    return values
