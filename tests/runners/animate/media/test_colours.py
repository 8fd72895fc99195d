"""One picture keeps its colours however it is coded. The codings follow ITU-T H.273's formulas."""

import itertools
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from voxwarp.runners.animate.media.frame import TimeSpan
from voxwarp.runners.animate.media.inputs import open_footage

from .. import clips

BT709, BT601, BT2020, P3 = 1, 6, 9, 12
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
LUMA = {
    BT709: np.array([0.2126, 0.7152, 0.0722]),
    BT601: np.array([0.299, 0.587, 0.114]),
    BT2020: np.array([0.2627, 0.678, 0.0593]),
}
FROM_SRGB = {
    BT709: np.eye(3),
    BT2020: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]),
    P3: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
LAYOUTS = [
    *(
        f"yuv{chroma}p{depth}"
        for chroma in (420, 422, 444)
        for depth in ("", "10le", "12le", "16le")
    ),
    *("yuv410p", "yuv411p", "yuv440p", "yuva420p", "yuva444p10le", "gbrp10le", "gbrap16le"),
]
# Four patches, all darker than the highlights that HDR rolls off.
COLOURS = np.array([[166, 131, 73], [70, 120, 170], [90, 160, 80], [110, 75, 60]])
PICTURE = np.tile(np.repeat(COLOURS, 32, axis=0), (32, 1, 1)).astype(np.uint8)


def linear(levels):
    """The light of 8-bit sRGB levels, with white at 1."""
    signal = levels / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)


def hlg(nits):
    """For a screen of 1000 nits, whose system gamma is 1.2."""
    shown = nits / 1000
    scene = shown / np.maximum(shown @ LUMA[BT2020], 1e-9)[..., None] ** (1 / 6)
    high = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)


def icc_profile(name, gamma, *, grey):
    """A version 2 display profile: grey, or with sRGB's primaries."""

    def xyz(*values):
        return b"XYZ " + struct.pack(">4x3i", *(round(value * 65536) for value in values))

    curve = b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))
    tags = {
        b"desc": b"desc" + struct.pack(">4xI32s80x", 32, name.encode()),
        b"wtpt": xyz(0.9642, 1, 0.8249),
        **dict.fromkeys([b"kTRC"] if grey else [b"rTRC", b"gTRC", b"bTRC"], curve),
    }
    if not grey:
        tags[b"rXYZ"] = xyz(0.4361, 0.2225, 0.0139)
        tags[b"gXYZ"] = xyz(0.3851, 0.7169, 0.0971)
        tags[b"bXYZ"] = xyz(0.1431, 0.0606, 0.7141)
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for tag, data in tags.items():
        table += struct.pack(">4s2I", tag, start + len(body), len(data))
        body += data
    kind = b"mntr" + (b"GRAY" if grey else b"RGB ") + b"XYZ "
    header = struct.pack(">I4xB3x12s12x4s28x", start + len(body), 2, kind, b"acsp")
    return (header + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + body


def add_clean_aperture(path, width, height, right=0, down=0):
    """Put a `clap` box into a one-track MOV whose `moov` box comes last."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s4IiIiI", 40, b"clap", width, 1, height, 1, right, 1, down, 1)
    at = data.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(parent, at)
        size = int.from_bytes(data[at - 4 : at])
        data[at - 4 : at] = (size + len(box)).to_bytes(4)
    at = data.index(b"avcC", at) - 4
    path.write_bytes(data[:at] + box + data[at:])


def signal(transfer, primaries):
    """The picture as R'G'B' from 0 to 1."""
    light = linear(PICTURE) @ FROM_SRGB[primaries].T
    if transfer in (PQ, HLG):
        return {PQ: pq, HLG: hlg}[transfer](203 * light)
    return light if transfer == LINEAR else 1.055 * light ** (1 / 2.4) - 0.055


def write_video(path, layout, full, matrix, transfer, primaries, codec="ffv1"):
    rgb, frame = signal(transfer, primaries), av.VideoFrame(128, 32, layout)
    bits = frame.format.components[0].bits
    top, luma = 2**bits - 1, rgb @ LUMA[matrix]
    chroma = [(rgb[..., c] - luma) / (2 - 2 * LUMA[matrix][c]) for c in (2, 0)]
    if layout.startswith("gbr"):
        planes, matrix, full = [top * rgb[..., c] for c in (1, 2, 0)], 0, True
    elif full:
        planes = [top * luma, *(top * c + 2 ** (bits - 1) for c in chroma)]
    else:
        planes = [2 ** (bits - 8) * p for p in (16 + 219 * luma, *(128 + 224 * c for c in chroma))]
    for plane, values in zip(frame.planes, [*planes, top + 0 * luma], strict=False):
        rows = np.frombuffer(memoryview(plane), "u1" if bits == 8 else "<u2")
        values = values[:: 32 // plane.height, :: 128 // plane.width]
        rows.reshape(plane.height, -1)[:, : plane.width] = np.rint(values)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, {"crf": "1"} if codec != "ffv1" else {})
        stream.width, stream.height, stream.pix_fmt = 128, 32, layout
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = matrix, 1 + full
            tagged.color_trc, tagged.color_primaries = transfer, primaries
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def image(path):
    return next(open_footage(path, "source", Fraction(25), exact=True).frames(TimeSpan())).image


def error(path):
    """The largest, in levels, at the patches' middles."""
    return np.abs(image(path)[16, 16::32, :3] - COLOURS).max()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_coding_of_a_video_gives_the_same_colours(tmp_path, layout):
    deep = layout.endswith("le")  # Eight bits are too few for HDR and for linear light.
    codings = [(BT709, BT709), (SRGB, BT709), (BT601, BT709)]
    codings += [(PQ, BT2020), (PQ, P3), (HLG, BT2020), (LINEAR, BT709)] * deep
    for full, matrix, (transfer, primaries) in itertools.product((False, True), LUMA, codings):
        path = write_video(tmp_path / "s.mkv", layout, full, matrix, transfer, primaries)
        assert error(path) <= 3, (full, matrix, transfer, primaries)


@pytest.mark.parametrize("coding", [(PQ, BT2020), (HLG, BT2020), (PQ, P3), (SRGB, P3)])
def test_a_still_that_is_tagged_as_video_is_gives_the_same_colours(tmp_path, coding):
    rows = b"".join(b"\0" + row.tobytes() for row in np.rint(signal(*coding) * 65535).astype(">u2"))
    chunks = [
        b"IHDR" + struct.pack(">2I5B", 128, 32, 16, 2, 0, 0, 0),
        b"cICP" + bytes([coding[1], coding[0], 0, 1]),
        b"IDAT" + zlib.compress(rows, 1),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    (tmp_path / "s.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert error(tmp_path / "s.png") <= 2


def test_an_hdr_avif_gives_the_same_colours(tmp_path, monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")
    how = ("yuv420p10le", False, BT2020, PQ, BT2020, "libsvtav1")
    # Under root, this encoder gives its caller's thread real-time priority for good.
    with ThreadPoolExecutor() as thread:
        path = thread.submit(write_video, tmp_path / "s.avif", *how).result()
    assert error(path) <= 4


@pytest.mark.parametrize("gamma", [1.0, 1.8])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_a_profile_counts_whatever_its_name(tmp_path, mode, gamma):
    expected = Image.fromarray(PICTURE).convert(mode.rstrip("A"))
    coded = np.rint(255 * linear(np.asarray(expected)) ** (1 / gamma)).astype(np.uint8)
    profile = icc_profile("Linear sRGB", gamma, grey=mode[0] == "L")
    Image.fromarray(coded).convert(mode).save(tmp_path / "s.png", icc_profile=profile)
    assert np.abs(image(tmp_path / "s.png") - np.asarray(expected.convert("RGB"), int)).max() <= 2


def test_a_damaged_profile_is_ignored_with_a_warning(tmp_path, caplog):
    Image.fromarray(PICTURE).save(tmp_path / "s.png", icc_profile=b"junk" * 40)
    assert error(tmp_path / "s.png") == 0
    assert "s.png: its colour profile is damaged" in caplog.text


@pytest.mark.parametrize("turns", [0, 1])
def test_a_clean_aperture_hides_the_border(tmp_path, turns):
    bordered = np.full((64, 160, 3), (0, 255, 0), np.uint8)
    bordered[8:40, 24:152] = PICTURE
    path = clips.write(
        tmp_path / "s.mov",
        [bordered],
        pixels="yuv444p",
        prepare=lambda video: video.set_display_rotation(90 * turns),
    )
    add_clean_aperture(path, 128, 32, right=8, down=-8)
    assert clips.distance(image(path), np.rot90(PICTURE, turns)) < 2.5
