"""What the tables and the page need of each result, kept in a cache beside them.

Every job ends by writing the tables of the whole folder. With this cache it reads and formats only
the results that have changed since the last job did.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import zlib
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...._common.cache import code_digest
from ...._common.files import atomic_path
from ..results.documents import csv_cell, utf8
from ..results.record import Record, Structure
from ..results.totals import totals

MEASURE_COLUMNS = (
    "kind", "label", "structure", "ml", "icv_share", "asymmetry",
    "mean_intensity", "sd_intensity", "cut_off",
)  # fmt: skip
_CACHE = ".summaries"
_FINE_VOXEL_MM3 = 0.01  # With smaller voxels, as in a mouse, millilitres get six decimals.
_LEFT = re.compile(r"(?<![A-Za-z])(left|Left|LEFT|lh|L)(?![A-Za-z])")
_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "lh": "rh", "L": "R"}


class ResultSummary(Struct):
    about: Record  # without its structures and hashes
    stamp: str
    edited: bool
    legend: bytes  # the structures' numbers, names and colours, as compressed JSON
    ml: bytes  # float64
    cut: list[int]  # the places of the structures that the scan's edge cuts
    cells: bytes  # the volumes as text, with commas between
    measures: bytes  # the lines of measures.csv, each from the line break before it
    has_slices: bool = False
    state: str = ""  # of the files that it was made from

    @property
    def structures(self) -> list[Structure]:
        """The structures without their measures. Results with equal labels share the list."""
        return _structures(self.legend)


@functools.lru_cache(64)
def _structures(legend: bytes) -> list[Structure]:
    return [Structure(*item) for item in json.loads(zlib.decompress(legend))]


@functools.lru_cache(64)
def _legend(structures: tuple[tuple[int, str, str], ...]) -> bytes:
    return zlib.compress(json.dumps(structures).encode())


def summarise(record: Record) -> ResultSummary:
    volumes, is_fine = record.volumes, np.prod(record.input.spacing_mm) < _FINE_VOXEL_MM3
    form = ".6f" if is_fine else ".3f"
    bare = replace(record, volumes=[], mask_files=[], written_sha256={}, edited_sha256={})
    text = json.dumps(msgspec.to_builtins(bare), ensure_ascii=False).encode(errors="replace")
    return ResultSummary(
        about=msgspec.convert(json.loads(text), Record),
        stamp=record.stamp,
        edited=bool(record.edited_sha256),
        legend=_legend(tuple((item.label, item.name, item.colour) for item in volumes)),
        ml=np.array([item.ml for item in volumes], np.float64).tobytes(),
        cut=[at for at, item in enumerate(volumes) if item.cut_off],
        cells=",".join(format(item.ml, form) for item in volumes).encode(),
        measures=_measure_lines(record, form),
    )


def _measure_lines(record: Record, form: str) -> bytes:
    sums = [
        Structure(0, name, "", ml=sum(p.ml for p in parts), cut_off=any(p.cut_off for p in parts))
        for name, parts in totals(record).items()
    ]
    items, head = [*record.volumes, *sums], record.intracranial_ml
    names, pairs = _names_and_pairs(tuple(item.name for item in items))
    asymmetry = [""] * len(items)
    for left, right in pairs:
        if both := items[left].ml + items[right].ml:
            index = 2 * (items[left].ml - items[right].ml) / both
            asymmetry[left] = asymmetry[right] = f"{index:z.4f}"
    lines = []
    for item, name, index_text in zip(items, names, asymmetry, strict=True):
        what = f"structure,{item.label}" if item.label else "total,"
        share = f"{item.ml / head:.6f}" if head else ""
        intensities = (
            "," if item.mean_intensity is None else f"{item.mean_intensity},{item.sd_intensity}"
        )
        cut = "" if item.cut_off is None else item.cut_off
        lines.append(f"\n{what},{name},{item.ml:{form}},{share},{index_text},{intensities},{cut}")
    return utf8("".join(lines))


@functools.lru_cache(64)
def _names_and_pairs(names: tuple[str, ...]) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the names as cells of one line, and the places of each left and right structure."""
    places = {name: at for at, name in enumerate(names)}
    twins = ((name, _LEFT.sub(lambda side: _RIGHT[side[0]], name)) for name in names)
    pairs = [(places[a], places[b]) for a, b in twins if a != b and b in places]
    return [csv_cell(" ".join(name.splitlines())) for name in names], pairs


def read_cache(folder: Path) -> dict[str, ResultSummary]:
    """Return the summaries that this voxwarp cached in a folder. A damaged cache is empty."""
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        data = (folder / _CACHE).read_bytes()
        made_by, summaries = msgspec.msgpack.decode(data, type=tuple[str, dict[str, ResultSummary]])
        return summaries if made_by == _code() else {}
    return {}


def write_cache(folder: Path, summaries: dict[str, ResultSummary]) -> None:
    with atomic_path(folder / _CACHE) as draft:
        draft.write_bytes(msgspec.msgpack.encode((_code(), summaries)))


def _code() -> str:
    return code_digest(Path(__file__).parent) + code_digest(Path(__file__).parents[1] / "results")
