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

from .codes import code_sequence, coding_of
from .derived import PATIENT_AND_STUDY, DicomContent, SourceImages, short_text
from .tags import Slice, item_of

_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"  # the class by which planning systems refer to a study
_COPIED = (*PATIENT_AND_STUDY, "StudyInstanceUID", "StudyDescription", "FrameOfReferenceUID")


def write_rtstruct(
    path: Path, labels: NDArray[Any], sources: SourceImages, content: DicomContent
) -> None:
    """`labels` lie on the stack's grid. Each becomes the region of interest of its own number."""
    made, stack = _header(sources, content), sources.stack
    contours: dict[int, list[Dataset]] = {label: [] for label in content.names}
    to_grid = np.linalg.inv(stack.affine)
    for item in stack.slices:  # Uneven slices take the nearest plane of the even grid.
        nearest = np.clip(round(to_grid[2] @ [*item.position, 1]), 0, labels.shape[2] - 1)
        plane = labels[:, :, nearest].T
        for label, box in enumerate(ndimage.find_objects(plane), 1):
            for corners in outlines(plane[box] == label) if box and label in contours else ():
                places = corners + np.array([box[1].start, box[0].start]) - 0.5
                contours[label].append(_contour(item.position + places @ item.axes, item, sources))
    made.StructureSetROISequence = [
        item_of(
            ROINumber=label,
            ReferencedFrameOfReferenceUID=made.FrameOfReferenceUID,
            ROIName=short_text(name),
            ROIGenerationAlgorithm="AUTOMATIC",
        )
        for label, name in content.names.items()
    ]
    made.ROIContourSequence = []
    for label, own in contours.items():
        drawn = item_of(ReferencedROINumber=label, ROIDisplayColor=list(content.colours[label]))
        if own:
            drawn.ContourSequence = own
        made.ROIContourSequence.append(drawn)
    made.RTROIObservationsSequence = [_observation(*pair) for pair in content.names.items()]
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


def _reference(item: Slice, sources: SourceImages) -> Dataset:
    header = sources.headers[item.file]
    reference = item_of(ReferencedSOPClassUID=header.SOPClassUID)
    reference.ReferencedSOPInstanceUID = header.SOPInstanceUID
    if "NumberOfFrames" in header:
        reference.ReferencedFrameNumber = item.frame + 1
    return reference


def _contour(points: NDArray[np.float64], item: Slice, sources: SourceImages) -> Dataset:
    contour = item_of(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
    if sources.can_refer:
        contour.ContourImageSequence = [_reference(item, sources)]
    # The file states no value types, so the text can go in as bytes. pydicom would make an object
    # of each number, which takes gigabytes for a whole body.
    text = "\\".join(map(str, points.round(4).ravel().tolist())).encode()
    contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
    return contour


def _observation(label: int, name: str) -> Dataset:
    coding = coding_of(name)
    return item_of(
        ObservationNumber=label,
        ReferencedROINumber=label,
        RTROIInterpretedType="ORGAN" if coding.category.meaning == "Anatomical Structure" else None,
        ROIInterpreter=None,
        SegmentedPropertyCategoryCodeSequence=code_sequence(coding.category),
        RTROIIdentificationCodeSequence=code_sequence(coding.kind, coding.side),
    )


def _header(sources: SourceImages, content: DicomContent) -> Dataset:
    first, now = sources.first, datetime.datetime.now()
    frame = item_of(FrameOfReferenceUID=first.FrameOfReferenceUID)
    if sources.can_refer:
        images = {(s.file, s.frame): _reference(s, sources) for s in sources.stack.slices}
        series = item_of(SeriesInstanceUID=first.SeriesInstanceUID)
        series.ContourImageSequence = list(images.values())
        study = item_of(ReferencedSOPClassUID=_DETACHED_STUDY, RTReferencedSeriesSequence=[series])
        study.ReferencedSOPInstanceUID = first.StudyInstanceUID
        frame.RTReferencedStudySequence = [study]
    made = item_of(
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
