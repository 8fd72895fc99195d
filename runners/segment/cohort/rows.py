"""A row of the tables and of the page: a result, or a scan that has none."""

from __future__ import annotations

import functools
import json
import re
import zlib

from msgspec import Struct, convert, field

from ..results.record import Record, Structure, blank_fields
from .index import ScanEntry
from .ratings import FAILED, Rating


class ScanRow(Struct, eq=False, omit_defaults=True):
    # What follows from a result's files. summaries.py makes these, and caches them.
    about: Record = field(default_factory=lambda: convert(blank_fields(), Record))  # no structures
    stamp: str = FAILED
    weights: str = ""  # the start of their SHA-256
    edited: bool = False
    legend: bytes = b""  # the structures' numbers, names and colours, as compressed JSON
    ml: bytes = b""  # float64
    cut: list[int] = []  # the places of the structures that the scan's edge cuts
    cells: bytes = b""  # the volumes as text, with commas between
    measures: bytes = b""  # its part of measures.csv
    has_slices: bool = False
    state: str = ""  # the sizes and times of those files
    # What the index, the reviewers and the statistics add.
    name: str = ""
    labels: str = ""  # the result's path below the folder
    model: str = ""
    error: str = ""
    entry: ScanEntry | None = None  # None for a result that was put into the folder by hand
    is_new: bool = False  # whether its files have changed since the tables were last written
    key: str = ""  # what its rating is kept under
    rating: Rating = field(default_factory=Rating)
    unusual: dict[str, str] = {}  # why, by structure
    strangeness: float = 0.0  # of its least usual volume; 1 is the limit

    @property
    def failed(self) -> bool:
        return self.stamp == FAILED

    @property
    def structures(self) -> list[Structure]:
        """The structures without their measures. Results with equal labels share the list."""
        return _structures(self.legend) if self.legend else []

    @property
    def is_bids(self) -> bool:
        return bool(self.entry and self.entry.bids)

    def entity(self, key: str) -> str:
        """Return a BIDS scan's "sub" or "ses"."""
        found = re.search(rf"(?:^|/){key}-([^/]+)/", self.name) if self.is_bids else None
        return found[1] if found else ""

    @property
    def contrast(self) -> str:
        """What the model saw, or else the BIDS suffixes, or CT."""
        files = self.about.input.files if self.is_bids else ()
        suffixes = "+".join(file.rpartition("_")[2].partition(".")[0] for file in files)
        otherwise = "" if self.failed else "CT" if self.about.input.hounsfield else "unknown"
        return self.about.contrast or suffixes or otherwise

    @property
    def notes(self) -> list[str]:
        notes = [*self.about.edit_notes, *self.about.warnings, *self.unusual.values()]
        return [self.error] if self.failed else notes

    @property
    def status(self) -> str:
        if self.failed:
            return "failed"
        return "edited" if self.edited else "check" if self.notes else "ok"

    @property
    def verdict(self) -> str:
        """The rating, unless the labels have changed since it was given."""
        return self.rating.rating if self.rating.of == self.stamp else ""

    def urgency(self) -> tuple[float, ...]:
        """Sort failed and doubtful scans first, and within each status the lowest scores."""
        rank, quality = ("failed", "check", "edited", "ok").index(self.status), self.about.quality
        return rank, 1 if quality is None else quality, -self.strangeness


@functools.lru_cache(64)
def _structures(legend: bytes) -> list[Structure]:
    return [Structure(*item) for item in json.loads(zlib.decompress(legend))]
