"""Every kind of picture and clip becomes the same upright RGB."""

import io
import struct
import sys
import threading
import zlib
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.liveportrait.seeded import seeded_image
from tests.models.server import Server
from voxwarp._common.errors import InputError
from voxwarp.runners.animate.media.frame import TimeSpan
from voxwarp.runners.animate.media.inputs import open_footage

from .. import clips

RGB = seeded_image(1, 0, 48, 64)
GREY = RGB[..., [1, 1, 1]]


def frames(path, exact=True):
    return list(open_footage(path, "source", Fraction(25), exact=exact).frames(TimeSpan()))


def image(path):
    return frames(path)[0].image


@pytest.mark.parametrize(
    ("name", "picture", "expected", "tolerance"),
    [
        ("grey.png", Image.fromarray(RGB[..., 1]), GREY, 0),
        ("grey.jpg", Image.fromarray(RGB[..., 1]), GREY, 4),
        ("grey16.png", Image.fromarray(RGB[..., 1] * np.uint16(257)), GREY, 0),
        ("grey16.tif", Image.fromarray(RGB[..., 1] * np.uint16(257)), GREY, 0),
        ("float.tif", Image.fromarray(RGB[..., 1] / np.float32(255)), GREY, 0),
        ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK"), RGB, 5),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB, 0),
        ("palette.gif", Image.fromarray(RGB), RGB, 4),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA"), RGB, 0),
        ("plain.jp2", Image.fromarray(RGB), RGB, 0),
        ("plain.ppm", Image.fromarray(RGB), RGB, 0),
        ("plain.bmp", Image.fromarray(RGB), RGB, 0),
        ("lossy.webp", Image.fromarray(GREY), GREY, 4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_picture_modes(tmp_path, name, picture, expected, tolerance):
    picture.save(tmp_path / name)
    misnamed = (tmp_path / name).rename(tmp_path / "100% é: x.mp4")
    assert clips.distance(image(misnamed), expected) <= tolerance


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_sixteen_bit_colour(tmp_path, name):
    cv2.imwrite(tmp_path / name, RGB[..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(image(tmp_path / name), RGB)


def test_a_colour_profile_is_applied(tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile = profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = b"br"  # a profile whose red and blue are swapped
    Image.fromarray(RGB).save(tmp_path / "s.png", icc_profile=bytes(profile))
    assert clips.distance(image(tmp_path / "s.png"), RGB[..., ::-1]) < 0.5


STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["s.jpg", "s.tif"])
def test_exif_orientations(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    settings = {"quality": 98, "subsampling": 0} if name == "s.jpg" else {}
    Image.fromarray(STORED[orientation]).save(tmp_path / name, exif=exif, **settings)
    assert clips.distance(image(tmp_path / name), RGB) < 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_display_matrices(tmp_path, turns, mirrored):
    """FFmpeg's convention: turn anticlockwise, then mirror."""
    clip = clips.write(
        tmp_path / "d.mov", [RGB], codec="png", pixels="rgb24",
        prepare=lambda video: video.set_display_rotation(90 * turns, hflip=mirrored),
    )  # fmt: skip
    shown = np.rot90(RGB, turns)
    np.testing.assert_array_equal(image(clip), shown[:, ::-1] if mirrored else shown)


def test_wide_pixels_are_made_square(tmp_path):
    def widen(video):
        video.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert image(clips.write(tmp_path / "d.mp4", [RGB], prepare=widen)).shape == (48, 96, 3)


def test_joined_recordings_of_two_sizes_play_on(tmp_path):
    parts = [
        clips.write(tmp_path / f"{n}.ts", [frame] * 20, 10).read_bytes()
        for n, frame in enumerate((GREY.copy(), GREY[:, :32].copy()))
    ]
    (tmp_path / "d.ts").write_bytes(b"".join(parts))
    read = frames(tmp_path / "d.ts")
    assert [frame.time for frame in read] == [Fraction(n, 10) for n in range(40)]
    assert clips.distance(read[-1].image[:, 16:48], GREY[:, :32]) < 3


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("transfer", "signals"), [(16, (0.38, 0.58, 0.66, 0.75)), (18, (0.38, 0.75, 0.88, 1.0))]
)
def test_hdr_is_brought_to_ordinary_range(tmp_path, transfer, signals, exact):
    """ITU-R BT.2408's signals for a grey card (26 nits) and paper white (203), then highlights.

    Grey keeps its light: 26 / 203 of white is level 100 in sRGB. Paper white is shown at three
    quarters, which is 225, and leaves the rest to highlights. Signals are coded to two digits and
    then 8 bits, which is worth three levels.
    """

    def tag(video):
        coder = video.codec_context
        coder.colorspace, coder.color_primaries, coder.color_trc = 9, 9, transfer

    bars = np.tile(np.rint(255 * np.repeat(signals, 16))[:, None], (64, 1, 3)).astype(np.uint8)
    clip = clips.write(tmp_path / "d.mkv", [bars], codec="ffv1", pixels="yuv420p10le", prepare=tag)
    grey, white, bright, peak = frames(clip, exact)[0].image[32, 8::16].mean(axis=1)
    assert (grey, white) == pytest.approx((100, 225), abs=3)
    assert white + 10 < bright < peak - 3 < 252


def moving_bar(step):
    picture = np.full((96, 160, 3), 40, np.uint8)
    picture[:, 10 + 6 * step :][:, :30] = 220
    return picture


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(("name", "codec"), [("d.mp4", "libx264"), ("d.ts", "mpeg2video")])
def test_interlaced_video_loses_its_combs_and_keeps_its_times(tmp_path, name, codec, order, exact):
    woven = [moving_bar(2 * n) for n in range(6)]
    for n, picture in enumerate(woven):
        picture[int(order == "tff") :: 2] = moving_bar(2 * n + 1)[::2]
    read = frames(clips.write(tmp_path / name, woven, 25, codec=codec, fields=order), exact)
    assert [(f.time * 25, f.duration * 25) for f in read] == [(n, 1) for n in range(6)]
    for n, frame in enumerate(read):
        assert (
            clips.distance(frame.image, moving_bar(2 * n))
            < 3
            < clips.distance(woven[n], moving_bar(2 * n))
        )


def test_pil_images_are_read_as_their_files_are(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "turned.png", exif=exif)
    with Image.open(tmp_path / "turned.png") as turned:
        np.testing.assert_array_equal(image(turned), RGB)
        np.testing.assert_array_equal(frames([turned, turned])[1].image, RGB)
        assert turned.size == (48, 64)
    assert clips.distance(image(Image.fromarray(RGB).quantize()), RGB) < 4
    for mode, tolerance in (("CMYK", 0), ("YCbCr", 2), ("HSV", 2), ("RGBA", 0)):
        assert clips.distance(image(Image.fromarray(RGB).convert(mode)), RGB) <= tolerance, mode
    assert clips.distance(image(Image.fromarray(RGB[..., 1] * np.uint16(257))), GREY) == 0
    assert image(Image.new("1", (4, 4), 1)).min() == 255
    assert image(Image.new("LA", (4, 4), (9, 99)))[0, 0].tolist() == [9, 9, 9, 99]


@pytest.mark.parametrize("name", ["s.jpg", "d.gif", "d.mp4", "d.mkv"])
def test_bytes_and_open_files_are_read_as_paths_are(tmp_path, name):
    images, path = [np.roll(GREY, 9 * n, axis=1) for n in range(3)], tmp_path / name
    if name == "s.jpg":
        Image.fromarray(RGB).save(path)
    elif name == "d.gif":
        first, *rest = map(Image.fromarray, images)
        first.save(path, save_all=True, append_images=rest, duration=[50, 200, 70])
    else:
        clips.write(path, images)
    data, expected = path.read_bytes(), frames(path)
    with path.open("rb") as file:
        kinds = [data, bytearray(data), memoryview(data), io.BytesIO(data), file]
        for given in kinds + [Image.open(io.BytesIO(data)) for _ in {name} & {"s.jpg", "d.gif"}]:
            read = frames(given)
            assert [frame.time for frame in read] == [frame.time for frame in expected]
            np.testing.assert_array_equal([f.image for f in read], [f.image for f in expected])


def test_what_is_wrong_with_bytes_or_a_file_object_is_named(tmp_path):
    (tmp_path / "s.png").write_bytes(b"<html>")
    with (tmp_path / "s.png").open() as text, (tmp_path / "s.png").open("rb") as binary:
        for given, cause in (
            (b"", "source: is empty"),
            (b"hello", "source: is not a picture or a video"),
            (text, r"s\.png: is open as text"),
            (binary, r"s\.png: is not a picture or a video"),
            (binary, r"s\.png: is empty, or stands at its end"),
        ):
            with pytest.raises(InputError, match=cause):
                frames(given)
    with pytest.raises(InputError, match=r"s\.png: can't be read"):
        frames(binary)


@pytest.mark.parametrize("name", ["d.gif", "d.webp", "d.png"])
def test_animated_pictures_are_clips(tmp_path, name):
    pages = [Image.fromarray(np.roll(GREY, 9 * n, axis=1)) for n in range(3)]
    pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:], duration=[50, 200, 70])
    read = frames(tmp_path / name)
    assert [(f.time * 1000, f.duration * 1000) for f in read] == [(0, 50), (50, 200), (250, 70)]
    assert clips.distance(read[2].image, np.array(pages[2])) < 4


def test_heic_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "IMG.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    with pytest.raises(
        InputError, match=r"IMG\.jpg: is a HEIC picture; run `pip install pillow-heif`"
    ):
        image(tmp_path / "IMG.jpg")


@pytest.mark.parametrize("size", [(9000, 8000), (17_000, 10), (60_000, 60_000)])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, size):
    header = b"IHDR" + struct.pack(">IIBBBBB", *size, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "s.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    with pytest.raises(InputError, match=r"s\.png: has .* pixels; the limit is 64 million"):
        image(tmp_path / "s.png")


def test_a_clip_with_too_many_pixels_is_refused(tmp_path):
    (tmp_path / "d.y4m").write_bytes(b"YUV4MPEG2 W9000 H8000 F25:1 C420\nFRAME\n")
    with pytest.raises(InputError, match="has 9000x8000 pixels"):
        image(tmp_path / "d.y4m")


def test_what_is_no_footage_is_named(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "whole.jpg")
    contents = {
        "empty.mp4": (b"", "is empty"),
        "notes.txt": (b"hello\n" * 200, "is not a picture or a video"),
        "page.mp4": (b"<html>Not found</html>", "is not a picture or a video"),
        "half.jpg": ((tmp_path / "whole.jpg").read_bytes()[:900], "damaged or cut short"),
        "voice.wav": (
            b"RIFF$\1\0\0WAVEfmt \20\0\0\0\1\0\1\0@\37\0\0@\37\0\0\1\0\10\0data\0\1\0\0"
            + bytes(256),
            "only sound",
        ),
    }
    for name, (data, cause) in contents.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            image(tmp_path / name)
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "gone.png", "no such file")):
        with pytest.raises(InputError, match=cause):
            image(path)


def test_neither_an_address_nor_a_playlist_reaches_the_network(tmp_path):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.files["/d.ts"] = clips.write(tmp_path / "d.ts", [RGB]).read_bytes()
        playlist = (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server.url}/d.ts\n#EXT-X-ENDLIST\n"
        )
        (tmp_path / "d.m3u8").write_text(playlist)
        for given in (f"{server.url}/d.ts", tmp_path / "d.m3u8"):
            with pytest.raises(InputError):
                image(given)
        server.shutdown()
    assert not server.requests


def test_a_clip_whose_tags_are_not_utf8_is_read(tmp_path):
    path = tmp_path / "clip.mkv"
    clips.write(path, [RGB] * 3, prepare=lambda video: video.metadata.update(title="cafXX"))
    assert b"cafXX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafXX", b"caf\xe9s"))
    assert len(frames(path)) == 3
