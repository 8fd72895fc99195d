"""DICOM SEG, read back from the standard's tags alone, and by dcmqi where it is installed."""

import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from voxwarp.configs import config_names, load_config
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.files.dicom.codes import coding_of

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
    seg = pydicom.dcmread(tmp_path / "out.dcm")
    assert not {"ReferencedSeriesSequence", "SourceImageSequence"} & {
        e.keyword for e in seg.iterall()
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("keyword", "given", "written"),
    [
        ("PatientSex", "male", "M"),
        ("PatientSex", "ANON", ""),
        ("StudyDate", "2020-01-02", "20200102"),
        ("StudyDate", "00000000", ""),
        ("PatientBirthDate", "ANON", ""),
        ("StudyTime", "12:30:00", "123000"),
        ("StudyTime", "REMOVED", ""),
        ("PatientAge", "45", "045Y"),
        ("PatientWeight", "ANON", None),
        ("PatientName", "Anonymous", "Anonymous"),
        ("PatientID", "9f" * 40, "9f" * 40),
        ("StudyInstanceUID", "9f" * 16, "9f" * 16),
        ("SeriesNumber", "XX", 1000),
        ("SOPClassUID", "1.2.826.0.1.3680043.8.498.1", pydicom.uid.SegmentationStorage),
    ],
)
def test_anonymised_tags_are_mended(tmp_path, bands, keyword, given, written):
    images, tag = slices(), pydicom.tag.Tag(keyword)
    for item in images:  # In a file without value types, any text can stand in any tag.
        item.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        item.add_new(tag, "UI" if keyword == "SOPClassUID" else "LT", given)
    result = Segmenter(bands).segment(save(tmp_path / "scan", images))
    assert_same(result.save(tmp_path / "out.dcm")["labels"], result)
    seg = pydicom.dcmread(tmp_path / "out.dcm")
    assert seg.get(keyword) == written
    referred = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    expected = {(pydicom.uid.MRImageStorage, item.SOPInstanceUID) for item in images}
    assert {(r.ReferencedSOPClassUID, r.ReferencedSOPInstanceUID) for r in referred} == expected


def test_slices_that_share_one_uid_are_not_referred_to(tmp_path, bands):
    result = Segmenter(bands).segment(save(tmp_path / "scan", slices(SOPInstanceUID="1.2.9")))
    assert_same(result.save(tmp_path / "out.dcm")["labels"], result)
    assert "can't refer to its slices" in result.warnings[-1]
    seg = pydicom.dcmread(tmp_path / "out.dcm")
    assert "ReferencedSOPInstanceUID" not in {element.keyword for element in seg.iterall()}


def test_segments_have_codes_and_sides(tmp_path):
    labels = '[segment.labels]\n1 = "Left-Hippocampus"\n2 = "kidney_cyst_right"'
    model = toys.model_folder(tmp_path / "m", labels=labels)
    Segmenter(model).segment(save(tmp_path / "scan", slices())).save(tmp_path / "out.dcm")
    found = [
        [element.value for element in segment.iterall() if element.keyword == "CodeValue"]
        for segment in pydicom.dcmread(tmp_path / "out.dcm").SegmentSequence
    ]
    assert found[0][0] == "91723000" and found[0][-2:] == ["5366008", "7771000"]
    assert found[1][:2] == ["64033007", "49755003"] and found[1][-2:] == ["367643001", "24028007"]


@pytest.mark.parametrize("model", config_names("segment"))
def test_every_built_in_structure_has_a_code_and_its_side(model):
    for name in load_config(model).tables["segment"]["labels"].values():
        coding = coding_of(name)
        assert coding.kind.meaning != "Tissue", name
        meanings = f"{coding.kind.meaning} {coding.side and coding.side.meaning}".lower()
        for side in ("left", "right"):
            assert (side in name.split("_") or f"-{side[0]}h-" in name) == (side in meanings), name


@pytest.mark.parametrize(
    ("name", "meanings"),
    [
        ("ctx-lh-entorhinal", ["Entorhinal Cortex", "Left", None]),
        ("right_insula", ["Insula", "Right", None]),
        ("ctx_rh_superiorfrontal", ["Cerebral cortex", "Right", "Frontal lobe"]),
        ("vertebrae_T12", ["T12 vertebra", None, None]),
        ("left blob", ["Tissue", None, None]),
    ],
)
def test_codes_of_names(name, meanings):
    coding = coding_of(name)
    assert [code and code.meaning for code in (coding.kind, coding.side, coding.region)] == meanings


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
