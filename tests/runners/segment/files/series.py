"""Made-up DICOM: one oblique phantom, saved in the ways that scanners save it."""

import struct

import nibabel as nib
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

ROW, COLUMN = np.array([0, 0.6, 0.8]), np.array([0, 0.8, -0.6])
AXES = np.array([ROW * 0.5, COLUMN * 2])
CORNER = np.array([10.0, 20, 30])
STEP = np.array([-3.0, 0, 0])
VALUES = np.random.RandomState(0).randint(0, 300, (14, 12, 8)).astype(np.int16) * 4

_GROUPS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "MREchoSequence": ["EffectiveEchoTime"],
}


def image(pixels, position=CORNER, series=1, **tags):
    """`pixels` are columns by rows, and by frames. A tag given as None is left out."""
    made = Dataset()
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    usual = {
        "SOPClassUID": uid.MRImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "Modality": "MR",
        "StudyInstanceUID": "1.2.3",
        "FrameOfReferenceUID": "1.2.4",
        "SeriesInstanceUID": f"1.2.3.{series}",
        "SeriesNumber": series,
        "SeriesDescription": f"protocol {series}",
        "ImagePositionPatient": np.round(position, 4).tolist(),
        "ImageOrientationPatient": [*ROW.tolist(), *COLUMN.tolist()],
        "PixelSpacing": [2, 0.5],
        "SliceThickness": 3,
        "Columns": pixels.shape[0],
        "Rows": pixels.shape[1],
        "NumberOfFrames": pixels.shape[2] if pixels.ndim == 3 else None,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    made.update({key: value for key, value in (usual | tags).items() if value is not None})
    made.add_new("PixelData", "OW", pixels.astype("<i2").T.tobytes())
    return made


def slices(values=VALUES, step=STEP, first=1, **tags):
    return [
        image(values[..., i], CORNER + np.multiply(step, i), **{"InstanceNumber": first + i} | tags)
        for i in range(values.shape[2])
    ]


def uneven(heights, thickness, **tags):
    """Values that rise evenly with height, so that interpolation gives them back."""
    return [
        image(
            VALUES[..., 0] + 10 * height,
            CORNER + STEP / 3 * height,
            **{"InstanceNumber": index + 1, "SliceThickness": thick} | tags,
        )
        for index, (height, thick) in enumerate(zip(heights, thickness, strict=True))
    ]


def enhanced(images):
    """The same images as the frames of one file."""
    moved = dict.fromkeys(key for keys in _GROUPS.values() for key in keys)
    pixels = np.stack([item.pixel_array.T for item in images], axis=-1)
    made = image(pixels, SOPClassUID=uid.EnhancedMRImageStorage, InstanceNumber=1, **moved)
    made.SharedFunctionalGroupsSequence, made.PerFrameFunctionalGroupsSequence = [Dataset()], []
    for item in images:
        made.PerFrameFunctionalGroupsSequence.append(frame := Dataset())
        for group, keys in _GROUPS.items():
            inner = Dataset()
            inner.update({key: item.get(key) for key in keys if key in item})
            alike = all(other.get(key) == item.get(key) for other in images for key in keys)
            if inner:
                setattr(made.SharedFunctionalGroupsSequence[0] if alike else frame, group, [inner])
    return made


def mosaic(step=STEP):
    """As Siemens saves it: 3x3 tiles, placed as one slice of that size around the same centre."""
    tiles = np.pad(VALUES, [(0, 0), (0, 0), (0, 1)]).reshape(14, 12, 3, 3)
    pixels = tiles.transpose(3, 0, 2, 1).reshape(42, 36)
    made = image(
        pixels,
        CORNER - np.array([14, 12]) @ AXES,
        ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
        SpacingBetweenSlices=3,
        Manufacturer="SIEMENS",
    )
    fields = {
        "NumberOfImagesInMosaic": ("US", [8]),
        "SliceNormalVector": ("FD", np.divide(step, 3)),
        "AcquisitionMatrixText": ("SH", ["12p*14"]),
    }
    header = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, (kind, values) in fields.items():
        header += struct.pack(
            "<64si4s3i", name.encode(), len(values), kind.encode(), 0, len(values), 77
        )
        for value in values:
            header += struct.pack("<4i16s", 16, 16, 77, 16, str(value).encode())
    made.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    return made


def save(path, images):
    """One image as a file; or many in a folder, under names in no useful order."""
    if isinstance(images, Dataset):
        images.save_as(path, enforce_file_format=True)
        return path
    path.mkdir(parents=True, exist_ok=True)
    for index, item in zip(np.random.RandomState(1).permutation(len(images)), images, strict=True):
        save(path / f"{index:02}.dcm", item)
    return path


def assert_in_place(array, affine, expected=VALUES, step=STEP):
    """Every expected voxel is where the tags put it in RAS, and there are no others."""
    index = np.indices(expected.shape).reshape(3, -1).T
    ras = (index @ np.array([*AXES, step]) + CORNER) * (-1, -1, 1)
    found = nib.affines.apply_affine(np.linalg.inv(affine), ras)
    np.testing.assert_allclose(found, found.round(), atol=2e-3)
    assert array.size == expected.size and found.min() > -0.5
    np.testing.assert_allclose(
        array[tuple(found.round().astype(int).T)], expected.ravel(), atol=1e-3
    )
