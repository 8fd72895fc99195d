"""Writes labels as an RT Structure Set, whose contours lie on the scan's own slices.

A contour runs along the voxels' edges, so that it encloses exactly the labelled voxels. A hole is
joined to the outside by a channel of no width, DICOM's "keyhole", so that it stays a hole whether
a program unites a slice's contours or subtracts them.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from .codes import code_item, coding_of
from .derived import PATIENT_AND_STUDY, DicomContent, SourceImages, short_text
from .stack import Stack
from .tags import Slice

_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"  # the class by which planning systems refer to a study
_COPIED = (*PATIENT_AND_STUDY, "StudyInstanceUID", "StudyDescription", "FrameOfReferenceUID")


def write_rtstruct(
    path: Path, labels: NDArray[Any], stack: Stack, sources: SourceImages, content: DicomContent
) -> None:
    """`labels` lie on the stack's grid. Each becomes the region of interest of its own number."""
    made = _header(stack, sources, content)
    contours: dict[int, list[Dataset]] = {label: [] for label in content.names}
    to_grid = np.linalg.inv(stack.affine)
    for item in stack.slices:  # Uneven slices take the nearest plane of the even grid.
        nearest = np.clip(round(to_grid[2] @ [*item.position, 1]), 0, labels.shape[2] - 1)
        plane = labels[:, :, nearest].T
        for label, box in enumerate(ndimage.find_objects(plane), 1):
            for corners in outlines(plane[box] == label) if box and label in contours else ():
                places = corners + np.array([box[1].start, box[0].start]) - 0.5
                contours[label].append(_contour(item.position + places @ item.axes, item, sources))
    made.StructureSetROISequence, made.ROIContourSequence, made.RTROIObservationsSequence = (
        [],
        [],
        [],
    )
    for label, name in content.names.items():
        made.StructureSetROISequence.append(
            _item(
                ROINumber=label,
                ReferencedFrameOfReferenceUID=made.FrameOfReferenceUID,
                ROIName=short_text(name),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        drawn = {"ContourSequence": contours[label]} if contours[label] else {}
        colour = list(content.colours[label])
        made.ROIContourSequence.append(
            _item(ReferencedROINumber=label, ROIDisplayColor=colour, **drawn)
        )
        made.RTROIObservationsSequence.append(_observation(label, name))
    made.save_as(path, enforce_file_format=True)


def outlines(mask: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
    """Yield polygons around a 2D mask, as (column, row) of pixel corners, with keyholes."""
    # OpenCV traces pixels' centres. At three times the size they round to the corners, and a slit
    # of one small pixel rounds to a line.
    mask = np.pad(mask, 1)
    large = mask.repeat(3, 0).repeat(3, 1).view(np.uint8)
    regions, _ = ndimage.label(~mask)
    for number, (rows, _) in enumerate(ndimage.find_objects(regions)[1:], 2):  # 1 is the outside
        column = int(np.argmax(regions[rows.start] == number))
        above = np.flatnonzero(~mask[: rows.start, column])[-1]
        large[3 * above : 3 * rows.start, 3 * column] = 0
    for traced in cv2.findContours(large, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        corners = (traced[:, 0] + 1) // 3 - 1
        corners = corners[(corners != np.roll(corners, 1, 0)).any(1)]
        steps = corners - np.roll(corners, 1, 0)
        yield corners[(steps != np.roll(steps, -1, 0)).any(1)]


def _item(**tags: Any) -> Dataset:
    item: Any = Dataset()
    item.update(tags)
    return item


def _reference(item: Slice, sources: SourceImages) -> Dataset:
    header = sources.headers[item.file]
    frame = {"ReferencedFrameNumber": item.frame + 1} if "NumberOfFrames" in header else {}
    return _item(
        ReferencedSOPClassUID=header.SOPClassUID,
        ReferencedSOPInstanceUID=header.SOPInstanceUID,
        **frame,
    )


def _contour(points: NDArray[np.float64], item: Slice, sources: SourceImages) -> Dataset:
    contour = _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
    if sources.can_refer:
        contour.ContourImageSequence = [_reference(item, sources)]
    # The file states no value types, so the text can go in as bytes. pydicom would make an object
    # of each number, which takes gigabytes for a whole body.
    text = "\\".join(map(str, points.round(4).ravel().tolist())).encode()
    contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
    return contour


def _observation(label: int, name: str) -> Dataset:
    coding = coding_of(name)
    kind = code_item(coding.kind)
    if coding.side:
        kind.SegmentedPropertyTypeModifierCodeSequence = [code_item(coding.side)]
    return _item(
        ObservationNumber=label,
        ReferencedROINumber=label,
        RTROIInterpretedType="ORGAN" if coding.category.meaning == "Anatomical Structure" else None,
        ROIInterpreter=None,
        SegmentedPropertyCategoryCodeSequence=[code_item(coding.category)],
        RTROIIdentificationCodeSequence=[kind],
    )


def _header(stack: Stack, sources: SourceImages, content: DicomContent) -> Dataset:
    first, now = sources.first, datetime.datetime.now()
    frame = _item(FrameOfReferenceUID=first.FrameOfReferenceUID)
    if sources.can_refer:
        images = {(item.file, item.frame): _reference(item, sources) for item in stack.slices}
        series = _item(
            SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=[*images.values()]
        )
        frame.RTReferencedStudySequence = [
            _item(
                ReferencedSOPClassUID=_DETACHED_STUDY,
                ReferencedSOPInstanceUID=first.StudyInstanceUID,
                RTReferencedSeriesSequence=[series],
            )
        ]
    made = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        SeriesInstanceUID=uid.generate_uid(),
        SeriesNumber=sources.series_number,
        SeriesDescription=short_text(f"voxwarp {content.model}"),
        InstanceNumber=1,
        OperatorsName=None,
        PositionReferenceIndicator=None,
        Manufacturer="voxwarp",
        ManufacturerModelName=short_text(content.model),
        SoftwareVersions=content.version,
        StructureSetLabel=short_text(content.model, 16),
        StructureSetDate=now.strftime("%Y%m%d"),
        StructureSetTime=now.strftime("%H%M%S"),
        ReferencedFrameOfReferenceSequence=[frame],
        ApprovalStatus="UNAPPROVED",
        **{keyword: str(first[keyword].value or "") for keyword in _COPIED if keyword in first},
    )
    made.file_meta = FileMetaDataset()
    # With explicit types, a contour could have only 64 kB of text.
    made.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return made
