"""RT Structure Sets, read back from the tags alone, and by plastimatch where it is installed."""

import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
from skimage.measure import points_in_poly

from voxwarp.runners import Segmenter
from voxwarp.runners.segment.files.dicom.rtstruct import outlines

from .. import phantoms, toys
from .series import VALUES, enhanced, image, mosaic, save, slices, uneven


def inside(polygons, shape):
    """How many of the polygons each pixel's centre lies in."""
    centres = np.indices(shape).reshape(2, -1).T
    return sum((points_in_poly(centres, p).reshape(shape) for p in polygons), np.zeros(shape, int))


@pytest.mark.parametrize("seed", range(4))
def test_outlines_enclose_each_pixel_once_and_no_hole(seed):
    random = np.random.default_rng(seed)
    for _ in range(25):
        mask = random.random(random.integers(1, 20, 2)) < random.uniform(0.2, 0.95)
        polygons = [corners[:, ::-1] - 0.5 for corners in outlines(mask)]
        np.testing.assert_array_equal(inside(polygons, mask.shape), mask)
        twice = (p[:, 0] @ np.roll(p[:, 1], 1) - p[:, 1] @ np.roll(p[:, 0], 1) for p in polygons)
        assert sum(map(abs, twice)) == 2 * mask.sum()


def drawn_labels(made, result):
    found, to_voxels = np.zeros_like(result.labels), np.linalg.inv(result.affine)
    for region in made.ROIContourSequence:
        for contour in region.ContourSequence:
            ras = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)) * (-1, -1, 1)
            index = nib.affines.apply_affine(to_voxels, ras)
            np.testing.assert_allclose(index[:, 2], plane := round(index[0, 2]), atol=1e-3)
            found[inside([index[:, :2]], found.shape[:2]) > 0, plane] = region.ReferencedROINumber
    return found


@pytest.mark.parametrize(
    "images",
    [
        slices,
        lambda: slices(step=(-3, 1, 0)),
        lambda: [enhanced(slices()[::-1])],
        lambda: [mosaic()],
    ],
    ids=["slices", "tilted", "enhanced", "mosaic"],
)
def test_the_same_voxels_on_the_images_that_it_names(tmp_path, bands, images):
    images = images()
    result = Segmenter(bands, format="rtstruct").segment(save(tmp_path / "scan", images))
    made = pydicom.dcmread(result.save(tmp_path / "out.dcm")["labels"])
    np.testing.assert_array_equal(drawn_labels(made, result), result.labels)
    assert [(r.ROINumber, r.ROIName) for r in made.StructureSetROISequence] == [
        *result.names.items()
    ]
    assert (made.StudyInstanceUID, made.FrameOfReferenceUID) == ("1.2.3", "1.2.4")
    sources = {item.SOPInstanceUID: item for item in images}
    for contour in made.ROIContourSequence[0].ContourSequence:
        (reference,) = contour.ContourImageSequence
        source = sources[reference.ReferencedSOPInstanceUID]
        if "ReferencedFrameNumber" in reference:
            frame = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
            source = frame.PlanePositionSequence[0]
        if "ImageType" not in source:  # A mosaic holds all slices.
            assert contour.ContourData[0] == pytest.approx(source.ImagePositionPatient[0])


def test_contours_lie_on_uneven_slices_themselves(tmp_path, bands):
    scan = save(tmp_path / "scan", uneven([0, 3, 6, 12, 18], [3, 3, 3, 6, 6]))
    Segmenter(bands, format="rtstruct").segment(scan).save(tmp_path / "out.dcm")
    contours = pydicom.dcmread(tmp_path / "out.dcm").ROIContourSequence[0].ContourSequence
    assert {round(10 - contour.ContourData[0], 3) for contour in contours} == {0, 3, 6, 12, 18}


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs plastimatch")
def test_plastimatch_reads_it(tmp_path, bands):
    axial = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.7, 0.9]}
    planes = [
        image(VALUES[..., i], (-20.3, 11, 3 * i), InstanceNumber=i + 1, **axial) for i in range(8)
    ]
    result = Segmenter(bands, format="rtstruct").segment(save(tmp_path / "scan", planes))
    files = result.save(tmp_path / "out.nii")
    options = ["--input", files["rtstruct"], "--fixed", files["labels"], "--prefix-format", "nii"]
    command = ["plastimatch", "convert", *options, "--output-prefix", tmp_path / "back"]
    subprocess.run(command, check=True, capture_output=True)
    for label, name in result.names.items():
        mask = phantoms.voxels(tmp_path / f"back/{name}.nii")
        np.testing.assert_array_equal(mask, toys.bands(VALUES) == label)


def test_the_command_and_a_cohort(tmp_path, segment, refused, bands, scan):
    assert "is not DICOM" in refused(scan, "-m", bands, "--format", "rtstruct", code=2)
    assert "seg or rtstruct" in refused(scan, "-m", bands, "--format", "stl", code=2)
    save(
        tmp_path / "study/a",
        slices(PatientSex="", SpecificCharacterSet="ISO_IR 100", PatientName="Jörg"),
    )
    save(tmp_path / "study/b", slices(VALUES * 0, series=2))
    assert "own slices" in refused(
        "study/a", "-m", bands, "--format=rtstruct", "--grid=model", code=2
    )
    assert segment("study/a", "-m", bands, "--format", "rtstruct").code == 0
    assert pydicom.dcmread("a_bands_rtstruct.dcm").PatientName == "Jörg"
    for kind, modality in (("rtstruct", "RTSTRUCT"), ("seg", "SEG")):
        if kind == "seg":
            pytest.importorskip("highdicom")  # It has no wheel for Python 3.14.
        assert segment("study", "-m", bands, "--format", kind, "-o", "study/out/").code == 0
        found = [
            pydicom.dcmread(path).Modality for path in tmp_path.glob(f"study/out/**/*_{kind}.dcm")
        ]
        assert found == [modality] * 2
