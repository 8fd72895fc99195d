"""Units, pairs, what a header leaves out, and images in memory."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from voxwarp._common.errors import InputError
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.files import read_scan, source_files

from .. import phantoms, toys
from .series import VALUES

IMAGE = phantoms.image(VALUES, (1.5, 2, 2.5), "PIL")
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 14 12 8\nendian: little\nencoding: raw\n{}\n\n"
MHA = "NDims = 3\nDimSize = 14 12 8\nElementType = MET_SHORT\n{}\nElementDataFile = LOCAL\n"
LPS = "space: left-posterior-superior\nspace directions: (10,0,0) (0,20,0) (0,0,30)\n"
META = "TransformMatrix = 1 0 0 0 1 0 0 0 1\nElementSpacing = 10 20 30\nOffset = 10 0 0\n"


@pytest.mark.parametrize(
    ("name", "fields", "spacing", "warnings"),
    [
        ("a.nrrd", LPS + 'space units: "um" "µm" "microns"', (0.01, 0.02, 0.03), []),
        ("a.nrrd", LPS + 'space units: "cm" "m" "mm"', (100, 20000, 30), []),
        ("a.nrrd", LPS + 'space units: "pixel" "pixel" "pixel"', (10, 20, 30), ["'pixel'"]),
        ("a.nrrd", 'spacings: 1 2 3\nunits: "cm" "cm" "cm"', (10, 20, 30), ["no orientation"]),
        ("a.nrrd", "# nothing", (1, 1, 1), ["no orientation", "no spacing"]),
        (
            "a.nrrd",
            LPS.replace("space: left-posterior-superior", "space dimension: 3").strip(),
            (10, 20, 30),
            ["no orientation"],
        ),
        ("a.mha", META + "DistanceUnits = um", (0.01, 0.02, 0.03), []),
        ("a.mha", META.strip(), (10, 20, 30), []),
        ("a.mha", "Comment = none", (1, 1, 1), ["no orientation", "no spacing"]),
    ],
)
def test_units_and_assumptions(tmp_path, name, fields, spacing, warnings):
    header = (NRRD if "nrrd" in name else MHA).format(fields)
    (tmp_path / name).write_bytes(header.encode() + VALUES.T.tobytes())
    scan = read_scan(tmp_path / name)
    np.testing.assert_allclose(scan.spacing, spacing)
    np.testing.assert_array_equal(scan.channels[0].read(), VALUES)
    assert all(words in text for words, text in zip(warnings, scan.warnings, strict=True))
    if "Offset" in fields:
        assert scan.affine[0, 3] == pytest.approx(-spacing[0])


def test_a_nibabel_image_keeps_its_unit_when_its_affine_is_changed():
    image = nib.Nifti1Image(VALUES, np.eye(4))
    image.header.set_xyzt_units("micron")
    image.affine[:3, :3] *= 500
    assert read_scan(image).spacing == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair])
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_nifti_pairs(tmp_path, bands, kind, ending):
    values = VALUES.copy()
    values[0, 0, 0] = -29921  # the bytes with which gzip starts
    kind(values, IMAGE.affine).to_filename(tmp_path / f"a.img{ending}")
    pair = [tmp_path / f"a.hdr{ending}", tmp_path / f"a.img{ending}"]
    for path in pair:
        result = Segmenter(bands).segment(path)
        saved = nib.load(result.save(tmp_path / "b.nii")["labels"])
        np.testing.assert_array_equal(saved.dataobj, toys.bands(values))
        np.testing.assert_allclose(saved.affine, IMAGE.affine)
        assert result.warnings == [] and source_files(path) == pair
    pair[1].write_bytes(pair[1].read_bytes()[:-99])
    with pytest.raises(InputError, match="truncated"):
        read_scan(pair[0])
    pair[1].unlink()
    with pytest.raises(InputError, match=r"a\.img is missing"):
        read_scan(pair[0])


def test_analyze_has_units_and_a_scale_but_no_orientation(tmp_path):
    image = nib.Spm2AnalyzeImage(VALUES / 8, None, dtype=np.int16)
    image.header.set_zooms((100, 200, 300))
    image.header["vox_units"] = b"um"
    image.to_filename(tmp_path / "a.hdr")
    for source in (tmp_path / "a.hdr", nib.load(tmp_path / "a.hdr")):
        scan = read_scan(source)
        np.testing.assert_allclose(scan.spacing, (0.1, 0.2, 0.3))
        np.testing.assert_allclose(scan.channels[0].read(), VALUES / 8, atol=0.01)
        assert "left and right may be swapped" in scan.warnings[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_detached_header_names_its_voxels(tmp_path, newline):
    (tmp_path / "voxels.bin").write_bytes(VALUES.T.tobytes())
    (tmp_path / "a.nhdr").write_text(NRRD.format(LPS + "data file: voxels.bin"), newline=newline)
    assert read_scan(tmp_path / "a.nhdr").warnings == []
    assert source_files(tmp_path / "a.nhdr") == [tmp_path / "a.nhdr", tmp_path / "voxels.bin"]


def test_a_simpleitk_image(tmp_path, bands):
    image = sitk.ReadImage(phantoms.saved(tmp_path / "a.nii", IMAGE))
    result = Segmenter(bands).segment(image)
    np.testing.assert_array_equal(result.labels, toys.bands(VALUES))
    np.testing.assert_allclose(result.affine, IMAGE.affine, atol=1e-5)
    scan = read_scan(image)
    image[0, 0, 0] = 7
    del image
    np.testing.assert_array_equal(scan.channels[0].read(), VALUES)
    for wrong, cause in (
        (sitk.Image([9, 9], sitk.sitkUInt8), "2D"),
        (sitk.Image([9] * 3, sitk.sitkVectorUInt8), "one 3D volume"),
    ):
        with pytest.raises(InputError, match=cause):
            read_scan(wrong)


def test_each_slicer_segment_has_the_whole_extent(tmp_path, bands):
    path = Segmenter(bands).segment(IMAGE).save(tmp_path / "a.seg.nrrd")["labels"]
    image = sitk.ReadImage(path)
    segments = [key[:-3] for key in image.GetMetaDataKeys() if key.endswith("_ID")]
    assert len(segments) > 1
    assert {image.GetMetaData(f"{key}_Extent") for key in segments} == {"0 13 0 11 0 7"}
