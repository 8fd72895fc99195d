"""`animate SOURCE DRIVING`."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..._common.errors import UsageError
from ..._common.progress import Progress
from . import console

if TYPE_CHECKING:
    from ..animate import Animation, Animator

_log = logging.getLogger("voxwarp")

_FACE = "N|all|L,T,R,B"
_REGION_ALIASES = {"exp": "expression", "lip": "lips"}  # LivePortrait's own names


def _option(*names: str, help: str, metavar: str | None = None, default: bool = True) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=default)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help, show_default=False)


def animate(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="The portrait: a picture or a video.")
    ],
    driving: Annotated[
        str | None,
        typer.Argument(
            metavar="DRIVING",
            help="A video, a picture, a motion file, camera:N, or - for a pipe. "
            "Leave it out to set the pose by hand.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        _option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .mp4, .mov, .mkv, .webm, .gif, .png, .jpg or .webp file, FOLDER/ for "
            "PNG frames, or - for a pipe.  [default: SOURCE--DRIVING.mp4]",
        ),
    ] = None,
    engine: Annotated[
        str,
        _option(
            metavar="auto|liveportrait|mesh",
            help="auto is LivePortrait on a GPU or with --weights, else mesh.",
        ),
    ] = "auto",
    weights: Annotated[
        str | None, _option(metavar="DIR", help="Read the engine's weights from this folder.")
    ] = None,
    device: console.DeviceOption = "auto",
    precision: console.PrecisionOption = "fp16",
    animal: Annotated[
        bool, _flag("--animal", "Use LivePortrait's model for cats and dogs. Needs --face L,T,R,B.")
    ] = False,
    face: Annotated[
        str,
        _option(
            metavar=_FACE,
            help="The source's face: its number from the left, all, or a box in pixels.",
        ),
    ] = "largest",
    driving_face: Annotated[
        str, _option(metavar=_FACE, help="The same for the driver.")
    ] = "largest",
    start: Annotated[
        str | None, _option(metavar="TIME", help="Begin here: seconds or M:SS.")
    ] = None,
    duration: Annotated[str | None, _option(metavar="TIME", help="Stop after this long.")] = None,
    relative: Annotated[
        bool,
        _option(
            "--relative/--absolute",
            help="Add the driver's change, or copy its pose and expression.",
        ),
    ] = True,
    reference: Annotated[
        str | None,
        _option(metavar="TIME|auto", help="The driver's neutral frame.  [default: its first]"),
    ] = None,
    region: Annotated[
        str, _option(metavar="all|expression|pose|lips|eyes", help="What moves.")
    ] = "all",
    multiplier: Annotated[float, _option(metavar="X", help="Scale the motion.")] = 1.0,
    smoothing: Annotated[
        float | None,
        _option(metavar="VARIANCE", help="Smooth the motion: 1e-6 is light, 1e-4 strong."),
    ] = None,
    stitching: Annotated[bool, _option(help="Keep the head on the source's shoulders.")] = True,
    retarget_eyes: Annotated[
        bool, _flag("--retarget-eyes", "Take only how far the driver's eyes are open.")
    ] = False,
    retarget_lips: Annotated[
        bool, _flag("--retarget-lips", "Take only how far the driver's lips are open.")
    ] = False,
    normalize_lips: Annotated[
        bool, _flag("--normalize-lips", "Close the source's lips first.")
    ] = False,
    steady_eyes: Annotated[
        bool, _flag("--steady-eyes", "Cancel a source video's own blinks.")
    ] = False,
    pitch: Annotated[
        float | None, _option(metavar="DEGREES", help="Without a driver: look down.")
    ] = None,
    yaw: Annotated[
        float | None,
        _option(metavar="DEGREES", help="Without a driver: turn to the picture's left."),
    ] = None,
    roll: Annotated[
        float | None, _option(metavar="DEGREES", help="Without a driver: tilt clockwise.")
    ] = None,
    eyes: Annotated[
        float | None, _option(metavar="RATIO", help="Without a driver: 0 is shut, 0.35 open.")
    ] = None,
    lips: Annotated[
        float | None, _option(metavar="RATIO", help="Without a driver: 0 is shut, 0.5 wide.")
    ] = None,
    crop: Annotated[bool, _option(help="--no-crop takes both inputs as ready crops.")] = True,
    crop_scale: Annotated[
        float, _option(metavar="X", help="The crop's side, in face sizes.")
    ] = 2.3,
    crop_x: Annotated[float, _option(metavar="SHARE", help="Move the crop to the right.")] = 0.0,
    crop_y: Annotated[float, _option(metavar="SHARE", help="Move the crop down.")] = -0.125,
    crop_rotation: Annotated[bool, _option(help="Turn the crop with the head.")] = True,
    crop_driving: Annotated[
        bool | None,
        _option(help="By default, unless the driver already looks like a crop.", default=False),
    ] = None,
    driving_crop_scale: Annotated[
        float, _option(metavar="X", help="The driver's crop's side.")
    ] = 2.2,
    driving_crop_x: Annotated[float, _option(metavar="SHARE", help="Move it to the right.")] = 0.0,
    driving_crop_y: Annotated[float, _option(metavar="SHARE", help="Move it down.")] = -0.1,
    max_size: Annotated[
        int | None, _option(metavar="PIXELS", help="Shrink the source's longer side to this.")
    ] = None,
    paste_back: Annotated[
        bool | None,
        _option(
            help="Give the whole picture, or the 512-pixel crop. "
            "By default the picture, unless cropping or stitching is off.",
            default=False,
        ),
    ] = None,
    side_by_side: Annotated[
        bool, _flag("--side-by-side", "Show the driver, the source and the result.")
    ] = False,
    audio: Annotated[
        str, _option(metavar="driving|source|none", help="Whose sound to take if both have any.")
    ] = "driving",
    save_motion: Annotated[
        str | None,
        _option(metavar="FILE", help="Also save the driver's motion, to use as DRIVING later."),
    ] = None,
    json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Move a portrait as the face in a driving video moves."""
    given = dict(locals())
    from ..animate import Animator
    from ..animate.options import Options

    options = {field.name: given[field.name] for field in dataclasses.fields(Options)}
    options |= {
        "face": _face(face, "--face"),
        "driving_face": _face(driving_face, "--driving-face"),
        "start": _seconds(start, "--start") or 0.0,
        "duration": _seconds(duration, "--duration"),
        "reference": "auto" if reference == "auto" else _seconds(reference, "--reference"),
        "region": _REGION_ALIASES.get(region, region),
    }
    pose = {n: given[n] for n in ("pitch", "yaw", "roll", "eyes", "lips") if given[n] is not None}
    if driving is not None and pose:
        raise UsageError(f"--{next(iter(pose))} edits a still by hand; leave out DRIVING")
    if driving is None and (save_motion or not pose):
        raise UsageError("give DRIVING, or a pose with --pitch, --yaw, --roll, --eyes or --lips")
    if output == "-" and (json or sys.stdout.isatty()):
        raise UsageError("-o - writes video to standard output: pipe it, and leave out --json")

    with console.progress(quiet) as progress:
        animator = Animator(
            engine, device=device, precision=precision, weights=weights, animal=animal
        )
        if driving is None:
            summary = _edit(animator, source, output, progress, pose | options)
        else:
            with _interrupt_ends_recording(driving) as cancel:
                options |= {"save_motion": save_motion, "progress": progress, "cancel": cancel}
                result = animator.animate(source, driving, output, **options)
            _report(result)
            summary = dataclasses.asdict(result)
    if json:
        console.print_json(summary)


def _edit(
    animator: Animator,
    source: str,
    output: str | None,
    progress: Progress | None,
    settings: dict[str, Any],
) -> dict[str, Any]:
    from ..animate.media.output import unused_name

    output = output or str(unused_name(f"{Path(source).stem}--edited", ".png"))
    height, width = animator.edit(source, output, progress=progress, **settings).shape[:2]
    _log.info("Wrote %s: %dx%d", output, width, height)
    summary = {"output": output, "engine": animator.engine, "device": animator.device}
    return summary | {"frames": 1, "width": width, "height": height}


def _report(result: Animation) -> None:
    size = f"{result.width}x{result.height}"
    if result.duration:
        pace = result.frames / result.elapsed
        speed = f"{pace:.0f} frames a second" if pace >= 2 else f"{1 / pace:.1f} s a frame"
        size += f", {result.frames} frames, {result.duration:.2f} s (made at {speed})"
    _log.info("Wrote %s: %s", result.output, size)


@contextlib.contextmanager
def _interrupt_ends_recording(driving: str) -> Iterator[threading.Event | None]:
    """A camera never ends by itself, so the first Ctrl-C finishes the file. The second aborts."""
    from ..animate.media.inputs import is_live

    if not is_live(driving) or threading.current_thread() is not threading.main_thread():
        yield None
        return
    stop = threading.Event()

    def finish(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        stop.set()

    previous = signal.signal(signal.SIGINT, finish)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous)


def _face(text: str, flag: str) -> Any:
    if text in ("largest", "all"):
        return text
    with contextlib.suppress(ValueError):
        parts = text.strip("()[] ").replace(",", " ").split()
        if len(parts) == 1:
            return int(parts[0])
        if len(parts) == 4:
            return tuple(map(float, parts))
    raise UsageError(
        f"{flag} is {text!r}; it must be largest, all, a number from 1, or LEFT,TOP,RIGHT,BOTTOM"
    )


def _seconds(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        parts = [float(part) for part in text.removesuffix("s").split(":")]
        if len(parts) <= 3 and (len(parts) == 1 or "-" not in text):
            return sum(part * 60**place for place, part in enumerate(reversed(parts)))
    raise UsageError(f"{flag} is {text!r}; it must be a time such as 2.5 or 1:30")
