"""Every format in and out, and files that must be refused."""

import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from voxwarp.runners import Segmenter, VoxwarpError

from .. import phantoms, toys

VALUES = np.asarray(phantoms.mri((22, 19, 16)).dataobj)
IMAGE = phantoms.image(VALUES, (1.5, 2, 2.5), "PIL")


def write(path, image=IMAGE, **options):
    if path.suffix in (".nrrd", ".nhdr", ".mha", ".mhd"):
        plain = phantoms.saved(path.with_name("plain.nii"), image)
        sitk.WriteImage(sitk.ReadImage(plain), path, **options)
        plain.unlink()
    else:
        nib.save(image, path)
    return path


def read(path):
    if path.suffix in (".nrrd", ".mha"):
        sitk.WriteImage(sitk.ReadImage(path), path := path.with_name("back.nii"))
    return nib.load(path)


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("a.nii", "b.nii.gz"),
        ("a.nii.gz", "b.nii"),
        ("a.mgz", "b.nii.gz"),
        ("a.mgh", "b.mgz"),
        ("a.nrrd", "b.mha"),
        ("a.nhdr", "b.seg.nrrd"),
        ("a.mha", "b.nrrd"),
        ("a.mhd", "b.nii.gz"),
    ],
)
def test_formats(tmp_path, segment, bands, name, out):
    done = segment(write(tmp_path / name), "-m", bands, "-o", out, "--quiet")
    assert (done.code, done.err) == (0, "")
    result = read(tmp_path / out)
    np.testing.assert_array_equal(result.dataobj, toys.bands(VALUES))
    np.testing.assert_allclose(result.affine, IMAGE.affine, atol=1e-4)
    assert result.get_data_dtype() == np.uint8


@pytest.mark.parametrize("dtype", ["u2", ">i2", "u4", "i8", ">f4", "f8"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_nifti_kinds_types_and_extensions(tmp_path, bands, dtype, kind):
    header = kind.header_class(endianness=">" if ">" in dtype else "<")
    image = kind(VALUES.astype(dtype), IMAGE.affine, header, dtype=np.dtype(dtype))
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"note" * 9))
    for source in (image, write(tmp_path / "a.nii.gz", image)):
        saved = nib.load(Segmenter(bands).segment(source).save(tmp_path / "b.nii.gz")["labels"])
        assert type(saved) is kind
        np.testing.assert_array_equal(saved.dataobj, toys.bands(VALUES))


def test_gzip_in_several_members_and_upper_case_names(tmp_path, bands):
    data = IMAGE.to_bytes()
    (tmp_path / "A.NII.GZ").write_bytes(
        b"".join(map(gzip.compress, (data[:99], data[99:]))) + b"padding"
    )
    result = Segmenter(bands).segment(tmp_path / "A.NII.GZ")
    np.testing.assert_array_equal(result.labels, toys.bands(VALUES))


def test_an_mgh_file_without_orientation_gets_a_warning(tmp_path, bands):
    data = bytearray(write(tmp_path / "a.mgh").read_bytes())
    data[28:30] = bytes(2)
    (tmp_path / "a.mgh").write_bytes(data)
    result = Segmenter(bands).segment(tmp_path / "a.mgh")
    assert f"no orientation; {''.join(nib.aff2axcodes(result.affine))} is" in result.warnings[0]


def test_volumes_are_in_ml_whatever_the_headers_unit(bands):
    in_metres = nib.Nifti1Image(VALUES, np.diag([0.002, 0.002, 0.002, 1]))
    in_metres.header.set_xyzt_units("meter")
    result = Segmenter(bands).segment(in_metres)
    assert result.volumes["bright"] == pytest.approx((VALUES > 600).sum() * 0.008)
    np.testing.assert_allclose(result.image.affine, in_metres.affine)


def test_nan_reads_as_zero_and_the_callers_image_is_unchanged(bands):
    values = np.where(VALUES > 700, np.nan, VALUES).astype(np.float32)
    result = Segmenter(bands).segment(phantoms.image(values))
    np.testing.assert_array_equal(result.labels, toys.bands(np.nan_to_num(values)))
    assert np.isnan(values).any()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("suffix", [".nii", ".mgh", ".nrrd", ".mha"])
def test_truncated_empty_and_mislabelled_files(tmp_path, refused, bands, suffix, packed):
    suffix = {".nii": ".nii.gz", ".mgh": ".mgz"}.get(suffix, suffix) if packed else suffix
    path = write(tmp_path / f"a{suffix}", useCompression=packed)
    data = path.read_bytes()
    other = IMAGE.to_bytes() if suffix != ".nii" else gzip.compress(IMAGE.to_bytes())
    for content in (b"", data[:40], data[: len(data) // 2], b"<html>Not found</html>" * 99, other):
        path.write_bytes(content)
        assert path.name in refused(path, "-m", bands)


def test_a_flipped_bit_is_noticed(tmp_path, refused, bands):
    data = bytearray(gzip.compress(IMAGE.to_bytes(), compresslevel=0))
    data[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(data)
    assert "damaged" in refused("a.nii.gz", "-m", bands)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (42, struct.pack("<3h", 30000, 30000, 30000), "the limit is 4,294,967,296"),
        (42, struct.pack("<3h", 1000, 1000, 900), "truncated"),
        (42, struct.pack("<h", -5), "no voxels"),
        (40, struct.pack("<h", 99), "damaged"),
        (70, struct.pack("<h", 77), "data type"),
        (108, struct.pack("<f", 1e30), "truncated"),
        (108, struct.pack("<f", np.nan), "damaged"),
        (280, bytes(16), "singular"),
        (280, struct.pack("<f", np.nan), "NaN"),
    ],
)
def test_false_headers(tmp_path, refused, bands, suffix, offset, value, cause):
    data = bytearray(IMAGE.to_bytes())
    data[offset : offset + len(value)] = value
    (tmp_path / f"a{suffix}").write_bytes(gzip.compress(data) if "gz" in suffix else data)
    assert cause in refused(f"a{suffix}", "-m", bands)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize(
    ("claim", "cause"), [(b"9000 9000 9000", "the limit is"), (b"900 900 900", "truncated")]
)
def test_itk_headers_that_claim_too_much(tmp_path, refused, bands, suffix, claim, cause):
    path = write(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes().replace(b"22 19 16", claim))
    assert cause in refused(path, "-m", bands)


def test_what_is_no_scan(tmp_path, refused, bands):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "nothing").mkdir()
    assert "is not a scan" in refused("notes.txt", "-m", bands)
    assert "does not exist" in refused("gone.nii", "-m", bands)
    assert "holds no scans" in refused("nothing", "-m", bands)
    with pytest.raises(VoxwarpError, match="path or a nibabel image"):
        Segmenter(bands).segment(7)
