"""DICOM that other programs wrote, through the command."""

import locale

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from voxwarp._common.errors import InputError
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.files import read_scan

from .. import phantoms, toys
from . import series

VALUES = np.asarray(phantoms.mri((14, 12, 8)).dataobj)
ROW, COLUMN = np.array([0, 0.6, 0.8]), np.array([0, 0.8, -0.6])
CORNER = np.array([10, 20, 30])


def write_series(folder, number=1, step=(-3, 0, 0), skip=()):
    """Oblique sagittal slices, under names and instance numbers in the wrong order."""
    folder.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index in set(range(VALUES.shape[2])) - set(skip):
        image = sitk.GetImageFromArray(VALUES[:, :, index].T)
        image.SetSpacing((0.5, 2.0))
        tags = {
            "0008|0060": "CT",
            "0008|103e": f"protocol {number}",
            "0020|000e": f"1.2.3.{number}",
            "0020|0011": str(number),
            "0020|0013": str(index * 3 % 8),
            "0020|0032": "\\".join(map(str, np.multiply(step, index) + CORNER)),
            "0020|0037": "\\".join(map(str, (*ROW, *COLUMN))),
        }
        for key, value in tags.items():
            image.SetMetaData(key, value)
        writer.SetFileName(str(folder / f"{number}-{index * 5 % 8}.dcm"))
        chosen = locale.setlocale(locale.LC_ALL)
        writer.Execute(image)
        locale.setlocale(locale.LC_ALL, chosen)  # ITK's DICOM writer leaves it at "C"
    return folder


def test_real_series_agrees_with_another_converter(shared):
    """The stored labels' grid is what dicom2nifti made of these files."""
    folder = shared / "volumes/body/ct_dicom"
    scan, other = read_scan(folder), nib.load(shared / "volumes/body/ct_dicom_totalseg_fast.nii.gz")
    ours = nib.as_closest_canonical(nib.Nifti1Image(scan.channels[0].read(), scan.affine))
    other = nib.as_closest_canonical(other)
    np.testing.assert_allclose(ours.affine, other.affine, atol=1e-3)
    liver = ours.get_fdata()[other.get_fdata() == 5]
    assert 40 < np.percentile(liver, 10) < np.percentile(liver, 90) < 150


@pytest.mark.parametrize("step", [(-3, 0, 0), (3, 0, 0), (-3, 1, 0)])  # the last: a tilted gantry
def test_each_voxel_is_where_the_tags_put_it(tmp_path, bands, step):
    result = Segmenter(bands).segment(write_series(tmp_path, step=step))
    index = np.indices(VALUES.shape).reshape(3, -1).T
    lps = index @ np.array([ROW * 0.5, COLUMN * 2, step]) + CORNER
    found = nib.affines.apply_affine(np.linalg.inv(result.image.affine), lps * (-1, -1, 1))
    np.testing.assert_allclose(found, found.round(), atol=1e-3)
    labels = result.labels[tuple(found.round().astype(int).T)]
    np.testing.assert_array_equal(labels, toys.bands(VALUES).ravel())


def test_several_series_are_named_and_one_can_be_chosen(tmp_path, segment, refused, bands):
    write_series(write_series(tmp_path / "study"), 7, skip=(6, 7))
    line = refused("study", "-m", bands)
    assert "1 'protocol 1' (8 files" in line and "7 'protocol 7' (6 files" in line
    for choice in ("7", "protocol 7", "1.2.3.7"):
        done = segment("study", "-m", bands, "--series", choice, "--json")
        assert done.json["input"]["shape"] == [14, 12, 6]


def test_broken_series_are_refused(tmp_path, refused, bands):
    assert "is one missing" in refused(write_series(tmp_path / "gap", skip=[3]), "-m", bands)
    assert "one position" in refused(write_series(tmp_path / "time", step=(0, 0, 0)), "-m", bands)
    file = write_series(tmp_path / "cut") / "1-4.dcm"
    assert "give the folder" in refused(file, "-m", bands)
    file.write_bytes(file.read_bytes()[:-200])
    assert "1-4.dcm" in refused("cut", "-m", bands)


@pytest.mark.parametrize("name", ["a.dcm", "a.IMA"])
def test_a_result_is_named_without_the_files_suffix(tmp_path, segment, bands, name):
    series.save(tmp_path / name, series.enhanced(series.slices()))
    assert segment(name, "-m", bands, "--json").json["output"] == "a_bands.nii.gz"
    assert segment(name, "-m", bands, "-o", "out/").code == 0
    assert (tmp_path / "out/a_bands.nii.gz").exists()


def test_python_is_told_of_arguments_and_the_command_of_flags(tmp_path, refused, bands):
    for number in (1, 2):
        folder = write_series(tmp_path / "two", number)
    with pytest.raises(InputError, match="choose one with series: "):
        Segmenter(bands).segment(folder)
    assert "choose one with --series: " in refused(folder, "-m", bands)
