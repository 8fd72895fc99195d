"""Finds LivePortrait's files, and keeps those for people and for animals apart.

Both sets have the same file names and shapes, so nothing later would notice a mix-up.
"""

from __future__ import annotations

import os
from pathlib import Path

from ..._common.cache import file_sha256
from ..._common.errors import ModelError
from ..._common.progress import Monitor
from ...configs import ModelConfig, load_config
from .. import store

Folder = str | os.PathLike[str] | None

_HUMAN_FOLDER, _ANIMAL_FOLDER = "liveportrait", "liveportrait_animals"


def checkpoint_file(base_name: str, weights: Folder, animal: bool, monitor: Monitor) -> Path:
    """Return a checkpoint's path in the folder `weights`, or else in the store."""
    borrowed = animal and base_name.startswith("stitching")  # animals use the human network
    animal = animal and not borrowed
    config = load_config("liveportrait-animals" if animal else "liveportrait")
    name = _entry(config, base_name)
    if weights is not None:
        weights = Path(weights).expanduser()
        if borrowed:
            weights = _human_folder_beside(weights.resolve()) or weights
        path = store.search(weights, name, config.files[name])
        if _is_for_animals(weights.resolve() / path.relative_to(weights)) is (not animal):
            advice = "is for people; leave out --animal" if animal else "is for animals"
            advice += "; add --animal" * (not animal and not borrowed)
            raise ModelError(f"{weights}: has no {name}, only {path}, which {advice}")
    return store.fetch(config, [name], weights=weights, monitor=monitor)[name]


def _entry(config: ModelConfig, base_name: str) -> str:
    return next(name for name in config.files if name.endswith(f"/{base_name}"))


def _human_folder_beside(folder: Path) -> Path | None:
    """Find the folder of the human weights beside `liveportrait_animals` or a folder in that."""
    for level in (folder, folder.parent):
        if level.name == _ANIMAL_FOLDER and level.with_name(_HUMAN_FOLDER).is_dir():
            return level.with_name(_HUMAN_FOLDER)
    return None


def _is_for_animals(path: Path) -> bool | None:
    """Tell by a file's hash or its place whether it is for animals, or None if neither shows it."""
    human = load_config("liveportrait")
    if file_sha256(path) == human.files[_entry(human, path.name)].sha256:
        return False
    inner, outer = path.parent.name, path.parent.parent.name
    if inner == "base_models_v1.1" or _ANIMAL_FOLDER in (inner, outer):
        return True
    return False if (outer, inner) == (_HUMAN_FOLDER, "base_models") else None
