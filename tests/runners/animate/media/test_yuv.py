"""RGB to video planes, against FFmpeg's exact conversion."""

import av
import numpy as np
import pytest

from voxwarp.runners.animate.media.frame import Colour
from voxwarp.runners.animate.media.yuv import YuvConverter

from .. import clips


def planes(picture):
    return [
        np.frombuffer(bytes(plane), np.uint8).reshape(-1, plane.line_size)[:, : plane.width]
        for plane in picture.planes
    ]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "name"), [(1, "ITU709"), (2, "ITU601"), (4, "FCC"), (7, "SMPTE240M"), (9, "BT2020")]
)
def test_colours_are_ffmpegs(matrix, name, full):
    """Each rounds once, so they may differ by a level. Colours are flat, as filters differ."""
    colours = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    colours[0] = 255 * np.indices((2, 2, 2)).reshape(3, 8).T
    image = colours.repeat(8, axis=0).repeat(8, axis=1)
    expected = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
        format="yuv420p",
        dst_colorspace=name,
        dst_color_range="JPEG" if full else "MPEG",
        interpolation=clips.EXACT,
    )
    found = YuvConverter("yuv420p", (64, 64), Colour(matrix, 1 + full)).convert(image)
    for ours, theirs, step in zip(planes(found), planes(expected), (8, 4, 4), strict=True):
        middles = np.s_[step // 2 :: step, step // 2 :: step]
        errors = ours[middles].astype(int) - theirs[middles]
        assert np.abs(errors).max() <= 1


@pytest.mark.parametrize("seed", range(12))
def test_converting_only_what_changed_gives_what_converting_all_does(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, (20, 200)).tolist()
    layout, channels = ("yuva420p", 4) if seed % 3 == 0 else ("yuv420p", 3)
    size = (height + height % 2, width + width % 2) if seed % 3 == 1 else (height, width)
    converter = YuvConverter(layout, size, Colour())
    image = rng.integers(0, 256, (height, width, channels), np.uint8)
    for _ in range(40):
        image = image.copy()
        for _ in range(rng.integers(3)):
            image[tuple(rng.integers(image.shape))] ^= 128
        whole = planes(YuvConverter(layout, size, Colour()).convert(image))
        for ours, expected in zip(planes(converter.convert(image)), whole, strict=True):
            np.testing.assert_array_equal(ours, expected)
    padded = np.pad(image[..., :3], ((0, height % 2), (0, width % 2), (0, 0)), "edge") / 255
    luma = padded @ (0.2126, 0.7152, 0.0722)
    blue = (padded[..., 2] - luma).reshape(len(luma) // 2, 2, -1, 2).mean(axis=(1, 3)) / 1.8556
    assert np.abs(whole[0] - (16 + 219 * luma)[: size[0], : size[1]]).max() < 0.501
    assert np.abs(whole[1] - (128 + 224 * blue)).max() < 0.501
    assert channels == 3 or np.array_equal(whole[3][:height, :width], image[..., 3])
