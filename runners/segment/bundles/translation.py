"""Translates a bundle's inferer, postprocessing and metadata, and makes the `[segment]` table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ...._common.errors import Unsuitable
from .config import Bundle, Component
from .transforms import UNCHANGED, Call, Preprocessing, Step, same_for_all, translate

_LARGEST: Step = {"step": "largest_part"}
_MODALITIES = {"ct": "ct", "mr": "mr", "mri": "mr"}


class Postprocessing:
    """Follows the key "pred" through the transforms. It starts on the network's grid."""

    def __init__(self, items: list[Component]) -> None:
        self.calls: list[Call] = []
        self.activation = ""  # "softmax" or "sigmoid"
        self.inverted = ""  # what `Invertd` gets: "scores", "probabilities" or "labels"
        self.threshold: float | None = None
        self.is_decided, self.is_nearest = False, True
        self.largest: list[tuple[bool, Any, bool, bool]] = []  # see `_keep_largest`
        known: dict[str, Any] = {
            "Activationsd": self._activate,
            "AsDiscreted": self.decide,
            "Invertd": self._invert,
            "KeepLargestConnectedComponentd": self._keep_largest,
        }
        for item in items:
            if item.name == "SaveImaged" and "pred" in item.keys:
                break
            if item.name in (*UNCHANGED, "SaveImaged") or item.keys in (["label"], ["image"]):
                continue
            if "pred" not in item.keys:
                item.refuse(f"on {item.keys}, since the network gives the key 'pred'")
            if item.name not in known:
                item.refuse()
            self.calls.append(translate(item, known[item.name], "pred")[1])

    def _activate(self, softmax: bool = False, sigmoid: bool = False) -> None:
        if (softmax or sigmoid) and (self.activation or self.is_decided or softmax == sigmoid):
            raise Unsuitable("a second activation, or one after AsDiscreted")
        self.activation = "softmax" if softmax else "sigmoid" if sigmoid else self.activation

    def decide(self, argmax: bool = False, threshold: float | None = None) -> None:
        if self.is_decided or bool(argmax) == (threshold is not None):
            raise Unsuitable("anything but one argmax or one threshold")
        self.is_decided, self.threshold = True, None if argmax else float(threshold or 0)

    def _invert(self, nearest_interp: bool = True) -> None:
        if self.inverted:
            raise Unsuitable("an earlier inversion")
        soft = "probabilities" if self.activation else "scores"
        self.inverted, self.is_nearest = "labels" if self.is_decided else soft, nearest_interp

    def _keep_largest(
        self, applied_labels: Any = None, independent: bool = True, connectivity: int | None = None
    ) -> None:
        if not self.is_decided or connectivity == 2:
            raise Unsuitable("connectivity = 2" if self.is_decided else "no AsDiscreted before it")
        labels = [applied_labels] if isinstance(applied_labels, int) else applied_labels
        self.largest.append((not self.inverted, labels, independent, connectivity != 1))

    def steps(self, labels: list[int], *, early: bool) -> list[Step]:
        """Return the steps for the largest parts, of those before the inversion if `early`."""
        steps = []
        for is_early, chosen, independent, diagonal in self.largest:
            groups = [[n] for n in chosen or labels] if independent else [chosen or labels]
            if is_early == early:
                steps += [_LARGEST | {"labels": g, "diagonal": diagonal} for g in groups]
        return steps


class TranslatedBundle:
    """All of a bundle but its network."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.notes = bundle, list[str]()
        for item in bundle.components("evaluator") if bundle.has("evaluator") else ():
            if item.name != "SupervisedEvaluator" or "prepare_batch" in item.arguments:
                item.refuse("with prepare_batch" * ("prepare_batch" in item.arguments))
        if handlers := bundle.ids_of("PostProcessing"):
            bundle.refuse(f"voxwarp has no equal of the handler PostProcessing ({handlers[0]})")
        if not (items := bundle.part("val_data_loader#dataset#transform", "preprocessing")):
            bundle.refuse("has no preprocessing")
        self.before = Preprocessing(items)
        self.windows: dict[str, Any] = {}
        self.inferer: Call = ("SimpleInferer", {})
        for item in bundle.part("inferer", "inferer"):
            if item.name not in _INFERERS:
                item.refuse()
            self.windows, self.inferer = translate(item, _INFERERS[item.name])
        self.after = Postprocessing(bundle.part("postprocessing", "postprocessing"))
        self._complete()

    def _complete(self) -> None:
        """Add what a bundle that saves scores, or stays on its own grid, leaves to its user."""
        after = self.after
        kinds = {step["step"] for step in self.before.steps}
        if not after.is_decided:
            how: Step = {"threshold": 0.5} if after.activation == "sigmoid" else {"argmax": True}
            after.decide(**how)
            after.calls.append(("AsDiscreted", how))
            self.notes.append(f"the bundle saves scores; labels are made by {next(iter(how))}")
        if not after.inverted:
            after.inverted = "labels"
            after.calls.append(("Invertd", {}))
            if kinds & {"resample", "resize"}:
                self.notes.append("the bundle has no Invertd; labels return by their nearest voxel")
        if "resize" in kinds and after.is_nearest:
            self.bundle.refuse("voxwarp has no equal of undoing Resized with nearest_interp")
        if after.inverted == "labels" and not after.is_nearest and kinds & {"resample", "resize"}:
            self.notes.append(
                "the bundle interpolates its labels' numbers, and voxwarp rounds those, so a label "
                'can appear between a lower and a higher one; back = "nearest" in the steps of '
                "model.toml avoids that"
            )

    def table(self, inputs: int, outputs: int) -> dict[str, Any]:
        """Make the `[segment]` table for a network with these numbers of channels."""
        after = self.after
        if inputs > 1 and self.before.pooled:
            self.before.pooled[0].refuse("over all channels at once (channel_wise = false)")
        back_by = {"back": "nearest"} if after.is_nearest else {}
        steps = [s | back_by if s["step"] == "resample" else s for s in self.before.steps]
        network: dict[str, Any] = {"file": "model.onnx", **self.windows}
        if (axis := network.pop("slice_axis", 2)) != 2:
            steps.append({"step": "transpose", "axes": [*sorted({0, 1, 2} - {axis}), axis]})
        names = self.before.joined or self._names("inputs", inputs)
        if inputs > 1:
            network["channels"] = names if len(names) == inputs and all(names) else inputs
        classes, labels = self._labels(outputs)
        changes_labels = after.largest or (after.inverted == "labels" and not after.is_nearest)
        if after.threshold is not None and outputs > 1 and changes_labels:
            self.bundle.refuse("voxwarp has no equal of changing several masks after AsDiscreted")
        clean, last = (after.steps(list(labels), early=early) for early in (True, False))
        back = "labels" if clean else "scores" if after.is_nearest else after.inverted
        network["back"] = back
        if after.threshold is not None:
            network |= {"rule": "threshold", "classes": classes}
            network["threshold"] = self._threshold(back, after.threshold)
        modality = _MODALITIES.get(str(self._described("inputs").get("modality")).lower(), "any")
        return {
            "modality": modality,
            "before": steps,
            **({"after": last} if last else {}),
            "network": network | ({"clean": clean} if clean else {}),
            "labels": {str(label): name for label, name in labels.items()},
        }

    def _threshold(self, back: str, threshold: float) -> float:
        if self.after.activation == "softmax":
            self.bundle.refuse("voxwarp has no equal of a threshold after a softmax")
        if not self.after.activation or back == "probabilities":
            return threshold
        if not 0 < threshold < 1:
            self.bundle.refuse(f"its threshold after a sigmoid is {threshold}, not between 0 and 1")
        return math.log(threshold / (1 - threshold))

    def channels(self, side: str, arguments: Mapping[str, Any], shape: Any = None) -> int:
        """Count the "inputs" or "outputs" by a graph's shape, the arguments, or the metadata."""
        if len(shape or ()) > 1 and isinstance(shape[1], int):
            return shape[1]
        stated = arguments.get("in_channels" if side == "inputs" else "out_channels")
        if not isinstance(count := stated or self._described(side).get("num_channels", 1), int):
            self.bundle.refuse(f"its network has {count!r} channels")
        return count

    def _described(self, side: str) -> dict[str, Any]:
        """Return what the metadata say of the network's first input or output."""
        try:
            return dict(next(iter(self.bundle.metadata["network_data_format"][side].values())))
        except (KeyError, TypeError, ValueError, AttributeError, StopIteration):
            return {}

    def _names(self, side: str, count: int) -> list[str]:
        """Return the channels' names by their numbers, with "" for one that has none."""
        described = self._described(side)
        named = described.get("channel_def") or described.get("label_def")
        named = named if isinstance(named, dict) else {}
        return [" ".join(str(named.get(str(index), "")).split()) for index in range(count)]

    def _labels(self, outputs: int) -> tuple[list[int], dict[int, str]]:
        """Return each output channel's label, and a name of its own for each label."""
        names = self._names("outputs", outputs + 1)
        # Masks start at 1, unless the first is the background's. A single one never is.
        has_background = self.after.threshold is None or names[0].lower() == "background"
        if self.after.threshold is None and outputs == 1:
            self.bundle.refuse("takes the argmax of a network that has only one output channel")
        first = 0 if has_background and outputs > 1 else 1
        classes, labels = list(range(first, first + outputs)), dict[int, str]()
        for label in filter(None, classes):
            name = names[label if has_background else label - 1] or f"label_{label}"
            taken = name.casefold() in map(str.casefold, labels.values())
            labels[label] = f"{name}_{label}" if taken else name
        return classes, labels


def _sliding(
    roi_size: Any, overlap: Any = 0.25, mode: str = "constant", padding_mode: str = "constant"
) -> dict[str, Any]:
    window = roi_size if isinstance(roi_size, list) else [roi_size] * 3
    if len(window) != 3 or not all(isinstance(side, int) and side > 0 for side in window):
        raise Unsuitable(f"roi_size = {roi_size}")
    if padding_mode not in ("constant", "replicate"):
        raise Unsuitable(f"padding_mode = {padding_mode!r}")
    return {
        "window": window,
        "overlap": same_for_all("overlap", overlap),
        "tiling": "monai",
        "blend": mode,
        "pad": "edge" if padding_mode == "replicate" else "zeros",
    }


def _slices(
    roi_size: Any,
    spatial_dim: int = 0,
    overlap: Any = 0.25,
    mode: str = "constant",
    padding_mode: str = "constant",
) -> dict[str, Any]:
    found = _sliding([*roi_size, 1], overlap, mode, padding_mode)
    return found | {"window": roi_size, "slice_axis": spatial_dim}


_INFERERS: dict[str, Any] = {
    "SimpleInferer": lambda: {},
    "SlidingWindowInferer": _sliding,
    "SlidingWindowInfererAdapt": _sliding,
    "SliceInferer": _slices,
}
