"""Reads the place, scale and kind of each frame from a file's tags."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import keyword_dict

from ...geometry.image import MAX_VOXELS
from .sources import File

T = TypeVar("T")
Vector = NDArray[np.float64]

_MOST_FRAMES, _MOST_TILES = 200_000, 4096
# The functional groups in which an enhanced file keeps what a classic one has at its top level.
_GROUPS = (
    "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence",
    "PixelValueTransformationSequence", "FrameContentSequence", "MREchoSequence",
    "MRImageFrameTypeSequence", "CTImageFrameTypeSequence", "MRDiffusionSequence",
    "CardiacSynchronizationSequence", "MRArterialSpinLabelingSequence",
)  # fmt: skip
# What can tell a series' volumes apart: how it is shown to the user, and the tags that hold it.
_CONTRASTS = {
    "echo {} ms": ("EffectiveEchoTime", "EchoTime"),
    "echo {}": ("EchoNumbers",),
    "{}": ("FrameType", "ImageType"),
    "{} part": ("ComplexImageComponent",),
    "b={}": ("DiffusionBValue",),
    "ASL {}": ("ASLContext",),
}
_REPEATS = {
    "inversion {} ms": ("InversionTime",),
    "{} kV": ("KVP",),
    "stack {}": ("StackID",),
    "time point {}": ("TemporalPositionIndex", "TemporalPositionIdentifier"),
    "trigger {} ms": ("NominalCardiacTriggerDelayTime", "TriggerTime"),
    "acquisition {}": ("AcquisitionNumber",),
}
_GE_PART = 0x0043102F  # GE leaves ImageType the same for these:
_GE_PARTS = {0: "magnitude", 1: "phase", 2: "real", 3: "imaginary"}


@dataclass(frozen=True)
class Series:
    uid: str
    number: str
    description: str
    modality: str


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane of pixels: a file, a frame of one, or a tile of a mosaic. Places are LPS mm."""

    file: File
    frame: int
    tile: tuple[int, int] | None  # its first row and column in a mosaic
    series: Series
    shape: tuple[int, int]  # columns, rows
    dtype: np.dtype[Any]
    axes: Vector  # 2x3: the steps to the next column and to the next row
    position: Vector
    thickness: float | None
    scaling: tuple[float, float]  # slope, intercept
    number: int | None  # in its series, or in its file
    order: tuple[float, ...]  # among slices at one position
    contrast: tuple[str, ...]  # what always sets volumes apart, such as the echo
    repeat: tuple[str, ...]  # what may, but may also change from slice to slice
    assumed: tuple[str, ...]  # warnings
    auxiliary: bool  # a scout, or a picture with no place in the patient
    unusable: str | None  # why it can't be part of a scan

    @property
    def normal(self) -> Vector:
        normal = np.cross(*self.axes)
        return normal / np.linalg.norm(normal)

    @property
    def name(self) -> str:
        return f"frame {self.frame + 1} of {self.file.name}" if self.frame else self.file.name


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def item_of(**tags: Any) -> Any:
    """Make a data set, such as an item of a sequence."""
    item: Any = Dataset()
    item.update(tags)
    return item


class _Tags:
    """Looks a tag up in several data sets, of which the first that has it counts."""

    def __init__(self, *datasets: Any) -> None:
        self.datasets = datasets

    def get(self, *keywords: str) -> Any:
        for tag in map(keyword_dict.__getitem__, keywords):
            for dataset in self.datasets:
                if tag in dataset.keys() and not dataset[tag].is_empty:  # noqa: SIM118 (quicker)
                    return dataset[tag].value
        return None

    def text(self, *keywords: str) -> str:
        value = self.get(*keywords)
        if isinstance(value, float):
            return f"{value:g}"
        if value is None or isinstance(value, str | int | bytes):
            return "" if value is None else str(value).strip(" \0")
        return " ".join(map(str, value))

    def numbers(self, keyword: str, count: int) -> Vector | None:
        try:
            if (value := self.get(keyword)) is None:
                return None
            values = np.array(value, np.float64).reshape(count)
        except (ValueError, TypeError):
            values = np.array([np.nan])
        if not np.isfinite(values).all():
            raise ValueError(f"its {keyword} is not {count} number{'s' * (count > 1)}")
        return values

    def number(self, keyword: str) -> float | None:
        values = self.numbers(keyword, 1)
        return None if values is None else float(values[0])


def slices_of(file: File, dataset: Any) -> list[Slice]:
    """List a file's slices, of which a report has none. Senseless tags raise ValueError."""
    top = _Tags(dataset)
    if top.text("Modality") == "SEG":
        return []
    if not all(map(top.get, ("Rows", "Columns", "BitsAllocated"))):
        kind = top.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        if kind is None or "Image Storage" in kind.name:
            raise ValueError("it is cut short, or is not DICOM")
        return []
    count = int(top.number("NumberOfFrames") or 1)
    if not 0 < count <= _MOST_FRAMES or count * dataset.Rows * dataset.Columns > MAX_VOXELS:
        size = f"{dataset.Columns}x{dataset.Rows}x{count}"
        raise ValueError(
            f"it claims {size} voxels; the limit is {MAX_VOXELS:,} in {_MOST_FRAMES:,} frames"
        )
    shared = _groups(top.get("SharedFunctionalGroupsSequence") or [])
    shared += [dataset, *(top.get("DetectorInformationSequence") or [])[:1]]
    if own := top.get("PerFrameFunctionalGroupsSequence"):
        if len(own) != count:
            raise ValueError(f"it has {count} frames, and describes {len(own)}")
        frames = [_Tags(*_groups([groups]), *shared) for groups in own]
        slices = [_slice(file, index, tags, dataset) for index, tags in enumerate(frames)]
        if count == 1 or any("PlanePositionSequence" in groups for groups in own):
            return slices
    else:
        first = _slice(file, 0, _Tags(*shared), dataset)
        slices = [replace(first, frame=i, order=(*first.order[:-1], i)) for i in range(count)]
    if "MOSAIC" in top.text("ImageType").split():
        return list(_tiles(slices[0], dataset))
    return _spread(slices, _Tags(*shared)) if count > 1 else slices


def _groups(items: Any) -> list[Any]:
    return [inner for item in items[:1] for key in _GROUPS for inner in (item.get(key) or [])[:1]]


def _slice(file: File, frame: int, tags: _Tags, dataset: Any) -> Slice:
    assumed = []
    directions = tags.numbers("ImageOrientationPatient", 6)
    if directions is None or not directions.any():
        directions = np.array([1.0, 0, 0, 0, 1, 0])
        assumed.append("its slices have no orientation; axial LPS is assumed")
    directions = directions.reshape(2, 3)
    if np.linalg.norm(np.cross(*directions)) < 0.5:
        raise ValueError("its ImageOrientationPatient is not two directions")
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    spacing = tags.numbers("PixelSpacing", 2)
    if spacing is None or spacing.min() <= 0:
        spacing = np.ones(2)
        assumed.append("its slices have no pixel spacing; 1 mm is assumed, so volumes may be wrong")
    thickness, instance = tags.number("SliceThickness"), tags.number("InstanceNumber")
    multi_frame = (tags.number("NumberOfFrames") or 1) > 1
    position = tags.numbers("ImagePositionPatient", 3)
    auxiliary = position is None or "LOCALIZER" in tags.text("FrameType", "ImageType").split()
    if position is None:
        height, guess = _guess_height(tags, instance, multi_frame)
        position = np.cross(*directions) * height
        assumed.append(guess)
    if "ModalityLUTSequence" in dataset:
        assumed.append("its modality look-up table is not applied")
    number = (tags.number("InStackPositionNumber") or frame + 1) if multi_frame else instance
    times = (tags.number(key) or 0 for key in ("TemporalPositionIndex", "AcquisitionNumber"))
    grey = tags.text("PhotometricInterpretation") in ("", "MONOCHROME1", "MONOCHROME2")
    about = [tags.text(key) for key in ("SeriesNumber", "SeriesDescription", "Modality")]
    return Slice(
        file=file,
        frame=frame,
        tile=None,
        series=Series(tags.text("SeriesInstanceUID") or f"no-uid-{about[0]}", *about),
        shape=(dataset.Columns, dataset.Rows),
        dtype=_stored_type(dataset),
        axes=directions * spacing[::-1, None],  # PixelSpacing starts with that between rows
        position=position,
        thickness=thickness,
        scaling=(
            tags.number("RescaleSlope") or tags.number("DoseGridScaling") or 1.0,
            tags.number("RescaleIntercept") or 0.0,
        ),
        number=None if number is None else int(number),
        order=(*times, instance or 0, frame),
        contrast=(*_traits(tags, _CONTRASTS), _ge_part(dataset)),
        repeat=_traits(tags, _REPEATS),
        assumed=tuple(assumed),
        auxiliary=auxiliary or not grey,
        unusable=None if grey else "has colour (RGB) pixels; give one real value per voxel",
    )


def _guess_height(tags: _Tags, instance: float | None, multi_frame: bool) -> tuple[float, str]:
    if multi_frame:
        return 0.0, "its frames have no position; the first is put at the origin"
    start = "its slices have no position; they are stacked by"
    if (location := tags.number("SliceLocation")) is not None:
        return location, f"{start} SliceLocation, so the scan may be mirrored"
    step, _ = _slice_distance(tags)
    guess = f"{start} their numbers, {step:g} mm apart, so the scan may be mirrored or stretched"
    return step * (instance or 0), guess


def _slice_distance(tags: _Tags) -> tuple[float, bool]:
    """Return the distance between slices, and whether the file states it."""
    stated = tags.number("SpacingBetweenSlices")
    return stated or tags.number("SliceThickness") or 1.0, bool(stated)


def _stored_type(dataset: Any) -> np.dtype[Any]:
    bits = dataset.BitsAllocated
    if bits not in (8, 16, 32, 64):
        return np.dtype(np.uint8 if bits == 1 else np.float32)
    if "PixelRepresentation" not in dataset:  # as in files of floats
        return np.dtype(np.float32)
    return np.dtype(f"{'i' if dataset.PixelRepresentation else 'u'}{bits // 8}")


def _traits(tags: _Tags, wanted: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    values = {shown: tags.text(*keywords) for shown, keywords in wanted.items()}
    return tuple(value and shown.format(value) for shown, value in values.items())


def _ge_part(dataset: Any) -> str:
    if _GE_PART not in dataset or not str(dataset.get("Manufacturer")).startswith("GE"):
        return ""
    value = dataset[_GE_PART].value or 0
    number = int.from_bytes(value, "little") if isinstance(value, bytes) else int(value)
    return _GE_PARTS.get(number, "")


def _spread(slices: list[Slice], tags: _Tags) -> list[Slice]:
    """Stack frames that have one position for them all along their normal."""
    first, count = slices[0], len(slices)
    if tags.get("FrameTime", "FrameTimeVector") is not None and not _slice_distance(tags)[1]:
        return [replace(first, auxiliary=True, unusable="is a film of one plane, not a 3D scan")]
    assumed = first.assumed
    if (heights := tags.numbers("GridFrameOffsetVector", count)) is None:
        step, stated = _slice_distance(tags)
        heights = np.linspace(0, step * (count - 1), count)
        if not stated:
            assumed += (f"it does not say how far apart its frames are; {step:g} mm is assumed",)
    positions = first.position + np.outer(heights - heights[0], first.normal)
    return [
        replace(item, position=position, number=item.frame + 1, assumed=assumed)
        for item, position in zip(slices, positions, strict=True)
    ]


def _tiles(whole: Slice, dataset: Any) -> Iterator[Slice]:
    """Cut up a Siemens mosaic, which holds its slices side by side as one wide slice."""
    from nibabel.nicom import csareader

    count, direction = 0, None
    if (header := csareader.get_csa_header(dataset)) is not None:
        count = min(csareader.get_n_mosaic(header) or 0, _MOST_TILES)
        direction = csareader.get_slice_normal(header)
    side = math.ceil(math.sqrt(count))
    step, stated = _slice_distance(_Tags(dataset))
    if not count or direction is None or not stated or np.remainder(whole.shape, side).any():
        reason = "is a Siemens mosaic without the private tags that say where its slices lie"
        yield replace(whole, unusable=reason)
        return
    columns, rows = whole.shape[0] // side, whole.shape[1] // side
    corner = whole.position + np.subtract(whole.shape, (columns, rows)) / 2 @ whole.axes
    normal = whole.normal * np.sign(whole.normal @ direction)
    for index in range(count):
        tile = index // side * rows, index % side * columns
        position = corner + index * step * normal
        yield replace(whole, tile=tile, shape=(columns, rows), position=position, number=index + 1)
