"""Decodes a file's frames. pydicom reads plain ones, and GDCM compressed ones."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pydicom import FileMetaDataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.utils import iter_pixels

from ..itk import simple_itk
from .sources import File, Reader
from .tags import item_of

_DESCRIPTION = (
    "SamplesPerPixel", "Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit",
    "PixelRepresentation",
)  # fmt: skip
_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_NEEDED = (*_DESCRIPTION, *_DATA, "NumberOfFrames", "PhotometricInterpretation")


def frames(reader: Reader, file: File, wanted: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Yield the stored values of the frames `wanted`, which must ascend, as rows by columns."""
    dataset = reader.dataset(file, specific_tags=_NEEDED)
    if not any(keyword in dataset for keyword in _DATA):
        raise ValueError("it ends before its last pixel")
    if not dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        yield from iter_pixels(dataset, indices=wanted, raw=True)
        return
    count, chosen = int(dataset.get("NumberOfFrames") or 1), set(wanted)
    for index, data in enumerate(generate_frames(dataset.PixelData, number_of_frames=count)):
        if index in chosen:
            yield _decode(file, dataset, data)


def _decode(file: File, dataset: Any, data: bytes) -> NDArray[Any]:
    """Decode a frame with SimpleITK.

    It has every codec, but reads only files and scales them by its own rules. So it gets a file
    with one frame and no tag that it could act on.
    """
    itk = simple_itk(file.path)
    bare = item_of(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2")
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax = dataset.file_meta.TransferSyntaxUID
    bare.update({keyword: dataset[keyword].value for keyword in _DESCRIPTION})
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.add_new("PixelData", "OB", encapsulate([data]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.dcm")
        bare.save_as(path, enforce_file_format=True)
        try:
            return itk.GetArrayFromImage(itk.ReadImage(str(path), imageIO="GDCMImageIO"))[0]
        except RuntimeError:
            raise ValueError(f"its pixels are damaged, or {syntax.name} is not supported") from None
