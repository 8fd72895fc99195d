"""Orientation, size, colour and transparency, from input to output."""

import av
import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import InputError, ModelError
from voxwarp.ops.arrays import placement
from voxwarp.runners.animate.geometry import Framing
from voxwarp.runners.animate.media.frame import SYNTHETIC
from voxwarp.runners.animate.tracking import FaceFinder

from .. import clips


def beyond_the_crop(portrait, reach):
    (face,) = FaceFinder().find(np.ascontiguousarray(portrait[..., :3]))
    matrix = face.square(Framing(2.3, 0, -0.125)).matrix()
    places = np.dstack(np.indices(portrait.shape[:2])[::-1]) @ matrix[:, :2].T + matrix[:, 2]
    mask = (np.abs(places - 256) > 257 * reach).any(axis=2)
    assert 0.2 < mask.mean() < 0.9
    return mask


def test_phone_pictures_and_clips_are_turned_upright(animator, portrait, turning, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored turned to the left
    Image.fromarray(np.rot90(portrait)).save(tmp_path / "s.png", exif=exif)
    upright = [frame[:, 16:176] for frame in turning[:7:3]]
    driver = clips.write(
        tmp_path / "d.mov",
        [np.rot90(frame).copy() for frame in upright],
        codec="png",
        pixels="rgb24",
        prepare=lambda video: video.set_display_rotation(-90),
    )
    frames = list(animator.frames(tmp_path / "s.png", driver))
    np.testing.assert_array_equal(frames, list(animator.frames(portrait, upright, fps=30)))

    with av.open(animator.animate(driver, turning[0], tmp_path / "out.mp4").output) as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height, frame.rotation) == (160, 192, 0)


def test_pixels_outside_the_faces_region_are_untouched(animator, portrait, turning):
    changed = clips.changed(list(animator.frames(portrait, turning[::3])), portrait).any(axis=0)
    assert changed.mean() > 0.05
    assert not changed[beyond_the_crop(portrait, 1.35 if animator.engine == "mesh" else 1)].any()


def test_a_large_odd_picture_keeps_its_size(animator, portrait, turning, tmp_path):
    large = np.array(Image.fromarray(portrait).resize((1381, 1611)))
    assert next(animator.frames(large, turning[:1])).shape == (1611, 1381, 3)
    assert next(animator.frames(large, turning[:1], max_size=500)).shape == (500, 428, 3)

    odd = portrait[:301, :251]
    webm, mp4 = (
        clips.read(animator.animate(odd, turning[:2], tmp_path / name).output).images[0]
        for name in ("out.webm", "out.mp4")
    )
    assert (webm.shape, mp4.shape) == ((301, 251, 3), (302, 252, 3))
    assert clips.distance(mp4[:301, :251], odd) < 4


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_stills_colours_survive_encoding(animator, portrait, turning, tmp_path, suffix):
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255), (224, 172, 105)]
    source = portrait.copy()
    source[-40:] = np.repeat(colours, 60, axis=0)
    played = clips.read(animator.animate(source, turning[:2], tmp_path / f"out{suffix}").output)
    assert played.colour[:2] == (1, 1)
    assert np.abs(played.images[0][-20, 30::60].astype(int) - colours).max() <= 3
    assert abs(played.images[0].mean() - source.mean()) < 0.5


@pytest.mark.parametrize(
    ("tags", "convert"),
    [
        ((6, 2, 6, 6), {"dst_colorspace": "ITU601", "dst_color_range": "JPEG"}),
        ((1, 1, 12, 13), {"dst_colorspace": "ITU709"}),
        ((9, 1, 9, 14), {"dst_colorspace": "BT2020"}),
    ],
)
def test_a_source_videos_colour_tags_are_kept(animator, portrait, turning, tmp_path, tags, convert):
    def tag(video):
        coder = video.codec_context
        coder.colorspace, coder.color_range, coder.color_primaries, coder.color_trc = tags

    image = portrait.copy()
    image[-40:] = (200, 30, 60)
    source = clips.write(tmp_path / "s.mp4", [image] * 2, prepare=tag, convert=convert)
    played = clips.read(animator.animate(source, turning, tmp_path / "out.mp4").output)
    assert played.colour == tags
    assert np.abs(played.images[0][-20, 100].astype(int) - (200, 30, 60)).max() <= 3
    assert abs(played.images[0].mean() - image.mean()) < 0.7


def test_transparency_is_kept_or_its_loss_is_told(animator, portrait, turning, tmp_path, caplog):
    alpha = np.full(portrait.shape[:2], 255, np.uint8)
    alpha[-60:] = 0
    Image.fromarray(np.dstack([portrait, alpha])).save(source := tmp_path / "s.png")
    animator.animate(source, turning[:2], f"{tmp_path}/frames/")
    animator.animate(source, turning[:2], tmp_path / "out.gif")
    for path in ("frames/000001.png", "out.gif"):
        np.testing.assert_array_equal(
            np.array(Image.open(tmp_path / path).convert("RGBA"))[..., 3], alpha
        )
    webm = animator.animate(source, turning[:2], tmp_path / "out.webm").output
    assert clips.distance(next(animator.frames(webm, turning[0]))[..., 3], alpha) < 1
    assert "transparency" not in caplog.text

    played = clips.read(animator.animate(source, turning[:2], tmp_path / "out.mp4").output)
    assert "out.mp4 can't hold transparency, so the background is white" in caplog.text
    assert played.images[0][-40:].min() > 250


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("d.mov", "libx265", "yuv420p10le"), ("d.webm", "libvpx-vp9", "yuv420p")],
)
def test_ten_bit_hevc_and_webm_as_source_and_driver(
    animator, turning, tmp_path, name, codec, pixels
):
    clip = clips.write(tmp_path / name, turning[:4], codec=codec, pixels=pixels)
    expected = list(animator.frames(turning[:4], turning[:4], fps=30))
    assert clips.distance(list(animator.frames(clip, clip)), expected) < 5


@pytest.mark.parametrize(
    "suffix", [".mp4", ".mov", ".mkv", ".webm", ".gif", ".png", ".jpg", ".webp"]
)
def test_every_format_says_that_it_is_synthetic(mesh, portrait, turning, tmp_path, suffix):
    path = mesh.animate(portrait, turning[0], tmp_path / f"out{suffix}").output
    if suffix in (".jpg", ".webp"):
        said = Image.open(path).getexif()[0x010E]
    elif suffix == ".gif":
        said = Image.open(path).info["comment"].decode()
    else:
        said = Image.open(path).info["Comment"] if suffix == ".png" else clips.read(path).comment
    assert said == SYNTHETIC
    assert "Synthetic" in said


@pytest.mark.parametrize(("fps", "frames"), [(30, 12), (120, 5)])
def test_a_gif_loops_at_the_drivers_pace(mesh, portrait, turning, tmp_path, fps, frames):
    expected = list(mesh.frames(portrait, turning, fps=fps))
    gif = Image.open(mesh.animate(portrait, turning, tmp_path / "out.gif", fps=fps).output)
    assert gif.info["loop"] == 0
    assert gif.n_frames == pytest.approx(frames, abs=fps // 100)
    assert clips.distance(np.array(gif.convert("RGB")), expected[0]) < 4
    delays = [gif.seek(n) or gif.info["duration"] for n in range(gif.n_frames)]
    assert min(delays) >= 20
    assert sum(delays) == pytest.approx(12_000 / fps, abs=20)


def test_a_network_that_gives_nan_is_an_error_not_a_black_face(
    animators, toys, portrait, turning, tmp_path, monkeypatch
):
    real = placement.to_pixels
    monkeypatch.setattr(placement, "to_pixels", lambda planes: real(planes * np.nan))
    with pytest.raises(ModelError, match="not finite"):
        animators["liveportrait"].animate(portrait, turning, tmp_path / "out.mp4")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "array", [np.zeros((9, 9, 3)), np.zeros((9, 9, 2), np.uint8), np.zeros(9, np.uint8)]
)
def test_a_wrong_array_is_named(mesh, turning, array):
    with pytest.raises(InputError, match=r"source: is \w+ of shape \(9,"):
        mesh.frames(array, turning)


def test_frames_of_two_sizes_are_refused(mesh, turning):
    with pytest.raises(InputError, match=r"driving, frame 1: has shape \(99, 192, 3\)"):
        list(mesh.frames(turning[0], [turning[0], turning[1][:99]]))
