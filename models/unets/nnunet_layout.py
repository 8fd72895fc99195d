"""Keeps what a warm start needs of an nnU-Net checkpoint, so that it is not read again."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._common.cache import remembered
from ..._common.errors import ModelError


@dataclass(frozen=True)
class Architecture:
    """The settings that a checkpoint's tensors don't show. Widths and depths are read from them."""

    residual: bool
    channels: int
    classes: int
    window: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    normalised: bool = True
    eps: float = 1e-5
    slope: float = 0.01
    activation_first: bool = False
    headless: bool = False  # end before the last 1x1 convolution


@dataclass(frozen=True)
class FoldFacts:
    configuration: str
    mirror_axes: tuple[int, ...]
    head: list[list[float]]  # the last layer: a row per class, with its bias at the end


def read_fold(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the checkpoint, and its tensors without the names that only repeat others."""
    from ..checkpoint import read_checkpoint

    saved = read_checkpoint(path)
    if not isinstance(saved, dict) or not isinstance(saved.get("network_weights"), dict):
        raise ModelError(f"{path}: is not an nnU-Net v2 checkpoint: it has no network_weights")
    tensors = {
        re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): tensor
        for name, tensor in saved["network_weights"].items()
    }
    repeats = re.compile(r"^decoder\.encoder\.|\.all_modules\.")
    return saved, {name: tensor for name, tensor in tensors.items() if not repeats.search(name)}


def fold_facts(path: Path) -> FoldFacts:
    configuration, axes, head = remembered("nnunet-fold-1", path, lambda: _read_facts(path))
    return FoldFacts(configuration, tuple(axes), head)


def _read_facts(path: Path) -> list[Any]:
    saved, tensors = read_fold(path)
    try:
        configuration = str(saved["init_args"]["configuration"])
        axes = [int(axis) for axis in saved.get("inference_allowed_mirroring_axes") or ()]
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"{path}: does not say which configuration it was trained in") from None
    count = sum(bool(re.fullmatch(r"decoder\.seg_layers\.\d+\.weight", n)) for n in tensors)
    weight, bias = (tensors.get(f"decoder.seg_layers.{count - 1}.{k}") for k in ("weight", "bias"))
    head = [[0.0]]  # without a usable one, the plans or the builder will say what is wrong
    if isinstance(weight, np.ndarray) and isinstance(bias, np.ndarray) and len(weight) == len(bias):
        head = np.column_stack([weight.reshape(len(bias), -1), bias]).tolist()
    return [configuration, axes, head]
