"""Labels as a DICOM Segmentation that refers to the scan's series. highdicom builds it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import OutputError, UsageError
from ..itk import LPS
from .sources import Reader
from .stack import Stack
from .tags import Vector

# The standard has every image carry these, if only empty. Anonymisers often remove them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


@dataclass(frozen=True)
class SegContent:
    """What the file says of the labels."""

    names: Mapping[int, str]  # of those to write
    colours: Mapping[int, tuple[int, int, int]]
    model: str
    version: str  # voxwarp's


def require_highdicom(path: Path) -> Any:
    try:
        import highdicom
    except ImportError:
        raise UsageError(f"{path}: DICOM SEG needs highdicom: pip install highdicom") from None
    return highdicom


def write_seg(
    path: Path, labels: NDArray[Any], affine: Vector, stack: Stack, content: SegContent
) -> list[str]:
    """A binary segment for each label, numbered from 1 as DICOM demands. Returns warnings."""
    hd, slices = require_highdicom(path), stack.slices
    numbers = np.zeros(max(content.names) + 1, np.uint8 if len(content.names) < 256 else np.uint16)
    numbers[list(content.names)] = np.arange(1, len(content.names) + 1)
    planes = numbers[labels.T]
    with Reader(slices[0].file.path) as reader:
        sources = [_source(reader, file) for file in dict.fromkeys(s.file for s in slices)]
        warnings = _supply_uids(hd, sources)
        placement = _placement(hd, LPS @ affine, len(planes), stack)
        # highdicom links each plane to the image that it lies on, where it can place the images.
        linked = all(_has_plain_places(source, len(sources)) for source in sources)
        linked &= not any(item.assumed or item.tile for item in slices)
        if not linked:
            sources = [_placed_elsewhere(hd, source) for source in sources]
        try:
            segmentation = hd.seg.Segmentation(
                source_images=sources if linked else sources[:1],
                further_source_images=None if linked else sources[1:],
                pixel_array=planes,
                segmentation_type="BINARY",
                segment_descriptions=[
                    _segment(hd, number, label, content)
                    for number, label in enumerate(content.names, 1)
                ],
                series_instance_uid=hd.UID(),
                series_number=1000 + (int(sources[0].get("SeriesNumber") or 0) % 1_000_000),
                series_description=_short(f"voxwarp {content.model}"),
                sop_instance_uid=hd.UID(),
                instance_number=1,
                manufacturer="voxwarp",
                manufacturer_model_name=_short(content.model),
                software_versions=content.version,
                device_serial_number="0",
                specific_character_set="ISO_IR 192",
                **placement,
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise OutputError(
                f"{stack.slices[0].file.path}: makes no DICOM SEG: {error}"
            ) from error
        # highdicom copies the source's, whose thickness need not be the distance between planes.
        shared = segmentation.SharedFunctionalGroupsSequence[0]
        shared.PixelMeasuresSequence = placement["pixel_measures"]
        segmentation.save_as(path)
    return warnings


def _source(reader: Reader, file: Any) -> Any:
    try:
        source = reader.dataset(file, stop_before_pixels=True)
    except OSError as error:
        raise OutputError(f"{file.path}: is needed for a DICOM SEG: {error.strerror}") from error
    source.decode()  # the patient's name, from whichever character set
    source.update({keyword: None for keyword in _MAY_BE_EMPTY if keyword not in source})
    for keyword in ("SOPInstanceUID", "SOPClassUID"):
        if not (value := source.get(keyword) or source.file_meta.get(f"MediaStorage{keyword}")):
            raise OutputError(f"{file.path}: has no {keyword}, which a DICOM SEG must refer to")
        setattr(source, keyword, value)
    # highdicom looks for these among the shared groups only, and Philips gives them for each frame.
    for shared in source.get("SharedFunctionalGroupsSequence") or ():
        for own in (source.get("PerFrameFunctionalGroupsSequence") or ())[:1]:
            keywords = ("PixelMeasuresSequence", "PlaneOrientationSequence")
            shared.update({keyword: own.get(keyword) for keyword in keywords if keyword in own})
    return source


def _supply_uids(hd: Any, sources: list[Any]) -> list[str]:
    """Those that an anonymiser has blanked."""
    missing = {key: hd.UID() for key in _SHARED_UIDS if not sources[0].get(key)}
    for source in sources:
        source.update(missing)
    consequence = "the DICOM SEG has made-up ones, so viewers may not match it with the scan"
    return [f"has no {' or '.join(missing)}; {consequence}"] if missing else []


def _has_plain_places(source: Any, files: int) -> bool:
    """One of many classic slices, or the only enhanced file."""
    if "SharedFunctionalGroupsSequence" in source:
        return files == 1 and "PerFrameFunctionalGroupsSequence" in source
    return int(source.get("NumberOfFrames") or 1) == 1 and "SliceThickness" in source


def _placed_elsewhere(hd: Any, source: Any) -> Any:
    """highdicom needs a place for every source. This one, which is never written, is far from any
    plane, so that the file refers to the source as a whole."""
    from pydicom import Dataset

    groups = Dataset()
    groups.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", [1e5, 2e5, 4e5])
    groups.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", [1, 0, 0, 0, 1, 0])
    groups.PixelMeasuresSequence = hd.PixelMeasuresSequence([1, 1], 1)
    for sequence in groups:
        source.update(sequence.value[0])
    source.SharedFunctionalGroupsSequence = source.PerFrameFunctionalGroupsSequence = [groups]
    source.NumberOfFrames = 1
    return source


def _placement(hd: Any, affine: Vector, count: int, stack: Stack) -> dict[str, Any]:
    spacing = np.linalg.norm(affine[:3, :2], axis=0)
    directions = affine[:3, :2].T / spacing[:, None]
    distance = float(affine[:3, 2] @ np.cross(*directions))
    positions = affine[:3, 3] + np.outer(np.arange(count), affine[:3, 2])
    if stack.samples is None and count == len(stack.slices) and np.allclose(affine, stack.affine):
        positions = np.array([item.position for item in stack.slices])  # rounded as in the source
    return {
        "pixel_measures": hd.PixelMeasuresSequence(spacing[::-1].tolist(), distance, distance),
        "plane_orientation": hd.PlaneOrientationSequence("PATIENT", directions.ravel().tolist()),
        "plane_positions": [hd.PlanePositionSequence("PATIENT", p.tolist()) for p in positions],
    }


def _segment(hd: Any, number: int, label: int, content: SegContent) -> Any:
    """Models name their labels in free text, so each is coded only as tissue."""
    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    segment = hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=_short(content.names[label]),
        segmented_property_category=tissue,
        segmented_property_type=tissue,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=_short(content.model),
            family=hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"),
            version=content.version,
        ),
        display_color=hd.color.CIELabColor.from_rgb(*content.colours[label]),
    )
    segment.SegmentDescription = f"label {label}"
    return segment


def _short(text: str) -> str:
    """A DICOM long string has at most 64 characters, and no backslash or line break."""
    return re.sub(r"[\\\0-\x1f]+", " ", text).strip()[:64]
