"""Reads the `postprocessing.pkl` that `nnUNetv2_find_best_configuration` writes.

It holds a list of functions and a list of their arguments. Only the functions' names are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ....._common.errors import ModelError
from ...steps.cleaning import LargestPart

_NAME = "postprocessing.pkl"
_FUNCTION = "remove_all_but_largest_component_from_segmentation"


def find_postprocessing(folder: Path, folds: Sequence[object]) -> Path:
    """Look in a results folder, and then in its cross-validation, preferably that of `folds`."""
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


def read_postprocessing(path: Path, numbers: Sequence[int] | None) -> list[LargestPart]:
    """Translate the file into steps. `numbers` replace nnU-Net's labels, if a config gives any."""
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
            labels = flat(given["labels_or_regions"])
            steps.append(LargestPart(labels, diagonal=True, ties=True, background=background))
    except (TypeError, ValueError, KeyError, AttributeError, IndexError):
        raise ModelError(f"{path}: is not nnU-Net's list of functions and arguments") from None
    return steps
