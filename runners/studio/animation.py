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

from PIL import Image as Pillow

from ..._common.errors import InputError
from ..._common.progress import Monitor
from ..animate import Animator, Puppet, Stream
from ..animate.driving.motion_file import open_recording
from ..animate.images import Image, flatten
from ..animate.media.decode import open_container
from ..animate.media.file import InputFile
from ..animate.media.frame import DEFAULT_RATE, SYNTHETIC, TimeSpan
from ..animate.media.inputs import moves, open_footage, open_input
from ..animate.media.picture import open_picture
from ..animate.options import Controls, Options, parse_choices
from ..animate.pipeline.inputs import result_name
from ..animate.tracking import FaceFinder
from ..animate.tracking.selection import FaceSelector
from .activity import Activity
from .commands import command_line, file_argument
from .files import FileStore, StoredFile, plain_name
from .jobs import JobOrder, JobOutputs
from .schemas import AnimateRequest, FoundFaces, PortraitRequest

PREVIEW_SIDE = 1024
_KEPT_PUPPETS = 4
_JPEG_QUALITY = 90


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

    def order(self, request: AnimateRequest) -> JobOrder:
        source = self._files[request.source]
        driving = None if request.driving is None else self._files[request.driving]
        inputs = {"source": source} | ({"driving": driving} if driving else {})
        given = request.options.model_dump(exclude_unset=True)
        options, controls = parse_choices(given)
        animator, driver = self._animator(request.engine), driving.name if driving else None
        still = options.idle is None and not any(moves(str(file.path)) for file in inputs.values())
        name = _output_name(source, driver, options, "png" if still else "mp4")

        def work(folder: Path, monitor: Monitor) -> JobOutputs:
            result = animator.animate(
                _checked(source),
                _checked(driving) if driving else None,
                folder / name,
                progress=monitor.progress,
                cancel=monitor.cancel,
                **given,
            )
            summary = dataclasses.asdict(result) | {"output": name}
            return JobOutputs({"animation": folder / name}, summary)

        command = _command(source, driver, name, request.engine, options, controls)
        return JobOrder("animate", request, command, inputs, work)

    def pose(self, request: PortraitRequest) -> tuple[bytes, str]:
        """Return a preview, and the command that draws it at full size."""
        source = self._files[request.source]
        options, controls = parse_choices(request.options.model_dump(exclude_unset=True))
        side = min(options.max_size or PREVIEW_SIDE, PREVIEW_SIDE)
        small = self._on_same_face(source, dataclasses.replace(options, max_size=side))
        with self._engine_locks[request.engine]:
            puppet = self._puppet(source, request.engine, small)
            puppet.warn_again()
            picture = puppet.draw(**vars(controls))
        name = _output_name(source, None, Options(), "png")
        return jpeg(picture), _command(source, None, name, request.engine, options, controls)

    def stream(self, request: PortraitRequest) -> tuple[Stream, str]:
        """Return a stream, and the command that records the same from the first camera."""
        source = self._files[request.source]
        options, controls = parse_choices(request.options.model_dump(exclude_unset=True))
        options = self._on_same_face(source, options)
        animator = self._animator(request.engine)
        with self._activity.watched() as progress:
            choices = vars(options) | vars(controls)
            stream = animator.stream(_checked(source), progress=progress, **choices)
        name = _output_name(source, "camera", Options(), "mp4")
        return stream, _command(source, "camera:0", name, request.engine, options, controls)

    def _new_puppet(self, source: StoredFile, engine: str, options: Options) -> Puppet:
        with self._activity.watched() as progress:
            progress("preparing the portrait", 0, None)
            animator = self._animator(engine)
            return animator.puppet(_checked(source), progress=progress, **vars(options))

    def _new_finder(self) -> FaceFinder:
        with self._activity.watched() as progress:
            return FaceFinder(None, Monitor(progress))

    def _find_faces(self, file: StoredFile) -> FoundFaces:
        image, still = _first_frame(file)
        selector = FaceSelector(
            self._finder(), "all", file.name, "--face", optional=False, still=still, way_out=""
        )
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


def jpeg(image: Image) -> bytes:
    """Encode a picture that we drew, marked as synthetic."""
    return _encoded(Pillow.fromarray(flatten(image)), comment=SYNTHETIC)


def thumbnail(file: StoredFile) -> bytes:
    """Return the first frame as the runner sees it, in a format that any browser shows."""
    picture = Pillow.fromarray(flatten(_first_frame(file)[0]))
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return _encoded(picture)


def _encoded(picture: Pillow.Image, **settings: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=_JPEG_QUALITY, **settings)
    return buffer.getvalue()


def _checked(stored: StoredFile) -> InputFile:
    """Open an upload, but refuse a playlist: FFmpeg would read the files that it names."""
    file = open_input(stored.path, stored.name)
    if not (open_recording(file) or open_picture(file)):
        open_container(file, alone=True).close()
    return file


def _first_frame(stored: StoredFile) -> tuple[Image, bool]:
    """Return an upload's first frame, and whether that is its only one."""
    file = _checked(stored)
    if open_recording(file):
        raise InputError(f"{file.name}: is a motion file, and holds no picture")
    footage = open_footage(file, "source", DEFAULT_RATE, exact=True)
    with contextlib.closing(footage.frames(TimeSpan())) as frames:
        return next(frames).image, footage.still


def _output_name(source: StoredFile, driver: str | None, options: Options, usual: str) -> str:
    return plain_name(f"{result_name(source.name, driver, options)}.{options.format or usual}")


def _command(
    source: StoredFile,
    driver: str | None,
    output: str,
    engine: str,
    options: Options,
    controls: Controls,
) -> str:
    words = ["animate", *map(file_argument, filter(None, [source.name, driver]))]
    words += ["--engine", engine] * (engine != "auto")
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
