"""Reads and writes picture files, through Pillow."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, ImageOps, ImageSequence, PngImagePlugin, UnidentifiedImageError
from PIL import Image as Pillow

from ...._common.errors import InputError, VoxwarpError
from ..images import Image
from .colour import CONVERTED_TRANSFERS, WIDE_PRIMARIES, to_srgb
from .decode import Decoder, open_container
from .file import InputFile
from .frame import SYNTHETIC, Footage, Still, TimedFrame, TimeSpan, check_size, too_large

log = logging.getLogger("voxwarp")

WRITTEN = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
# These are names of Pillow's plugins. It has more, but some of those start outside programs.
_READ = ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff", "Avif", "Jpeg2K", "Ppm")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/'
    'compositeSynthetic"/></rdf:RDF></x:xmpmeta>'
)


def open_picture(file: InputFile) -> Footage | None:
    """Open a still or an animated picture. Return None if the file is neither."""
    head, name = file.head[:64], file.name
    if head[4:8] == b"ftyp" and head[8:12] in _HEIC_BRANDS and b"avif" not in head:
        _enable_heic(name)
    with _reading(name), file.open() as stream:
        try:
            picture = _open(stream)
        except UnidentifiedImageError:
            return None
        if not _is_animated(picture, name):
            return Still(_still_pixels(picture, file), name)

        def pages() -> Iterator[Pillow.Image]:
            with file.open() as stream:
                yield from ImageSequence.Iterator(_open(stream))

        return AnimatedPicture(name, pages, picture)


def footage_of(picture: Pillow.Image, name: str) -> Footage:
    """Wrap a caller's PIL image. An animation that stands at a later frame gives only that."""
    with _reading(name):
        if not _is_animated(picture, name) or picture.tell():
            return Still(pixels_of(picture, name), name)
        copies = [page.copy() for page in ImageSequence.Iterator(picture)]
        picture.seek(0)
        return AnimatedPicture(name, copies.__iter__, copies[0])


class AnimatedPicture(Footage):
    """An animated GIF, PNG or WebP."""

    tick = Fraction(1, 1000)

    def __init__(
        self, name: str, pages: Callable[[], Iterator[Pillow.Image]], first: Pillow.Image
    ) -> None:
        self.name, self._pages = name, pages
        first.load()
        self.rate = 1 / _delay(first)

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        for frame in span.cut(self._timed_pages()):
            yield replace(frame, image=pixels_of(frame.image, self.name))

    def _timed_pages(self) -> Iterator[TimedFrame]:
        time = Fraction(0)
        try:
            with _reading(self.name):
                for page in self._pages():
                    page.load()
                    yield TimedFrame(page, time, _delay(page))
                    time += _delay(page)
        except InputError:
            if not time:
                raise
            self.cut_short_at = time


def write_picture(image: Image, path: Path, suffix: str, *, fast: bool = False) -> None:
    """Save in the format that `suffix` names, marked as synthetic."""
    kind = WRITTEN[suffix]
    settings: dict[str, Any]
    if kind == "PNG":
        text = PngImagePlugin.PngInfo()
        text.add_text("Comment", SYNTHETIC)
        text.add_itxt("XML:com.adobe.xmp", _XMP)
        settings = {"pnginfo": text, "compress_level": 1 if fast else 6}
    else:
        exif = Pillow.Exif()
        exif[ExifTags.Base.ImageDescription] = SYNTHETIC
        settings = {"exif": exif, "xmp": _XMP.encode(), "quality": 95}
    Pillow.fromarray(image).save(path, kind, **settings)


def is_ours(path: Path) -> bool:
    """Whether `write_picture` wrote this PNG."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return SYNTHETIC.encode() in file.read(256)
    return False


def _open(file: IO[bytes]) -> Pillow.Image:
    for plugin in _READ:  # loading all of them would take a tenth of a second
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
    formats = [plugin.upper().replace("2K", "2000") for plugin in (*_READ, "Heif")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # sizes are checked against our own limit
        return Pillow.open(file, formats=[f for f in formats if f in Pillow.OPEN])


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (VoxwarpError, MemoryError):
        raise
    except Pillow.DecompressionBombError:
        raise too_large(name, "too many pixels") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(f"{name}: the picture is damaged or cut short: {error}") from error


def _enable_heic(name: str) -> None:
    try:
        import pillow_heif
    except ImportError:
        raise InputError(
            f"{name}: is a HEIC picture; run `pip install pillow-heif`, or export it as JPEG"
        ) from None
    pillow_heif.register_heif_opener()


def _is_animated(picture: Pillow.Image, name: str) -> bool:
    check_size(*picture.size, name)
    return picture.format in _ANIMATED and getattr(picture, "is_animated", False)


def _delay(page: Pillow.Image) -> Fraction:
    milliseconds = round(page.info.get("duration") or 0)
    # Browsers show a frame that has next to no delay for a tenth of a second.
    return Fraction(milliseconds if milliseconds > 10 else 100, 1000)


def _still_pixels(picture: Pillow.Image, file: InputFile) -> Image:
    """PNG, AVIF and HEIC may state their colours as a video does, which only FFmpeg reads."""
    if picture.format in ("AVIF", "HEIF") or (picture.format == "PNG" and b"cICP" in file.head):
        with contextlib.suppress(InputError, StopIteration), open_container(file) as container:
            decoder = Decoder(container, file.name, exact=True)
            coded, _ = next(decoder.pictures())
            converted = coded.color_trc in CONVERTED_TRANSFERS
            if converted or coded.color_primaries in WIDE_PRIMARIES:
                picture.info.pop("icc_profile", None)
                image, deep = pixels_of(picture, file.name), decoder.image(coded)
                if not converted or deep.shape[:2] != image.shape[:2]:  # FFmpeg gave one tile
                    signal = image[..., :3] * np.uint16(257)
                    deep = to_srgb(signal, coded.color_trc, coded.color_primaries)
                return np.dstack([deep[..., :3], image[..., 3:]])
    return pixels_of(picture, file.name)


def pixels_of(picture: Pillow.Image, name: str) -> Image:
    """Return the picture as upright sRGB, with alpha only if something is transparent."""
    check_size(*picture.size, name)
    profile = picture.info.get("icc_profile") or b""
    with _reading(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # damaged tags count as none
        picture.load()
        picture = ImageOps.exif_transpose(picture)
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 1 if picture.mode == "F" and values.max() <= 1 else 65535
        white = 255 if picture.mode in ("I", "F") and 1 < values.max() <= 255 else white
        picture = Pillow.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))
    alpha, grey = None, Pillow.getmodebase(picture.mode) == "L"
    if picture.has_transparency_data:
        picture = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
        alpha = np.asarray(picture.getchannel("A"))
    if picture.mode != "CMYK":
        picture = picture.convert("L" if grey and profile[16:20] == b"GRAY" else "RGB")
    rgb = np.array(_through_profile(picture, profile, name) if profile else picture.convert("RGB"))
    return rgb if alpha is None or alpha.min() == 255 else np.dstack([rgb, alpha])


def _through_profile(picture: Pillow.Image, profile: bytes, name: str) -> Any:
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:
        log.warning("%s: its colour profile is damaged or does not fit, and was ignored", name)
        return picture.convert("RGB")
