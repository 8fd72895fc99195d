"""Compares an imported model with MONAI, on a made-up scan.

A trained network may find nothing in such a scan, and two empty results would agree whatever the
steps did. So the network and the steps are checked apart, the steps around a small stand-in that
gives many labels and notices any change of value or place.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tomli_w
import torch
from monai import inferers, transforms
from monai.transforms.compose import Compose
from numpy.typing import NDArray
from scipy import ndimage

from ...._common.errors import Unsuitable
from ....ops import Session
from ..segmenter import Segmenter
from .network import export
from .translation import TranslatedBundle

_LEAST_DICE = 0.99
_MOST_DIFFERENCE = 0.002  # of the scores' range
_TRACED, _TRIED = (64, 64, 64), (96, 64, 64)  # the sizes for a network that takes any
_MOST_CLASSES = 6
_LEAST_VOXELS = 200  # of a label whose Dice counts


def checked_export(module: Any, inputs: int, window: Sequence[int] | None, graph: Path) -> float:
    """Export a module, and return how far our scores are from torch's, over their range."""
    x = np.stack([_pattern(window or _TRIED, seed) for seed in range(inputs)])[None]
    try:
        export(module, (1, inputs, *(window or _TRACED)), graph, any_size=not window)
        with torch.no_grad():
            expected = module(torch.from_numpy(x))
        expected = (expected[0] if isinstance(expected, list | tuple) else expected).numpy()
        found = Session(graph).run({"image": x})["scores"]
        share = float(np.abs(found - expected).max() / (np.ptp(expected) or 1))
    except Exception as error:  # torch raises many kinds
        raise Unsuitable(f"its network can't be exported: {str(error)[:300]}") from error
    if not share <= _MOST_DIFFERENCE:
        raise Unsuitable(f"the exported scores differ from torch's by {share:.1%} of their range")
    return share


def check_steps(
    translation: TranslatedBundle, inputs: int, outputs: int, folder: Path
) -> tuple[float, float]:
    """Return the share of voxels with MONAI's label, and the lowest Dice. `folder` is scratch."""
    try:
        found, expected = _both_labels(translation, inputs, min(outputs, _MOST_CLASSES), folder)
        counts = np.bincount(expected.ravel())
        pairs = [(found == n, expected == n) for n in np.flatnonzero(counts >= _LEAST_VOXELS)]
        dice = min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs)
    except (RuntimeError, ValueError, TypeError) as error:
        cause = str(error.__cause__ or error)[:300]
        raise Unsuitable(f"its transforms fail on a made-up scan: {cause}") from error
    if dice < _LEAST_DICE:
        raise Unsuitable(
            f"the translated steps don't give MONAI's labels (Dice {dice:.3f} on a made-up scan), "
            "so no model was written"
        )
    return float(np.mean(found == expected)), float(dice)


def _both_labels(
    translation: TranslatedBundle, inputs: int, outputs: int, folder: Path
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return our labels and MONAI's."""
    table = translation.table(inputs, outputs)
    scan, window = folder / "scan.nii", table["network"].get("window")
    nibabel.save(_made_up_scan(table, inputs), scan)
    calls = [("LoadImaged", {"ensure_channel_first": True}), *translation.before.calls]
    before = Compose([_transform(name, "image", given) for name, given in calls])
    data = before({"image": scan})
    stand_in = _StandIn(inputs, outputs, len(window or "xyz"), float(data["image"].std()))
    export(stand_in, (1, inputs, *(window or [8] * 3)), folder / "model.onnx", any_size=not window)
    (folder / "model.toml").write_text(tomli_w.dumps({"version": 1, "segment": table}), "utf-8")
    found = _our_labels(folder, scan)
    name, given = translation.inferer
    with torch.no_grad():
        data["pred"] = getattr(inferers, name)(**given)(data["image"][None], stand_in)[0]
    for name, given in translation.after.calls:
        undone = {"transform": before, "orig_keys": "image"} if name == "Invertd" else {}
        data = _transform(name, "pred", given | undone)(data)
    return found, _label_map(np.rint(data["pred"].numpy()), table["network"].get("classes"))


def _our_labels(model: Path, scan: Path) -> NDArray[Any]:
    """Label the made-up scan without telling the user about it."""
    log, level = logging.getLogger("voxwarp"), logging.getLogger("voxwarp").level
    log.setLevel(logging.ERROR)
    try:
        return Segmenter(model, device="cpu").segment(scan).labels
    finally:
        log.setLevel(level)


def _transform(name: str, key: str, given: dict[str, Any]) -> Any:
    source = {"source_key": key} if name == "CropForegroundd" else {}
    transform = getattr(transforms, name)(keys=key, **given, **source)
    if name != "NormalizeIntensityd":
        return transform

    # MONAI 1.6 would undo this on the labels too, and turn them into intensities. Bundles were
    # written for releases that did not, so it is hidden from `Invertd`.
    def unseen(data: dict[str, Any]) -> dict[str, Any]:
        earlier, data = list(data[key].applied_operations), transform(data)
        data[key].applied_operations = earlier
        return data

    return unseen


def _label_map(channels: NDArray[Any], classes: Sequence[int] | None) -> NDArray[np.intp]:
    """Return MONAI's one channel of labels, or join its masks so that the later ones win."""
    if classes is None:
        return channels[0].astype(np.intp)
    labels = np.zeros(channels.shape[1:], np.intp)
    for mask, label in zip(channels, classes, strict=True):
        labels[(mask > 0) & (label > 0)] = label
    return labels


def _pattern(shape: Sequence[int], seed: int) -> NDArray[np.float32]:
    """Return smooth blobs from 0 to 1."""
    coarse = np.random.default_rng(seed).random([max(side // 14, 3) for side in shape], np.float32)
    return ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1)


def _made_up_scan(table: dict[str, Any], channels: int) -> nibabel.Nifti1Image:
    """Make a scan that the steps must turn and resample, and that is thinner than the window."""
    steps = {step["step"]: step for step in reversed(table["before"])}
    spacing = np.array(steps.get("resample", {}).get("spacing", [1, 1, 1]))
    window = np.array([*table["network"].get("window", [48, 48, 48]), 8][:3])
    factors = np.array([0.913, 1.171, 1.618]) if "resample" in steps else np.ones(3)
    shape = np.maximum(window * [1.4, 1.15, 0.8] / factors, 6).astype(int)
    low, high = steps.get("rescale", {}).get("range", (0, 1000))
    values = np.stack([_pattern(shape, seed) for seed in range(channels)], -1)
    values = (low + (high - low) * (1.2 * values - 0.1)).astype(np.float32)
    values[:3], values[:, -2:] = min(low, 0), min(low, 0)  # as around a body
    scan = nibabel.Nifti1Image(values.squeeze(), np.diag([*(spacing * factors), 1]))
    return scan.as_reoriented([[1, -1], [0, 1], [2, -1]]) if "orient" in steps else scan


class _StandIn(torch.nn.Module):
    """Scores that depend on a voxel's value, its neighbours, and the window around it."""

    def __init__(self, inputs: int, outputs: int, rank: int, deviation: float) -> None:
        super().__init__()
        kind = torch.nn.Conv2d if rank == 2 else torch.nn.Conv3d
        self.convolution = kind(inputs, outputs, 3, padding=1)
        weight, random = self.convolution.weight.data, torch.Generator().manual_seed(0)
        weight.copy_(torch.rand(weight.shape, generator=random) * 2 / weight[0].numel() / deviation)
        self.convolution.bias = torch.nn.Parameter(torch.arange(outputs) * 2 * np.pi / outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mean = x.mean(tuple(range(2, x.ndim)), keepdim=True)
        return 6 * torch.sin(self.convolution(x + mean))
