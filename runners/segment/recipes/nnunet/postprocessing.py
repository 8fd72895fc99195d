"""The `postprocessing.pkl` that `nnUNetv2_find_best_configuration` writes.

It holds a list of functions and a list of their arguments. Only the functions' names are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import ModelError

_NAME = "postprocessing.pkl"
_FUNCTION = "remove_all_but_largest_component_from_segmentation"


@dataclass(frozen=True)
class LargestComponents:
    """Of `labels` taken together, keep the largest 26-connected part, and any that are as large."""

    labels: tuple[int, ...]
    background: int = 0
    bytes_per_voxel = 7

    def apply(self, labels: NDArray[Any]) -> None:
        from scipy import ndimage

        chosen = np.zeros_like(labels, np.bool_)
        for label in self.labels:
            chosen |= labels == label
        for box in ndimage.find_objects(chosen.view(np.uint8)):
            parts, count = ndimage.label(chosen[box], np.ones((3, 3, 3)))
            sizes = sum(np.bincount(plane.ravel(), minlength=count + 1) for plane in parts)
            smaller = np.r_[False, sizes[1:] < sizes[1:].max()]  # type: ignore[index]
            for plane, own in zip(labels[box], parts, strict=True):
                plane[smaller[own]] = self.background


def find_postprocessing(folder: Path, folds: Sequence[object]) -> Path:
    """In a results folder, or else with its cross-validation, preferably that of `folds`."""
    own = folder / f"crossval_results_folds_{'_'.join(map(str, folds))}" / _NAME
    found = [path for path in (folder / _NAME, own) if path.is_file()][:1]
    found = found or sorted(folder.glob(f"crossval_results_folds_*/{_NAME}"))
    if len(found) > 1:
        raise ModelError(f"{folder}: has several {_NAME}; copy the one to use into this folder")
    if not found:
        raise ModelError(
            f"{folder}: has no {_NAME}; nnUNetv2_find_best_configuration writes it, "
            "and it may be copied into this folder"
        )
    return found[0]


def read_postprocessing(path: Path, numbers: Sequence[int] | None) -> list[LargestComponents]:
    """`numbers` are the labels that a config gives nnU-Net's own, if it changes them."""
    from .....models.checkpoint import read_pickle

    def flat(labels: Any) -> tuple[int, ...]:
        if isinstance(labels, list | tuple):
            return tuple(label for part in labels for label in flat(part))
        return (int(labels) if numbers is None else numbers[int(labels)],)

    saved, steps = read_pickle(path, strict=False), []
    try:
        for function, given in zip(*saved, strict=True):
            if function.name.rpartition(".")[2] != _FUNCTION:
                raise ModelError(f"{path}: voxwarp can't run the function {function.name!r}")
            (background,) = flat(given.get("background_label", 0))
            steps.append(LargestComponents(flat(given["labels_or_regions"]), background))
    except (TypeError, ValueError, KeyError, AttributeError, IndexError):
        raise ModelError(f"{path}: is not nnU-Net's list of functions and arguments") from None
    return steps
