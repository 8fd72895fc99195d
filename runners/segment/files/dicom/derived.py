"""What a SEG and an RTSTRUCT share: their content, and the tags that they take from the scan."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydicom import uid

from ....._common.errors import OutputError
from .sources import File, Reader
from .stack import Stack

# The standard has every image carry these, if only empty. Anonymisers often remove them.
PATIENT_AND_STUDY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_OWN_FRAME = "get a frame of reference of their own"
_IMAGE_CLASSES = {"CT": "CT", "MR": "MR", "PT": "PositronEmissionTomography"}


@dataclass(frozen=True)
class DicomContent:
    """What a file says of the labels."""

    names: Mapping[int, str]  # of those to write
    colours: Mapping[int, tuple[int, int, int]]
    model: str
    version: str  # voxwarp's


class SourceImages:
    """The headers of a scan's files, mended where an anonymiser left values that DICOM forbids.

    With `can_refer`, they have the UIDs by which another file can refer to them.
    """

    def __init__(self, reader: Reader, stack: Stack) -> None:
        files = dict.fromkeys(item.file for item in stack.slices)
        self.stack, self.headers = stack, {file: _header(reader, file) for file in files}
        headers = list(self.headers.values())
        self.first = headers[0]
        missing = [key for key in _SHARED_UIDS if not self.first.get(key)]
        made = {key: self.first.get(key) or uid.generate_uid() for key in _SHARED_UIDS}
        if len({header.SOPInstanceUID for header in headers} - {None}) < len(headers):
            missing.append("SOPInstanceUID of its own for each file")
        self.can_refer = set(missing) <= {"FrameOfReferenceUID"}
        for header in headers:
            header.update(made)
            if not self.can_refer:  # highdicom needs them all the same. They are never written.
                header.SOPInstanceUID = uid.generate_uid()
        effect = _OWN_FRAME if self.can_refer else "can't refer to its slices"
        lack = f"has no {' or '.join(missing)}; the labels {effect}, so viewers may not match them"
        self.warnings = [lack] if missing else []
        # The new series gets a number that sorts after the scanner's own.
        number = str(self.first.get("SeriesNumber") or "")
        self.series_number = 1000 + (int(number) % 1_000_000 if number.isdecimal() else 0)


def _header(reader: Reader, file: File) -> Any:
    try:
        header = reader.dataset(file, stop_before_pixels=True)
    except OSError as error:
        raise OutputError(f"{file.path}: is needed to write DICOM: {error.strerror}") from error
    for tag in list(header.keys()):
        try:
            _mend(header[tag])  # It also decodes text, from whichever character set.
        except (ValueError, OverflowError):  # such as a word in place of a number
            del header[tag]
    header.update({keyword: None for keyword in PATIENT_AND_STUDY if keyword not in header})
    sex = str(header.PatientSex or "").strip().upper()
    header.PatientSex = sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE", "OTHER") else None
    meta = header.file_meta
    own = header.get("SOPInstanceUID")
    header.SOPInstanceUID = own or meta.get("MediaStorageSOPInstanceUID") or None
    kind = _IMAGE_CLASSES.get(header.get("Modality"), "SecondaryCapture")
    if "PerFrameFunctionalGroupsSequence" in header:
        kind = f"Enhanced{kind if kind in ('CT', 'MR') else 'PET'}"
    stated = (header.get("SOPClassUID"), meta.get("MediaStorageSOPClassUID"))
    known = [value for value in stated if value and value.type == "SOP Class"]
    header.SOPClassUID = known[0] if known else getattr(uid, f"{kind}ImageStorage")
    return header


def _mend(element: Any) -> None:
    """Write a date, time, age or number in DICOM's form if it has one, and otherwise blank it."""
    if element.VR == "SQ":
        for item in element.value:
            item.decode()
    if element.VR not in ("DA", "TM", "AS", "DS", "IS") or element.VM != 1:
        return
    text = str(element.value).strip()
    if element.VR == "DA":
        text = re.sub(r"^(\d{4})[-./](\d\d)[-./](\d\d)$", r"\1\2\3", text)
        element.value = text if _is_date(text) else None
    elif element.VR == "TM":
        form = r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?"
        text = text.replace(":", "")
        element.value = text if re.fullmatch(form, text, re.ASCII) else None
    elif element.VR == "AS":
        age = re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", text, re.ASCII)
        element.value = f"{age[1]:0>3}{age[2] or 'Y'}" if age else None
    elif isinstance(element.value, str):
        element.value = None


def _is_date(text: str) -> bool:
    try:
        datetime.date.fromisoformat(text)
    except ValueError:
        return False
    return len(text) == 8 and text.isdecimal()


def short_text(text: str, most: int = 64) -> str:
    """Fit text into a DICOM string, which has no backslash or line break."""
    return re.sub(r"[\\\0-\x1f]+", " ", text).strip()[:most]
