"""Turns the studio's requests into calls of `Animator`."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import io
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL.PngImagePlugin import PngInfo

from ..._common.errors import InputError, UsageError
from ..._common.progress import Monitor
from ..animate.animator import Animator
from ..animate.driving.motion_file import open_recording
from ..animate.images import Image, flatten
from ..animate.media.decode import open_container
from ..animate.media.file import InputFile
from ..animate.media.frame import DEFAULT_RATE, SYNTHETIC, Still, Timeline, TimeSpan
from ..animate.media.inputs import moves, open_footage, open_input
from ..animate.media.picture import open_picture
from ..animate.options import Options, parse_choices
from ..animate.pipeline.inputs import result_name
from ..animate.puppet import Puppet, Stream
from ..animate.tracking import FaceFinder
from ..animate.tracking.selection import FaceSelector
from .commands import command_line, file_argument
from .files import FileStore, StoredFile, plain_name
from .jobs import Work, new_job
from .reports import Activity
from .schemas import AnimateRequest, FoundFaces, JobInfo, PortraitRequest

PREVIEW_SIDE = 1024
_KEPT_PUPPETS = 4
_JPEG_QUALITY = 90

Inputs = dict[str, StoredFile]
"""These are the files that a request names, by their roles."""


class AnimationService:
    """Keeps the engines loaded, and the latest portraits prepared."""

    def __init__(self, files: FileStore, activity: Activity) -> None:
        self._files, self._activity = files, activity
        self._animator = functools.cache(Animator)
        self._finder = functools.cache(self._new_finder)
        self._puppet = functools.lru_cache(_KEPT_PUPPETS)(self._new_puppet)
        self._faces = functools.cache(self._find_faces)
        # Requests that come together take turns, so that only the first prepares a portrait.
        self._engine_locks = collections.defaultdict[str, threading.Lock](threading.Lock)
        self._finder_lock = threading.Lock()

    def faces(self, file: StoredFile) -> FoundFaces:
        with self._finder_lock:
            return self._faces(file)

    def order(self, request: AnimateRequest) -> tuple[JobInfo, Work]:
        inputs, animator = self._inputs(request), self._animator(request.engine)
        source, driving = inputs["source"], inputs.get("driving")
        options, _ = parse_choices(given := request.options.given())
        moving = any(moves(str(file.path)) for file in (source, driving) if file)
        driver = driving.name if driving else None
        name = _output_name(source, driver, options, video=moving or options.idle is not None)
        job = new_job("animate", request, _command(request, inputs, driver, name), inputs)

        def work(folder: Path, monitor: Monitor) -> dict[str, Path]:
            clip = _checked(driving) if driving else None
            choices = given | _picture_behind(inputs.get("background")) | vars(monitor)
            result = animator.animate(_checked(source), clip, folder / name, **choices)
            job.summary = dataclasses.asdict(result) | {"output": name}
            return {"animation": folder / name}

        return job, work

    def pose(self, request: PortraitRequest) -> tuple[Image, str, Inputs]:
        """Return a preview, the command that draws it at full size, and that command's files."""
        source = (inputs := self._inputs(request))["source"]
        options, controls = parse_choices(request.options.given())
        side = min(options.max_size or PREVIEW_SIDE, PREVIEW_SIDE)
        small = self._on_same_face(source, dataclasses.replace(options, max_size=side))
        with self._engine_locks[request.engine]:
            puppet = self._puppet(source, inputs.get("background"), request.engine, small)
            puppet.warn_again()
            picture = puppet.draw(**vars(controls))
        name = _output_name(source, None, Options(), video=False)
        return picture, _command(request, inputs, None, name), inputs

    def stream(self, request: PortraitRequest) -> tuple[Stream, str, Inputs]:
        """Return a stream, the command that records the same from a camera, and its files."""
        source = (inputs := self._inputs(request))["source"]
        options, controls = parse_choices(request.options.given())
        options = self._on_same_face(source, options)
        choices = vars(options) | vars(controls) | _picture_behind(inputs.get("background"))
        animator = self._animator(request.engine)
        with self._activity.watched() as progress:
            stream = animator.stream(_checked(source), progress=progress, **choices)
        name = _output_name(source, "camera", Options(background=options.background), video=True)
        return stream, _command(request, inputs, "camera:0", name, face=options.face), inputs

    def _inputs(self, request: PortraitRequest) -> Inputs:
        """Look up a request's files. Namesakes are renamed, for a command to tell them apart."""
        if request.background is not None and request.options.given().get("background"):
            raise UsageError("the background may be a picture or an option, but not both")
        inputs: Inputs = {}
        for role in ("source", "driving", "background"):
            if (id := getattr(request, role, None)) is None:
                continue
            file, others = self._files[id], [other for other in inputs.values() if other.id != id]
            if any(other.name.casefold() == file.name.casefold() for other in others):
                renamed = {"id": f"{id}-{role}", "name": f"{role}-{file.name}"}
                file = self._files.add(file.model_copy(update=renamed))
            inputs[role] = file
        return inputs

    def _new_puppet(
        self, source: StoredFile, background: StoredFile | None, engine: str, options: Options
    ) -> Puppet:
        with self._activity.watched() as progress:
            progress("preparing the portrait", 0, None)
            choices = vars(options) | _picture_behind(background)
            return self._animator(engine).puppet(_checked(source), progress=progress, **choices)

    def _new_finder(self) -> FaceFinder:
        with self._activity.watched() as progress:
            return FaceFinder(None, Monitor(progress))

    def _find_faces(self, file: StoredFile) -> FoundFaces:
        image, still = _first_frame(file)
        clip = Still(image, file.name) if still else Timeline(file.name)
        selector = FaceSelector(self._finder(), "all", clip, "--face")
        selector.track(image)
        if still:
            selector.check_found()
        sizes = [face.size for face in selector.chosen]
        boxes: Any = [tuple(map(round, face.box)) for face in selector.chosen]
        largest = sizes.index(max(sizes)) + 1 if sizes else None
        height, width = image.shape[:2]
        return FoundFaces(width=width, height=height, still=still, boxes=boxes, largest=largest)

    def _on_same_face(self, source: StoredFile, options: Options) -> Options:
        """Choose the face by its box, since shrinking loses small faces and shifts the numbers."""
        number = options.face
        if not (options.max_size and options.crop and isinstance(number, int | str)):
            return options
        found = self.faces(source)
        boxes: dict[object, Any] = dict(enumerate(found.boxes, 1))
        box = boxes.get(found.largest if number == "largest" else number)
        if box is None or max(found.width, found.height) <= options.max_size:
            return options
        return dataclasses.replace(options, face=box)


def jpeg(image: Image, comment: str = SYNTHETIC) -> bytes:
    """Encode a picture, by default with the mark of one that we drew."""
    buffer = io.BytesIO()
    Pillow.fromarray(flatten(image)).save(buffer, "JPEG", quality=_JPEG_QUALITY, comment=comment)
    return buffer.getvalue()


def png(image: Image) -> bytes:
    """Encode a picture that we drew, with its transparency."""
    buffer, text = io.BytesIO(), PngInfo()
    text.add_text("Comment", SYNTHETIC)
    Pillow.fromarray(image).save(buffer, "PNG", pnginfo=text, compress_level=1)
    return buffer.getvalue()


def thumbnail(file: StoredFile) -> bytes:
    """Return the first frame as the runner sees it, in a format that any browser shows."""
    picture = Pillow.fromarray(flatten(_first_frame(file)[0]))
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return jpeg(np.asarray(picture), comment="")


def _checked(stored: StoredFile) -> InputFile:
    """Open an upload, but refuse a playlist: FFmpeg would read the files that it names."""
    file = open_input(stored.path, stored.name)
    if not (open_recording(file) or open_picture(file)):
        open_container(file, alone=True).close()
    return file


def _picture_behind(background: StoredFile | None) -> dict[str, Any]:
    return {"background": _checked(background)} if background else {}


def _first_frame(stored: StoredFile) -> tuple[Image, bool]:
    """Return an upload's first frame, and whether that is its only one."""
    file = _checked(stored)
    if open_recording(file):
        raise InputError(f"{file.name}: is a motion file, and holds no picture")
    footage = open_footage(file, "source", DEFAULT_RATE, exact=True)
    with contextlib.closing(footage.frames(TimeSpan())) as frames:
        return next(frames).image, footage.still


def _output_name(source: StoredFile, driver: str | None, options: Options, *, video: bool) -> str:
    usual = "png" if not video else "webm" if options.background == "none" else "mp4"
    return plain_name(f"{result_name(source.name, driver, options)}.{options.format or usual}")


def _command(
    request: PortraitRequest, inputs: Inputs, driver: str | None, output: str, **instead: Any
) -> str:
    if picture := inputs.get("background"):  # Without a dot, its name might pass for a colour.
        instead["background"] = file_argument("./" * ("." not in picture.name) + picture.name)
    options, controls = parse_choices(request.options.given() | instead)
    words = ["animate", *map(file_argument, filter(None, [inputs["source"].name, driver]))]
    words += ["--engine", request.engine] * (request.engine != "auto")
    for group in (options, controls):
        for name in (name for name in group.changed() if name != "format"):
            value = getattr(group, name)
            words += [group.flag(name), *([] if isinstance(value, bool) else [_typed(value)])]
    if not driver and not controls.changed() and options.idle is None:
        words += ["--yaw", "0"]  # the command wants a driver or a pose
    return command_line([*words, "-o", file_argument(output)])


def _typed(value: object) -> str:
    return (
        ",".join(map(_typed, value)) if isinstance(value, tuple) else str(value).removesuffix(".0")
    )
