"""DICOM SEG, read back from the standard's tags alone, and by dcmqi where it is installed."""

import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from voxwarp.runners import Segmenter

from .. import toys
from .series import STEP, VALUES, assert_in_place, enhanced, image, mosaic, save, slices, uneven

pytest.importorskip("highdicom")

LABELS = toys.bands(VALUES)
SCANS = {
    "slices": slices,
    "enhanced": lambda: enhanced(slices()[::-1]),
    "an enhanced file for each slice": lambda: [enhanced([item]) for item in slices()],
    "top-level tags": lambda: image(VALUES, SpacingBetweenSlices=3),
    "mosaic": mosaic,
    "no thickness": lambda: slices(SliceThickness=None),
}


def marked_points(path):
    """For each segment's label, the RAS places of its pixels."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    directions = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = directions[::-1] * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    labels = {s.SegmentNumber: int(s.SegmentDescription.split()[1]) for s in seg.SegmentSequence}
    points = {label: [] for label in labels.values()}
    for groups, frame in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        lps = np.argwhere(frame) @ steps + groups.PlanePositionSequence[0].ImagePositionPatient
        number = (
            (groups if len(labels) > 1 else shared)
            .SegmentIdentificationSequence[0]
            .ReferencedSegmentNumber
        )
        points[labels[number]].extend(lps * (-1, -1, 1))
    return points


def assert_same(path, result):
    found = np.zeros_like(result.labels)
    for label, points in marked_points(path).items():
        index = nib.affines.apply_affine(np.linalg.inv(result.affine), points)
        np.testing.assert_allclose(index, index.round(), atol=2e-3)
        found[tuple(index.round().astype(int).T)] = label
    np.testing.assert_array_equal(found, result.labels)


@pytest.mark.parametrize("kind", SCANS)
def test_the_same_voxels_in_the_same_place(tmp_path, bands, kind):
    images = SCANS[kind]()
    images = images if isinstance(images, list) else [images]
    result = Segmenter(bands).segment(save(tmp_path / "scan", images))
    files = result.save(tmp_path / "out.dcm")
    assert files["volumes"].name == "out_volumes.csv"
    assert_in_place(result.labels, result.affine, LABELS)
    assert_same(files["labels"], result)
    seg = pydicom.dcmread(files["labels"])
    (series,) = seg.ReferencedSeriesSequence
    assert (series.SeriesInstanceUID, seg.FrameOfReferenceUID) == ("1.2.3.1", "1.2.4")
    referred = {item.ReferencedSOPInstanceUID for item in series.ReferencedInstanceSequence}
    assert referred == {item.SOPInstanceUID for item in images}
    assert [s.SegmentLabel for s in seg.SegmentSequence] == list(result.names.values())


def test_each_frame_names_the_image_that_it_lies_on(tmp_path, bands):
    images = slices(step=(-3, 1, 0), SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg")
    result = Segmenter(bands, labels="bright").segment(save(tmp_path / "scan", images))
    assert_same(result.save(tmp_path / "out.dcm")["labels"], result)
    seg = pydicom.dcmread(tmp_path / "out.dcm")
    assert seg.PatientName == "Müller^Jörg"
    places = {item.SOPInstanceUID: item.ImagePositionPatient for item in images}
    for groups in seg.PerFrameFunctionalGroupsSequence:
        source = groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        assert groups.PlanePositionSequence[0].ImagePositionPatient == places[source]


def test_resampled_slices(tmp_path, bands):
    scan = save(tmp_path / "scan", uneven([0, 3, 6, 12, 18], [3, 3, 3, 6, 6]))
    result = Segmenter(bands).segment(scan)
    assert_same(result.save(tmp_path / "out.dcm")["labels"], result)


def test_nothing_found(tmp_path, bands):
    Segmenter(bands).segment(save(tmp_path / "scan", slices(VALUES * 0))).save(tmp_path / "out.dcm")
    assert not any(marked_points(tmp_path / "out.dcm").values())


@pytest.mark.skipif(not shutil.which("segimage2itkimage"), reason="needs dcmqi")
@pytest.mark.parametrize("kind", ["slices", "mosaic"])
def test_dcmqi_reads_it(tmp_path, bands, kind):
    Segmenter(bands).segment(save(tmp_path / "scan", SCANS[kind]())).save(tmp_path / "out.dcm")
    options = ["--inputDICOM", tmp_path / "out.dcm", "--outputDirectory", tmp_path, "-t", "nii"]
    subprocess.run(["segimage2itkimage", *options], check=True, capture_output=True)
    for label in (1, 2):
        mask = nib.load(tmp_path / f"{label}.nii.gz")
        assert_in_place(mask.get_fdata() > 0, mask.affine, label == LABELS, STEP)


def test_what_is_refused(tmp_path, segment, refused, bands, scan):
    assert "is not DICOM" in refused(scan, "-m", bands, "-o", "out.dcm", code=2)
    save(tmp_path / "series", slices())
    assert segment("series", "-m", bands, "-o", "series/03.nii").code == 0
    assert "the scan itself" in refused("series", "-m", bands, "-o", "series/03.dcm", code=2)
    for _ in range(2):  # its own earlier result may be replaced, and is no part of the scan
        done = segment("series", "-m", bands, "-o", "series/seg.dcm")
        assert done.code == 0 and "left out" not in done.err


def test_a_real_series_whose_uids_were_blanked(tmp_path, bands, shared):
    result = Segmenter(bands, labels="bright").segment(shared / "volumes/body/ct_dicom")
    assert_same(result.save(tmp_path / "out.dcm")["labels"], result)
    assert "has no StudyInstanceUID or SeriesInstanceUID;" in result.warnings[-1]


def test_a_tilted_series_is_sent_to_a_format_that_itk_reads(tmp_path, segment, bands):
    save(tmp_path / "series", slices(step=(-3, 1, 0)))
    done = segment("series", "-m", bands, "-o", "out.nii.gz", "--json")
    assert ".seg.nrrd" in done.err and ".seg.nrrd" in done.json["warnings"][-1]
    assert "sheared" not in segment("series", "-m", bands, "-o", "out.seg.nrrd").err
    back = sitk.ReadImage(tmp_path / "out.seg.nrrd")
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(back.GetDirection(), (3, 3)) * back.GetSpacing()
    affine[:3, 3] = back.GetOrigin()
    assert_in_place(
        sitk.GetArrayFromImage(back).T, np.diag([-1, -1, 1, 1]) @ affine, LABELS, (-3, 1, 0)
    )
