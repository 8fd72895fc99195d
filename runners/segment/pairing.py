"""Finds which label file of one folder goes with which of another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from .files import names
from .results.paths import is_result, record_of

_ENDINGS = r"(_(d?seg|segmentation|labels?|mask|gt|pred|prediction))+$"
_ENTITY = re.compile(r"(?:^|[/_])(sub|ses|acq|ce|rec|run|echo|part)-([A-Za-z0-9]+)")
# Among a subject's many images in FreeSurfer's folder, the labels, from the most wanted.
_FREESURFER = ("aparc+aseg.mgz", "aseg.mgz")


def label_files(folder: Path) -> dict[Path, str]:
    """Map each label file to its path below `folder`, without its suffix and endings like _seg."""
    found = {}
    for path in sorted(folder.rglob("*")):
        inner = path.relative_to(folder)
        is_image = names.suffix_of(path) or names.is_seg(path)
        is_hidden = any(part.startswith(".") for part in inner.parts)
        if not is_image or is_hidden or _is_freesurfer_extra(folder, inner):
            continue
        record, stem = record_of(path), names.stem_of(path)
        in_masks = path.parent == folder and folder.absolute().name.endswith("_masks")
        if not record and not in_masks and is_result(path):
            continue  # probabilities, masks or a masked scan
        if record:
            stem = stem.removesuffix(f"_{record.model.name}")
        found[path] = inner.with_name(re.sub(_ENDINGS, "", stem) or stem).as_posix()
    return found


def _is_freesurfer_extra(folder: Path, inner: Path) -> bool:
    if "mri" not in inner.parts[:-1]:
        return False
    mri = folder.joinpath(*inner.parts[: inner.parts.index("mri") + 1])
    labels = next(filter(Path.exists, (mri / name for name in _FREESURFER)), None)
    return labels not in (None, folder / inner)


def pair_files(ours: dict[Path, str], truths: dict[Path, str]) -> dict[Path, Path]:
    """Give each reference its predicted file, if exactly one fits and that fits no other.

    Equal paths are paired first, then those where one goes on with "_...", then, where one
    folder is flat, the same by bare names, and last by BIDS entities.
    """
    flat = any(not any("/" in key for key in side.values()) for side in (ours, truths))
    rules: list[Callable[[str, str], bool]] = [str.__eq__, _goes_on]
    if flat:
        rules += [lambda a, b: _bare(a) == _bare(b), lambda a, b: _goes_on(_bare(a), _bare(b))]
    entities = {key: dict(_ENTITY.findall(key)) for key in (*ours.values(), *truths.values())}
    rules += [
        lambda a, b: "sub" in entities[a] and entities[a] == entities[b],
        lambda a, b: _is_same_visit(entities[a], entities[b]),
    ]
    pairs: dict[Path, Path] = {}
    for fit in rules:
        used = set(pairs.values())
        left = {path: key for path, key in ours.items() if path not in used}
        open_truths = truths.keys() - pairs.keys()
        fits = {t: [path for path, key in left.items() if fit(key, truths[t])] for t in open_truths}
        taken = Counter(path for paths in fits.values() for path in paths)
        pairs |= {t: paths[0] for t, paths in fits.items() if len(paths) == 1 == taken[paths[0]]}
    return pairs


def _bare(key: str) -> str:
    return key.rpartition("/")[2]


def _goes_on(a: str, b: str) -> bool:
    return a == b or a.startswith(f"{b}_") or b.startswith(f"{a}_")


def _is_same_visit(a: dict[str, str], b: dict[str, str]) -> bool:
    """Whether both name one subject, and no entity that both have differs."""
    return "sub" in a and "sub" in b and all(a[key] == b[key] for key in a.keys() & b.keys())
