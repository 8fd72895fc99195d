"""DICOM as scanners and archives save it. The right place of each voxel comes from its tags."""

import gzip
import shutil
import subprocess
import zipfile

import nibabel as nib
import numpy as np
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from voxwarp._common.errors import InputError
from voxwarp.runners.segment.files import names, read_scan, source_files
from voxwarp.runners.segment.files.dicom import sources

from .series import (
    STEP,
    VALUES,
    assert_in_place,
    enhanced,
    image,
    mosaic,
    save,
    slices,
    uneven,
)

AXIAL = [1, 0, 0, 0, 1, 0]


@pytest.fixture(params=["folder", "enhanced file"])
def saved(request, tmp_path):
    """Saves images in a shuffled order, either way."""

    def run(images):
        if request.param == "folder":
            return save(tmp_path / "scan", images)
        order = np.random.RandomState(2).permutation(len(images))
        return save(tmp_path / "scan.dcm", enhanced([images[index] for index in order]))

    return run


def check(path, expected=VALUES, step=STEP, series=None):
    scan = read_scan(path, series=series)
    assert_in_place(scan.channels[0].read(), scan.affine, expected, step)
    return scan.warnings


def refusal(path, series=None):
    with pytest.raises(InputError) as caught:
        read_scan(path, series=series)
    assert str(caught.value).startswith(str(path))
    return str(caught.value)


def scaled(step=STEP):
    """Each slice has a slope and an intercept of its own."""
    images = slices(step=step)
    for index, item in enumerate(images):
        item.RescaleSlope, item.RescaleIntercept = 2.0 ** (index % 4 - 1), -8 * index
        stored = (VALUES[..., index] - item.RescaleIntercept) / item.RescaleSlope
        item.PixelData = stored.astype("<i2").T.tobytes()
    return images


@pytest.mark.parametrize("step", [(-3, 0, 0), (3, 0, 0), (-3, 1, 0)])  # the last: a tilted gantry
def test_each_frame_is_placed_and_scaled_by_its_own_tags(saved, step):
    assert check(saved(scaled(step)), step=step) == []


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="needs dcm2niix")
@pytest.mark.parametrize(
    "made", [scaled, lambda: enhanced(slices()), mosaic, lambda: mosaic(-STEP)]
)
def test_dcm2niix_agrees(tmp_path, made):
    images = made()
    folder = save(tmp_path / "scan", images if isinstance(images, list) else [images])
    subprocess.run(["dcm2niix", "-f", "peer", "-o", tmp_path, folder], check=True)
    scan, peer = read_scan(folder), nib.as_closest_canonical(nib.load(tmp_path / "peer.nii"))
    ours = nib.as_closest_canonical(nib.Nifti1Image(scan.channels[0].read(), scan.affine))
    np.testing.assert_allclose(ours.affine, peer.affine, atol=1e-3)
    np.testing.assert_array_equal(ours.get_fdata(), peer.get_fdata())


@pytest.mark.parametrize(
    "syntax",
    [
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
    ],
)
def test_transfer_syntaxes(tmp_path, syntax):
    if syntax == uid.JPEGLSLossless:
        pytest.importorskip("jpeg_ls")  # only to write it
    images = [*scaled(), enhanced(scaled()[::-1])]
    for item in images:
        if syntax.is_compressed:
            item.compress(syntax)
        item.file_meta.TransferSyntaxUID = syntax
    assert check(save(tmp_path / "scan", images[:-1])) == []
    assert check(save(tmp_path / "scan.dcm", images[-1])) == []


def test_a_shared_slope_and_unused_bits(saved):
    images = slices(VALUES // 4, RescaleSlope=4, RescaleIntercept=-1024)
    assert check(saved(images), VALUES - 1024) == []


def test_frames_with_top_level_tags_only(tmp_path):
    assert check(save(tmp_path / "a.dcm", image(VALUES, SpacingBetweenSlices=3))) == []
    backwards = save(tmp_path / "b.dcm", image(VALUES, SpacingBetweenSlices=-2))
    assert check(backwards, step=(2, 0, 0)) == []
    (warning,) = check(save(tmp_path / "c.dcm", image(VALUES)))
    assert "how far apart" in warning and "3 mm is assumed" in warning
    assert "film" in refusal(save(tmp_path / "d.dcm", image(VALUES, FrameTime=40)))


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("PixelSpacing", "no pixel spacing; 1 mm is assumed"),
        ("ImageOrientationPatient", "no orientation"),
        ("ImagePositionPatient", "no position"),
    ],
)
def test_what_is_assumed_is_said(saved, tag, words):
    scan = read_scan(saved(slices(step=(0, 0, 3) if "Orient" in tag else STEP, **{tag: None})))
    assert scan.shape == VALUES.shape and scan.spacing[2] == pytest.approx(3)
    assert words in scan.warnings[0]


def test_copies_count_once_but_other_pixels_do_not(tmp_path):
    images = slices()
    assert check(save(tmp_path / "a", [*images, *images[2:5], slices()[0]])) == []
    assert "one position" in refusal(save(tmp_path / "b", [*images, slices(VALUES + 1)[3]]))


def test_one_uid_for_all_files_loses_none(tmp_path):
    assert check(save(tmp_path / "a", slices(SOPInstanceUID="1.2", InstanceNumber=None))) == []


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": AXIAL},
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"series": 9},
        {"series": 9, "ImagePositionPatient": None},
        {"PixelSpacing": [5, 5]},
    ],
)
def test_scouts_are_left_out_with_a_word(tmp_path, tags):
    (warning,) = check(save(tmp_path / "a", [image(VALUES[..., 3], **tags), *slices()]))
    assert "left out" in warning


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"EchoTime": 5}, {"EchoTime": 10}, "echo 10 ms"),
        ({"ImageType": ["ORIGINAL", "M"]}, {"ImageType": ["ORIGINAL", "P"]}, "ORIGINAL P"),
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}, "acquisition 2"),
        ({}, {"first": 9}, "repeat 2"),
    ],
)
def test_a_series_of_several_volumes(tmp_path, first, second, words):
    folder = save(tmp_path / "a", [*slices(**first), *slices(VALUES + 1, **{"first": 9} | second)])
    for series in (None, "1"):
        assert f"1:2 'protocol 1' ({words}, 14x12x8)" in refusal(folder, series)
    assert check(folder, series="1:1") == []
    assert check(folder, VALUES + 1, series="protocol 1:2") == []
    assert "has no series '1:3'" in refusal(folder, "1:3")


def test_echoes_in_one_file(saved):
    path = saved(
        [*slices(EffectiveEchoTime=5.0), *slices(VALUES + 1, first=9, EffectiveEchoTime=9.5)]
    )
    key = refusal(path).partition(" 'protocol 1' (echo 9.5 ms")[0][-3:]
    assert check(path, VALUES + 1, series=key) == []


def test_phases_at_other_positions_are_not_shuffled_together(tmp_path):
    later = slices(VALUES + 1, first=9, AcquisitionNumber=2)
    for item in later:
        item.ImagePositionPatient[0] += 0.7
    folder = save(tmp_path / "a", [*slices(AcquisitionNumber=1), *later])
    assert "holds 2 volumes" in refusal(folder)
    assert check(folder, series="1:1") == []


def test_interleaved_packages_are_one_volume(tmp_path):
    images = slices()
    for index, item in enumerate(images):
        item.AcquisitionNumber = index % 2
    assert check(save(tmp_path / "a", images)) == []


def test_an_echo_with_a_missing_file_is_refused(tmp_path):
    images = [*slices(EchoTime=5), *slices(first=9, EchoTime=10)]
    folder = save(tmp_path / "a", images[:11] + images[12:])
    assert check(folder, series="1:1") == []
    assert "is one missing" in refusal(folder, "1:2")


HEAD_CT = [0, 3, 6, 9, 12, 18, 24, 30, 36], [3] * 5 + [6] * 4


@pytest.mark.parametrize("tags", [{}, {"InstanceNumber": None}, {"SliceThickness": None}])
def test_uneven_slices_are_resampled(saved, tags):
    expected = VALUES[..., :1] + 30 * np.arange(13)
    (warning,) = check(saved(uneven(*HEAD_CT, **tags)), expected)
    assert "3 to 6 mm apart; they are resampled to 13 even slices of 3 mm" in warning


def test_a_slight_change_of_distance_does_not_add_up(tmp_path):
    heights = np.cumsum([0] + [3] * 10 + [3.2] * 15)
    expected = VALUES[..., :1] + 30 * np.arange(27)
    assert check(save(tmp_path / "a", uneven(heights.round(1) + 1e-6, [3] * 26)), expected)


@pytest.mark.parametrize("numbers", [{}, {"InstanceNumber": None}])
@pytest.mark.parametrize("lost", [[2], [4], [5], [7], [1, 2], [6, 7]])
def test_a_missing_file_is_refused(tmp_path, lost, numbers):
    kept = [item for i, item in enumerate(uneven(*HEAD_CT, **numbers)) if i not in lost]
    assert "is one missing after" in refusal(save(tmp_path / "a", kept))


def test_a_hole_is_noticed_in_files_that_were_numbered_anew(saved):
    assert "is one missing" in refusal(saved(uneven([0, 3, 6, 12, 15], [3] * 5)))


def test_slices_out_of_line_are_refused(tmp_path):
    images = slices()
    images[3].ImagePositionPatient[1] += 4
    assert "not in line" in refusal(save(tmp_path / "a", images))


@pytest.mark.parametrize("step", [STEP, -STEP])
def test_mosaics(tmp_path, step):
    made = mosaic(step)
    assert check(save(tmp_path / "a.dcm", made), step=step) == []
    made.remove_private_tags()
    assert "is a Siemens mosaic" in refusal(save(tmp_path / "b.dcm", made))


@pytest.mark.parametrize("implicit", [False, True])
def test_files_without_preamble_or_suffix(tmp_path, implicit):
    for index, item in enumerate(slices()):
        del item.file_meta
        item.save_as(tmp_path / f"IM{index}", implicit_vr=implicit, little_endian=True)
    (tmp_path / "README").write_text("Not an image. " * 20)
    assert check(tmp_path) == []
    assert len(source_files(tmp_path)) == 8


@pytest.mark.parametrize("name", ["{}.IMG", "{}.dcm.gz"])
def test_other_names(tmp_path, name):
    for path in list(save(tmp_path, slices()).iterdir()):
        data = path.read_bytes()
        path.with_name(name.format(path.stem)).write_bytes(
            gzip.compress(data) if "gz" in name else data
        )
        path.unlink()
    assert check(tmp_path) == []


def zipped(path, folder, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, f"study/series/{file.stem}")
            archive.writestr(f"__MACOSX/study/._{file.name}", b"finder")
        archive.writestr("study/report.txt", "Nothing abnormal.")
    return path


def test_zips(tmp_path, monkeypatch):
    folder = save(tmp_path / "a", slices())
    path = zipped(tmp_path / "a.ZIP", folder)
    assert check(path) == [] and names.stem_of(path) == "a"
    assert "Deflate" in refusal(zipped(tmp_path / "b.zip", folder, zipfile.ZIP_BZIP2))
    (tmp_path / "cut.zip").write_bytes(path.read_bytes()[:-900])
    assert "cut short" in refusal(tmp_path / "cut.zip")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.dcm", bytes(5_000_000))
    monkeypatch.setattr(sources, "_ANY_RATIO_BYTES", 1_000_000)
    assert "the limit for a zip" in refusal(path)


def test_a_disc(tmp_path):
    disc = FileSet()
    visit = {"PatientID": "1", "StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1"}
    for item in (*slices(**visit), *slices(VALUES + 1, series=2, **visit)):
        disc.add(item)
    disc.write(tmp_path / "disc")
    for path in sorted((tmp_path / "disc").rglob("*"), reverse=True):  # as Linux mounts it
        path.rename(path.with_name(path.name.lower()))
    index = tmp_path / "disc/dicomdir"
    assert "holds 2 series" in refusal(index) and names.stem_of(index) == "disc"
    assert check(index, VALUES + 1, series="2") == check(index.parent, series="1") == []
    assert len(source_files(index)) == 17
    source_files(index)[4].unlink()
    assert "is one missing" in refusal(index, "1")


@pytest.mark.parametrize("length", [0, 100, 140, 400, -200])
def test_a_file_cut_short_is_never_passed_over_in_silence(tmp_path, length):
    folder = save(tmp_path / "a", slices()[:-1])
    last = save(folder / "last.dcm", slices()[-1])
    last.write_bytes(last.read_bytes()[:length])
    try:
        assert "last.dcm" in read_scan(folder).warnings[0]
    except InputError as error:
        assert "last.dcm" in str(error)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Rows": 60000, "Columns": 60000}, "the limit is"),
        ({"NumberOfFrames": 2_000_000_000}, "the limit is"),
        ({"NumberOfFrames": 9}, "truncated"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "not two directions"),
        ({"PixelSpacing": [1]}, "PixelSpacing is not 2 numbers"),
        ({"PhotometricInterpretation": "RGB"}, "colour"),
    ],
)
def test_false_tags(tmp_path, tags, cause):
    assert cause in refusal(save(tmp_path / "a.dcm", image(VALUES, **tags)))
