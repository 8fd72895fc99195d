"""Reads and writes picture files, through Pillow."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, ImageOps, ImageSequence, PngImagePlugin, UnidentifiedImageError
from PIL import Image as Pillow

from ...._common.errors import InputError, VoxwarpError
from ..images import Image
from .file import InputFile
from .frame import SYNTHETIC, Footage, Still, TimedFrame, TimeSpan, check_size, too_large

log = logging.getLogger("voxwarp")

WRITTEN = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
# Pillow knows more, but some of the others start outside programs.
_READ = ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff", "Avif", "Jpeg2K", "Ppm")
"""As Pillow's plugins spell them."""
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
    """A still or an animation, or None if the file is no picture."""
    head, name = file.head, file.name
    if head[4:8] == b"ftyp" and head[8:12] in _HEIC_BRANDS and b"avif" not in head:
        _enable_heic(name)
    with _reading(name), file.open() as stream:
        try:
            picture = _open(stream)
        except UnidentifiedImageError:
            return None
        if not _is_animated(picture, name):
            return Still(pixels_of(picture, name), name)

        def pages() -> Generator[Pillow.Image]:
            with file.open() as stream:
                yield from ImageSequence.Iterator(_open(stream))

        return AnimatedPicture(name, pages, picture)


def footage_of(picture: Pillow.Image, name: str) -> Footage:
    """A caller's PIL image. An animation that stands at a later frame gives just that frame."""
    with _reading(name):
        if not _is_animated(picture, name) or picture.tell():
            return Still(pixels_of(picture, name), name)
        copies = [page.copy() for page in ImageSequence.Iterator(picture)]
        picture.seek(0)
        return AnimatedPicture(name, lambda: (page for page in copies), copies[0])


class AnimatedPicture(Footage):
    """An animated GIF, PNG or WebP."""

    tick = Fraction(1, 1000)

    def __init__(
        self, name: str, pages: Callable[[], Generator[Pillow.Image]], first: Pillow.Image
    ) -> None:
        self.name, self._pages = name, pages
        first.load()
        self.rate = 1 / _delay(first)

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        time = Fraction(0)
        try:
            with _reading(self.name), contextlib.closing(self._pages()) as pages:
                for page in pages:
                    page.load()
                    duration = _delay(page)
                    if span.is_after(time, duration):
                        return
                    if not span.is_before(time, duration):
                        yield TimedFrame(pixels_of(page, self.name), time, duration)
                    time += duration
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


def pixels_of(picture: Pillow.Image, name: str) -> Image:
    """Upright sRGB, with alpha only if something is transparent."""
    check_size(*picture.size, name)
    profile = picture.info.get("icc_profile")
    with _reading(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # damaged tags count as none
        picture.load()
        picture = ImageOps.exif_transpose(picture)
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 1 if picture.mode == "F" and values.max() <= 1 else 65535
        white = 255 if picture.mode in ("I", "F") and 1 < values.max() <= 255 else white
        picture = Pillow.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))
    alpha = None
    if picture.has_transparency_data:
        picture = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
        alpha = np.asarray(picture.getchannel("A"))
    rgb = np.array(_to_srgb(picture, profile, name))
    return rgb if alpha is None or alpha.min() == 255 else np.dstack([rgb, alpha])


def _to_srgb(picture: Pillow.Image, profile: bytes | None, name: str) -> Pillow.Image:
    if picture.mode != "CMYK":
        picture = picture.convert("RGB")
    if profile and profile[16:20] == picture.mode.ljust(4).encode():
        from PIL import ImageCms

        try:
            given = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in (given.profile.profile_description or ""):
                wanted = ImageCms.createProfile("sRGB")
                return ImageCms.buildTransform(given, wanted, picture.mode, "RGB").apply(picture)
        except (ImageCms.PyCMSError, OSError, ValueError):
            log.warning("%s: its colour profile is damaged, and was ignored", name)
    return picture.convert("RGB")
