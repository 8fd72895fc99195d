"""Finds a BIDS data set's scans and participants, and names their results."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...._common.errors import InputError, OutputError, UsageError, abridged
from ..options import StudyOptions
from ..recipes import Recipe
from ..results.spreadsheets import read_spreadsheet
from .discovery import FoundScan, is_wanted

DESCRIPTION = "dataset_description.json"
DERIVATIVE = "derivatives/voxwarp"

# Images of anatomy. anat/ also holds masks, parameter maps and the parts of multi-echo series.
_CONTRASTS = ("T1w", "T2w", "FLAIR", "PDw", "T2starw", "UNIT1", "PDT2", "inplaneT1", "inplaneT2")
_IMAGE = re.compile(r"(sub-[^_]+(?:_[^_]+)*)_([A-Za-z0-9]+)\.nii(?:\.gz)?")
_NOT_MAGNITUDE = re.compile(r"_part-(phase|real|imag)_")
# What models call their channels, where that is not a BIDS suffix. "ce" stands for the entity of a
# scan with a contrast agent.
_CHANNELS = {
    **dict.fromkeys(["t1", "t1n"], "t1w"),
    **dict.fromkeys(["t1c", "t1ce", "t1gd", "t1wce", "t1post", "cet1", "cet1w"], "ce t1w"),
    **dict.fromkeys(["t2f", "t2flair"], "flair"),
    "t2": "t2w",
    "pd": "pdw",
    "t2star": "t2starw",
}
_log = logging.getLogger("voxwarp")


def dataset_of(given: Path) -> Path:
    """A subject's folder stands for its data set, with only that subject."""
    is_subject = given.name.startswith("sub-") and not (given / DESCRIPTION).exists()
    return given.parent if is_subject else given


def find_scans(given: Path, study: StudyOptions, recipe: Recipe | None) -> list[FoundScan]:
    """Find each visit's scans: by suffix if the model names its channels, and otherwise the T1w
    scans or, if there are none, the other anatomical ones."""
    root, scans, channels = dataset_of(given), [], _channels(recipe) if recipe else []
    for subject in subjects(given, study.participant_label):
        visits = [path for path in sorted(subject.glob("ses-*")) if path.is_dir()]
        for visit in [subject] * (not visits or (subject / "anat").is_dir()) + visits:
            images = [path for path in sorted(visit.glob("anat/*")) if _IMAGE.fullmatch(path.name)]
            images = [path for path in images if not _NOT_MAGNITUDE.search(path.name)]
            if not any(_suffix(path) in _CONTRASTS for path in images):
                _log.warning("%s: has no anatomical scan", visit)
            images = [path for path in images if is_wanted(path, root, study)]
            anatomy = [path for path in images if _suffix(path) in _CONTRASTS]
            usual = [path for path in anatomy if _suffix(path) == "T1w"] or anatomy
            first = _of_channel(images, channels[0]) if channels else []
            if len(channels) > 1:
                scans += [_with_channels(path, images, channels) for path in first or usual[:1]]
            else:
                scans += [FoundScan((path,), _stem(path)) for path in first or usual]
    return scans


def _channels(recipe: Recipe) -> list[str]:
    """Return the suffix of each of a model's channels, in lower case."""
    names = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in recipe.channel_names]
    channels = [_CHANNELS.get(name, name) for name in names]
    if recipe.channels > max(len(set(channels)), 1):
        raise UsageError(
            f"{recipe.name} takes {recipe.channels} channels, and does not say which is which; "
            'name them by their BIDS suffixes, as with channels = ["T1w", "FLAIR"] in its config'
        )
    return channels


def _suffix(image: Path) -> str:
    return image.name.rpartition("_")[2].partition(".")[0]


def _stem(image: Path) -> Path:
    return image.with_name(image.name.removesuffix(".gz").removesuffix(".nii"))


def _entities(image: Path) -> dict[str, str]:
    return dict(word.partition("-")[::2] for word in image.name.split("_")[:-1])


def _of_channel(images: Sequence[Path], channel: str) -> list[Path]:
    """Scans with a contrast agent count for a plain channel only where there are no others."""
    agent, _, suffix = channel.rpartition(" ")
    named = [path for path in images if _suffix(path).lower() == suffix]
    exact = [path for path in named if ("ce" in _entities(path)) == bool(agent)]
    return exact if agent else exact or named


def _with_channels(first: Path, images: Sequence[Path], channels: Sequence[str]) -> FoundScan:
    """Of several scans for a channel, take the one that shares the most entities with `first`."""
    paths: list[Path] = []
    for channel in channels:
        found = [path for path in _of_channel(images, channel) if path not in paths]
        shared = [len(_entities(path).items() & _entities(first).items()) for path in found]
        best = [path for path, count in zip(found, shared, strict=True) if count == max(shared)]
        best = [first] if first in best else best
        if len(best) != 1:
            listed = " and ".join(path.name for path in best)
            cause = f"has both {listed}; leave one out with --exclude" if best else "has none"
            problem = f"{first}: the model needs a scan of {channel!r}, and its visit {cause}"
            return FoundScan((first,), _stem(first), problem)
        paths += best
    return FoundScan(tuple(paths), _stem(first))


def subjects(given: Path, labels: Sequence[str] | None) -> list[Path]:
    """Return the folders of all subjects, or of those with these labels."""
    root, names = dataset_of(given), []
    with contextlib.suppress(OSError), os.scandir(root) as inside:
        names = [item.name for item in inside if item.name.startswith("sub-") and item.is_dir()]
    by_label = {name[4:]: name for name in sorted(names) if given == root or name == given.name}
    if not by_label:
        raise InputError(f"{given}: is not a BIDS data set: it has no sub-* folders")
    wanted = dict.fromkeys(label.removeprefix("sub-") for label in labels or by_label)
    if missing := [label for label in wanted if label not in by_label]:
        known = abridged(list(by_label), 8)
        raise InputError(f"{given}: has no participant {', '.join(missing)}; it has {known}")
    return [root / by_label[label] for label in wanted]


def result_name(stem: str, model: str, attempt: int) -> str:
    """Name a result, such as sub-01/anat/sub-01_run-2_desc-brain_dseg.nii.gz.

    Its desc tells models apart, and a visit's contrasts other than T1w.
    """
    *entities, contrast = PurePosixPath(stem).name.split("_")
    earlier = entities.pop()[5:] if entities[-1].startswith("desc-") else ""
    words = (earlier, model, contrast * (contrast != "T1w"), str(attempt) * (attempt > 1))
    desc = re.sub(r"[^A-Za-z0-9]", "", "".join(words)) or "labels"
    return str(PurePosixPath(stem).with_name("_".join([*entities, f"desc-{desc}", "dseg.nii.gz"])))


def sidecars(labels: Path) -> list[Path]:
    """Return the paths of a result's description and of its own table of labels."""
    return [Path(str(labels).removesuffix(".nii.gz") + ending) for ending in (".json", ".tsv")]


def read_json(path: Path) -> dict[str, Any]:
    """Return a file's JSON object, or an empty one if there is none."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def read_description(folder: Path) -> dict[str, Any] | None:
    """Return the description of a derivative that voxwarp made. Refuse any other data set."""
    description = read_json(folder / DESCRIPTION)
    with contextlib.suppress(LookupError, TypeError):
        if description["GeneratedBy"][0]["Name"] == "voxwarp":
            return description
    for path in filter(os.path.lexists, (folder / DESCRIPTION, folder / "dseg.tsv")):
        raise OutputError(f"{path}: is not voxwarp's; give the derivatives a folder of their own")
    return None


def read_participants(root: Path) -> dict[str, dict[str, str]] | None:
    """Return the other columns of participants.tsv by subject, or None if it can't be read."""
    if not os.path.isfile(path := root / "participants.tsv"):  # noqa: PTH113 (it never raises)
        return None
    people: dict[str, dict[str, str]] = {}
    try:
        for row in read_spreadsheet(path, "participant_id"):
            label = row.pop("participant_id", "").removeprefix("sub-")
            cells = {name: "" if text == "n/a" else text for name, text in row.items() if name}
            if label and people.setdefault(label, cells) != cells:
                raise InputError(f"{path}: has two different rows for sub-{label}")
    except InputError as error:
        _log.warning("%s; its columns are not joined to the table", error)
        return {}
    return people
