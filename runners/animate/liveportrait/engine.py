"""LivePortrait, as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ...._common.progress import Monitor
from ..engine import Motion, Portrait, View
from ..options import Options, Pose
from .keypoints import LAYOUT, POSE
from .networks import DRAWING, LANDMARKS, Networks
from .portrait import AnimalPortrait, NeuralPortrait

_HUMANS_ONLY = (
    *("relative", "region", "crop_rotation"),
    *("retarget_eyes", "retarget_lips", "normalize_lips", "steady_eyes"),
)


class LivePortraitEngine:
    name = "liveportrait"
    needs_face = False
    reads_crop = True
    reach = 1.0

    def __init__(self, networks: Networks, device: str, *, animal: bool = False) -> None:
        self.layout: Mapping[str, tuple[str, tuple[int, ...]]] = LAYOUT
        self._networks, self.device, self._animal = networks, device, animal

    def load(self, options: Options, pose: Pose | None, monitor: Monitor) -> None:
        """Get the networks that these options need, and no others."""
        eyes = options.retarget_eyes or options.steady_eyes or (pose and pose.eyes is not None)
        lips = options.retarget_lips or options.normalize_lips or (pose and pose.lips is not None)
        optional = {
            "stitching": options.stitching,
            "eyes": eyes,
            "lips": lips,
            LANDMARKS: eyes or lips,
        }
        self._networks.load([*(name for name, used in optional.items() if used), *DRAWING], monitor)

    def refuses(self, options: Options) -> list[str]:
        return [name for name in options.changed() if self._animal and name in _HUMANS_ONLY]

    def required(self, options: Options) -> list[str]:
        return [*POSE, *["eyes"] * options.retarget_eyes, *["lips"] * options.retarget_lips]

    def reader(self, options: Options) -> _Reader:
        return _Reader(self._networks, options.retargets)

    def prepare(
        self, view: View, options: Options, *, video: bool = False, previous: Portrait | None = None
    ) -> NeuralPortrait:
        first = previous.first or previous if isinstance(previous, NeuralPortrait) else None
        kind = AnimalPortrait if self._animal else NeuralPortrait
        return kind(self._networks, view, options, video=video, first=first)


@dataclass(frozen=True)
class _Reader:
    networks: Networks
    with_ratios: bool

    def read(self, view: View) -> Motion:
        measured = self.networks.motion(view)
        motion = {name: measured[name] for name in POSE}
        return motion | self.networks.openness(view) if self.with_ratios else motion
