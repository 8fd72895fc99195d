"""What a caller can choose. The command's flags and the studio's schema are made from these fields.

This file imports no large library, so that `--help` stays quick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from ..._common.errors import UsageError
from ...configs.schema import suggestion
from .memory import parse_size

NEEDS_INPUT_GRID = "a masked scan needs the labels on its own grid, not on the model's"
EXTRAS = ("probabilities", "masks", "masked", "meshes")
"""The options that each add a file of that kind to a result."""
DICOM_FORMATS = ("seg", "rtstruct")


def _option(
    default: Any, help: str, metavar: str | None = None, parse: Callable[[Any], Any] | None = None
) -> Any:
    """Declare an option. `parse` turns what a caller gives into the field's type."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "parse": parse})


def _texts(given: str | Iterable[object]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def _words(given: str | Iterable[object]) -> tuple[str, ...]:
    """Split a text at its commas. A list is taken as it is."""
    words = given.split(",") if isinstance(given, str) else map(str, given)
    return tuple(word.strip() for word in words if word.strip())


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


def _orientation(codes: str) -> str:
    from .geometry.orientation import check_axis_codes

    try:
        check_axis_codes(codes.upper())
    except ValueError as error:
        raise UsageError(str(error)) from None
    return codes.upper()


@dataclass(frozen=True)
class _Keywords:
    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Make the options from a caller's keyword arguments. None stands for the default."""
        parsers, values = {option.name: option.metadata["parse"] for option in fields(cls)}, {}
        for name, value in given.items():
            if name not in parsers:
                raise UsageError(f"unknown option {name!r}; {suggestion(name, parsers)}")
            if value is not None:
                values[name] = parsers[name](value) if parsers[name] else value
        return cls(**values)


@dataclass(frozen=True)
class SegmentOptions(_Keywords):
    """How each scan is labelled, and which files its result gets."""

    model: str = _option(
        "auto",
        "A name from 'voxwarp models', a model's TOML or folder, or nnU-Net results. "
        "The default, auto, takes brain for a head MRI, totalseg-mr for a body MRI, "
        "and totalseg-fast for CT.",
        "NAME|PATH",
    )
    weights: str | None = _option(None, "Take the model's files from here.", "DIR", _absolute)
    device: str = _option("auto", "Where to compute.", "auto|cpu|cuda[:N]")
    precision: str = _option("fp16", "Of the networks. fp16 is faster.", "fp16|fp32")
    labels: tuple[str, ...] | None = _option(
        None, "Compute only these, by name or number.", "A,B", _words
    )
    probabilities: bool = _option(False, "Also write a probability map per label.")
    masks: bool = _option(False, "Also write a mask per structure.")
    masked: bool = _option(False, "Also write the scan with all else blanked.")
    meshes: bool = _option(False, "Also write a closed STL surface per structure.")
    format: str | None = _option(
        None,
        "Write DICOM: as OUT if that ends in .dcm, or else beside it.",
        "seg|rtstruct",
        str.lower,
    )
    grid: str = _option("input", "Whose voxel size the labels have.", "input|model")
    max_memory: int | None = _option(
        None, "Such as 4G. The labels stay the same.", "SIZE", parse_size
    )
    folds: tuple[str, ...] | None = _option(None, "nnU-Net folds; all by default.", "0,1", _words)
    mirror: bool = _option(True, "Skip mirrored runs: up to 8 times faster.")
    overlap: float | None = _option(None, "Of sliding windows, 0 to 0.9.", "SHARE")
    orientation: str | None = _option(
        None, "Of an nnU-Net's training data, as LPS.", "CODES", _orientation
    )
    postprocess: bool = _option(False, "Apply an nnU-Net's postprocessing.pkl.")

    def __post_init__(self) -> None:
        if self.grid not in ("input", "model"):
            raise UsageError(f"grid must be 'input' or 'model', not {self.grid!r}")
        if self.precision not in ("fp16", "fp32"):
            raise UsageError(f"precision must be 'fp16' or 'fp32', not {self.precision!r}")
        if self.overlap is not None and not 0 <= self.overlap <= 0.9:
            raise UsageError(f"overlap must be from 0 to 0.9, not {self.overlap}")
        if self.masked and self.grid == "model":
            raise UsageError(NEEDS_INPUT_GRID)
        if self.format not in (None, *DICOM_FORMATS):
            raise UsageError(f"format must be seg or rtstruct, not {self.format!r}")
        if self.format == "rtstruct" and self.grid == "model":
            raise UsageError("an RTSTRUCT lies on the scan's own slices, not on the model's grid")
        for name in ("labels", "folds"):
            if getattr(self, name) == ():
                raise UsageError(f"the list of {name} is empty")

    @property
    def extras(self) -> list[str]:
        """The optional files that each result gets."""
        chosen = [kind for kind in EXTRAS if getattr(self, kind)]
        return [*chosen, self.format] if self.format else chosen

    def settings(self) -> dict[str, Any]:
        """Return the options that affect the labels."""
        names = ("labels", "folds", "mirror", "overlap", "orientation", "grid", "probabilities")
        chosen = {name: getattr(self, name) for name in (*names, "postprocess")}
        return chosen | {"gpu_precision": self.precision}  # as records have always named it


@dataclass(frozen=True)
class StudyOptions(_Keywords):
    """Which scans of the inputs are labelled, on which machines, and what they may replace."""

    series: str | None = _option(
        None, "A DICOM series' number, description or UID; 7:2 is the second volume of 7.", "ID"
    )
    cluster: str | None = _option(None, "Run on this Dask scheduler's workers.", "ADDRESS")
    bids: bool = _option(False, "Label a BIDS data set's anatomical scans, as derivatives.")
    participant_label: tuple[str, ...] | None = _option(
        None, "With --bids: only these subjects.", "LABEL...", _words
    )
    include: tuple[str, ...] = _option(
        (), "Only scans whose paths match, as '*T1w*'.", "PATTERN", _texts
    )
    exclude: tuple[str, ...] = _option(
        (), "No scans whose paths match, as derivatives.", "PATTERN", _texts
    )
    root: str | None = _option(None, "The folder that the results mirror.", "DIR", _absolute)
    overwrite: bool = _option(False, "Replace labels and masks that someone has edited.")

    def __post_init__(self) -> None:
        if self.participant_label is not None and not self.bids:
            raise UsageError("participant labels are for a BIDS data set; add --bids")
        if self.participant_label == ():
            raise UsageError("the list of participants is empty")

    @property
    def needs_cohort(self) -> bool:
        """Whether these options make a cohort even of one scan."""
        return bool(self.cluster or self.bids or self.include or self.exclude or self.root)
