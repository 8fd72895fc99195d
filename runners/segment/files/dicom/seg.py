"""Writes labels as a DICOM Segmentation, through highdicom."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray

from ....._common.errors import OutputError
from ..itk import LPS
from .codes import code_sequence, coding_of
from .derived import DicomContent, SourceImages, short_text
from .stack import Stack
from .tags import Vector, item_of


def write_seg(
    path: Path, labels: NDArray[Any], affine: Vector, sources: SourceImages, content: DicomContent
) -> None:
    """Write a binary segment for each label. They are numbered from 1, as DICOM demands."""
    stack, images = sources.stack, list(map(_with_shared_groups, sources.headers.values()))
    numbers = np.zeros(max(content.names) + 1, np.uint8 if len(content.names) < 256 else np.uint16)
    numbers[list(content.names)] = np.arange(1, len(content.names) + 1)
    planes = numbers[labels.T]
    placement = _placement(LPS @ affine, len(planes), stack)
    # highdicom links each plane to the image that it lies on, where it can place the images.
    linked = sources.can_refer and all(_has_plain_places(image, len(images)) for image in images)
    linked &= not any(item.assumed or item.tile for item in stack.slices)
    if not linked:
        images = [_placed_elsewhere(image) for image in images]
    try:
        segments = [_segment(n, label, content) for n, label in enumerate(content.names, 1)]
        segmentation = hd.seg.Segmentation(
            source_images=images if linked else images[:1],
            further_source_images=None if linked else images[1:],
            pixel_array=planes,
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=hd.UID(),
            series_number=sources.series_number,
            series_description=short_text(f"voxwarp {content.model}"),
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="voxwarp",
            manufacturer_model_name=short_text(content.model),
            software_versions=content.version,
            device_serial_number="0",
            specific_character_set="ISO_IR 192",
            **placement,
        )
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise OutputError(f"{stack.slices[0].file.path}: makes no DICOM SEG: {error}") from error
    # highdicom copies the source's, whose thickness need not be the distance between planes.
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    shared.PixelMeasuresSequence = placement["pixel_measures"]
    if not sources.can_refer:
        for keyword in ("ReferencedSeriesSequence", "SourceImageSequence"):
            segmentation.pop(keyword, None)
    segmentation.save_as(path)


def _with_shared_groups(image: Any) -> Any:
    """Copy what Philips gives for each frame into the shared groups, where highdicom looks."""
    for shared in image.get("SharedFunctionalGroupsSequence") or ():
        for own in (image.get("PerFrameFunctionalGroupsSequence") or ())[:1]:
            keywords = ("PixelMeasuresSequence", "PlaneOrientationSequence")
            shared.update({keyword: own.get(keyword) for keyword in keywords if keyword in own})
    return image


def _has_plain_places(source: Any, files: int) -> bool:
    """Tell whether an image is one of many classic slices, or the only enhanced file."""
    if "SharedFunctionalGroupsSequence" in source:
        return files == 1 and "PerFrameFunctionalGroupsSequence" in source
    return int(source.get("NumberOfFrames") or 1) == 1 and bool(source.get("SliceThickness"))


def _placed_elsewhere(source: Any) -> Any:
    """Give an image the place that highdicom needs, which is never written.

    It lies far from any plane, so that the file refers to the image as a whole.
    """
    groups = item_of()
    groups.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", [1e5, 2e5, 4e5])
    groups.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", [1, 0, 0, 0, 1, 0])
    groups.PixelMeasuresSequence = hd.PixelMeasuresSequence([1, 1], 1)
    for sequence in groups:
        source.update(sequence.value[0])
    source.SharedFunctionalGroupsSequence = source.PerFrameFunctionalGroupsSequence = [groups]
    source.NumberOfFrames = 1
    return source


def _placement(affine: Vector, count: int, stack: Stack) -> dict[str, Any]:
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


def _segment(number: int, label: int, content: DicomContent) -> Any:
    coding = coding_of(content.names[label])
    segment = hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=short_text(content.names[label]),
        segmented_property_category=coding.category,
        segmented_property_type=coding.kind,
        anatomic_regions=coding.region and [coding.region],
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=short_text(content.model),
            family=hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"),
            version=content.version,
        ),
        display_color=hd.color.CIELabColor.from_rgb(*content.colours[label]),
    )
    if coding.side:
        kind = segment.SegmentedPropertyTypeCodeSequence[0]
        kind.SegmentedPropertyTypeModifierCodeSequence = code_sequence(coding.side)
    segment.SegmentDescription = f"label {label}"
    return segment
