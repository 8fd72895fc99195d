"""The record of a result, which is saved beside its labels as `OUT_volumes.json`."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from msgspec import Meta, Struct

from ...._common.errors import reading
from ...._common.files import file_state
from ..files import source_files
from .documents import JsonFormat, shareable, short_hash


class ScanRecord(Struct):
    """The scan that was labelled. One that was given in memory has no files and no hashes."""

    files: list[str] = []  # without their folder, since results are shared
    series: str | None = None
    sha256: str | None = None
    stamp: str | None = None  # of the files' sizes and times; while it holds, so does the hash
    shape: list[int] = []
    spacing_mm: list[float] = []
    orientation: str = ""
    hounsfield: bool = False
    channels: int = 1
    size: str = ""  # against a head: "head", "larger" or "smaller"

    def matches(self, paths: Sequence[Path]) -> bool:
        """Whether the files at `paths` hold this scan."""
        return self.stamp == source_stamp(paths) or self.sha256 == source_sha256(paths)


class ModelRecord(Struct):
    name: str = ""
    weights_sha256: dict[str, str] = {}
    config_sha256: str = ""
    region: str = "any"  # what it is for: "head", "body" or "any"
    homepage: str = ""


class Structure(Struct):
    """One label and its measures. An absent structure has no intensities."""

    label: int
    name: str
    colour: Annotated[str, Meta(pattern="^#[0-9a-fA-F]{6}$")]
    voxels: int = 0
    ml: float = 0.0
    mean_intensity: float | None = None
    sd_intensity: float | None = None
    cut_off: bool | None = None  # whether it touches the scan's edge; 0.1.0 did not record that

    @property
    def rgb(self) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(self.colour[1:])
        return red, green, blue


class Record(Struct, kw_only=True, omit_defaults=True):
    input: ScanRecord
    voxwarp: str
    model: ModelRecord
    settings: dict[str, Any]
    device: str
    precision: str | None = None  # that the networks really used
    # What a model can tell of the scan as a whole.
    contrast: str | None = None
    quality: float | None = None
    intracranial_ml: float | None = None
    intracranial_absent: str | None = None
    warnings: list[str]
    volumes: list[Structure]
    probability_labels: list[int] = []
    # The files of a saved result, by kind. Their sizes are missing until all are in place.
    files: dict[str, str] = {}
    file_bytes: dict[str, int] = {}
    mask_files: list[str] = []
    mesh_files: list[str] = []
    # By the keys of `ResultPaths.images`: the hashes of what voxwarp wrote, and of the images that
    # someone has changed since, as they were when the structures were last measured.
    written_sha256: dict[str, str] = {}
    edited_sha256: dict[str, str] = {}
    edit_notes: list[str] = []
    face_hidden: bool = False  # whether the pictures, if they are of a head, leave out its face

    @property
    def millilitres(self) -> dict[str, float]:
        return {structure.name: structure.ml for structure in self.volumes}

    @property
    def stamp(self) -> str:
        """A short hash that changes with the scan, with any structure's size, and with an edit."""
        sizes, edits = [item.voxels for item in self.volumes], sorted(self.edited_sha256.values())
        return short_hash(json.dumps([self.input.sha256, sizes, *edits]))


def blank_fields() -> dict[str, Any]:
    """Return the JSON of a record that says nothing."""
    texts = {"voxwarp": "", "device": ""}
    return {**texts, "input": {}, "model": {}, "settings": {}, "warnings": [], "volumes": []}


# Version 1 did not record a model's region. These are the built-in models of its time.
_HEAD_MODELS = re.compile(r"brain|deepbet|hippodeep(-head)?|synthseg(-2)?|synthstrip")
_BODY_MODELS = re.compile(r"totalseg(-fast|-mr)?")


def _migrate(document: dict[str, Any]) -> dict[str, Any]:
    if "file_bytes" not in document:  # An interrupted save left only the names of its files.
        document = blank_fields() | document
    scan, model = document["input"], document["model"]
    paths = [PureWindowsPath(file) for file in scan.get("files", ())]  # It takes both slashes.
    scan |= {"files": [path.name for path in paths], "channels": max(len(paths), 1)}
    folders = [Path(path.parent.as_posix()) for path in paths]
    document["warnings"] = [shareable(text, *folders) for text in document["warnings"]]
    for region, pattern in (("head", _HEAD_MODELS), ("body", _BODY_MODELS)):
        if pattern.fullmatch(model.get("name", "")):
            model["region"] = region
    # Up to 0.2.0, a CPU always computed in float32.
    asked = document["settings"].get("gpu_precision")
    document.setdefault("precision", "fp32" if document.get("device") == "cpu" else asked)
    document["settings"].setdefault("postprocess", False)
    return document


RECORD = JsonFormat("voxwarp-segment", 2, Record, _migrate)


def source_stamp(paths: Sequence[Path]) -> str:
    """Return a short hash of the sizes and times of a scan's files, without reading them."""
    with reading():
        states = [file_state(file) for path in paths for file in source_files(path)]
    return short_hash(repr(states))


def source_sha256(paths: Sequence[Path]) -> str:
    """Return the hash of the bytes of a scan's files, one after another."""
    digest = hashlib.sha256()
    with reading():
        for source in (file for path in paths for file in source_files(path)):
            with source.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
