"""`animate SOURCE DRIVING`."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import gc
import inspect
import itertools
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from ..._common.errors import UsageError, describe
from ..._common.system import keep_heap
from ..animate.engines.registry import ENGINES
from ..animate.options import Controls, Options
from . import console
from .flags import flag_for, with_flags

_log = logging.getLogger("voxwarp")

_SOURCE = "The portrait: a picture or a video."
_DRIVING = (
    "A video, a sound file, a picture, a motion file, camera:N or - for a pipe. "
    "Without it, pose by hand or give --idle."
)
_OUT = (
    "A .mp4, .mov, .mkv, .webm, .gif, .y4m, .png, .jpg or .webp file, FOLDER/ for PNG frames, "
    "or - for a pipe.  [default: SOURCE--DRIVING.mp4]"
)
_BY = "A driver for all the other files named. Give it again for each further one."
_AUTO = "auto goes by the device and --weights."
_WEIGHTS = "Read the engine's weights from this folder."
_ANIMAL = "Use a model for cats and dogs. Needs --face L,T,R,B."
_FPS = "The frame rate of a still that a voice or --idle moves."
_SAVE_MOTION = "Also save the driver's motion, to use as DRIVING later."

_STAGES = 4
_DOUBLE_PRESS_SECONDS = 1
_REGION_ALIASES = {"exp": "expression", "lip": "lips"}


def _face(text: str, flag: str) -> Any:
    """Parse a number or a box, and leave any other text for `Options` to judge."""
    parts = text.strip("()[] ").replace(",", " ").split()
    with contextlib.suppress(ValueError):
        return int(parts[0]) if len(parts) == 1 else tuple(map(float, parts))
    return text


def _seconds(text: str, flag: str) -> float:
    with contextlib.suppress(ValueError):
        parts = [float(part) for part in text.removesuffix("s").split(":")]
        if len(parts) <= 3 and (len(parts) == 1 or "-" not in text):
            return sum(part * 60**place for place, part in enumerate(reversed(parts)))
    raise UsageError(f"{flag} is {text!r}; it must be a time such as 2.5 or 1:30")


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    "face": _face,
    "driving_face": _face,
    "start": _seconds,
    "duration": _seconds,
    "idle": _seconds,
    "reference": lambda text, flag: text if text == "auto" else _seconds(text, flag),
    "region": lambda text, _: _REGION_ALIASES.get(text, text),
}
"""For the options that are typed as text of a form of their own."""


def _parameter(option: dataclasses.Field[Any], kind: Any, by_hand: bool) -> inspect.Parameter:
    """Make an option's flag. A control defaults to None, so that `--yaw 0` counts as a pose."""
    default, names = None if by_hand else option.default, []
    if option.name == "relative":
        names = ["--relative/--absolute"]
    elif default is False:
        names = ["--" + option.name.replace("_", "-")]
    kind = str | None if option.name in _PARSERS or kind is Any else kind
    return flag_for(option, kind, default, *names, shown=bool(default))


@with_flags(
    _parameter(option, get_type_hints(group)[option.name], group is Controls)
    for group in (Options, Controls)
    for option in dataclasses.fields(group)
)
def animate(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    driving: Annotated[list[str] | None, typer.Argument(metavar="DRIVING", help=_DRIVING)] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="OUT", help=_OUT)] = None,
    engine: Annotated[str, typer.Option(metavar="|".join(["auto", *ENGINES]), help=_AUTO)] = "auto",
    weights: Annotated[str | None, typer.Option(metavar="DIR", help=_WEIGHTS)] = None,
    device: console.DeviceOption = "auto",
    precision: console.PrecisionOption = "fp16",
    animal: Annotated[bool, typer.Option("--animal", help=_ANIMAL)] = False,
    *,
    drivers: Annotated[
        list[str] | None, typer.Option("--driving", metavar="FILE", help=_BY)
    ] = None,
    save_motion: Annotated[str | None, typer.Option(metavar="FILE", help=_SAVE_MOTION)] = None,
    fps: Annotated[float, typer.Option(metavar="RATE", help=_FPS)] = 25,
    json: console.JsonOption = False,
    quiet: console.QuietOption = False,
    **chosen: Any,
) -> None:
    """Move a portrait as the face in a driving video moves, or as a voice speaks.

    Several pictures may come before several clips. Each pair's result goes into the folder OUT.
    """
    # Loading makes many objects and frames make no cycles, so collecting is mostly lost time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    from ..animate.animator import Animator

    options = {
        name: _PARSERS[name](value, "--" + name.replace("_", "-")) if name in _PARSERS else value
        for name, value in chosen.items()
        if value is not None
    }
    paths = [source, *(driving or [])]
    sources, drivers = (paths, drivers) if drivers else _sources_and_drivers(paths)
    if not drivers and not any(name in options for name in ("idle", *vars(Controls()))):
        raise UsageError(
            "give DRIVING, or a pose with controls such as --yaw 10, or --idle SECONDS"
        )
    if output == "-" and (json or sys.stdout.isatty()):
        raise UsageError("-o - writes video to standard output: pipe it, and leave out --json")
    several = len(sources) > 1 or len(drivers) > 1
    if len(paths) > 2 and output is None and not Path(paths[-1]).exists():
        raise UsageError(f"{paths[-1]}: no such file; if it is the output, put -o before it")
    if several and save_motion:
        raise UsageError("--save-motion takes one source and one driver")

    options["fps"] = fps
    suit_process_to_frames()
    with console.progress(quiet) as options["progress"]:
        animator = Animator(
            engine, device=device, precision=precision, weights=weights, animal=animal
        )
        if several:
            results = animator.animate_many(sources, drivers, output or ".", **options)
            summary = _summary(sources, drivers, results)
        else:
            driver = drivers[0] if drivers else None
            with _interrupt_ends_recording(driver) as options["cancel"]:
                result = animator.animate(
                    source, driver, output, save_motion=save_motion, **options
                )
            _log.info("Wrote %s", result.describe())
            summary = dataclasses.asdict(result)
    if json:
        console.print_json(summary)
    if failed := summary.get("failed"):
        _log.error("%d of %d results could not be made", len(failed), len(results))
        raise typer.Exit(1)


def suit_process_to_frames() -> None:
    """Tune the heap and OpenCV's threads. That affects the process, so the library does not."""
    import cv2

    keep_heap()
    # The pipeline's own stages fill a few cores, and OpenCV's threads would only spin against them.
    if cv2.getNumThreads() <= _STAGES:
        cv2.setNumThreads(1)


def _sources_and_drivers(paths: list[str]) -> tuple[list[str], list[str]]:
    """Split the paths. Of more than two, the drivers begin with the first that is no still."""
    from ..animate.media.inputs import moves

    if len(paths) <= 2:
        return paths[:1], paths[1:]
    first = next((index for index, path in enumerate(paths) if moves(path)), 0)
    if not first:
        raise UsageError("which of these files are drivers? Put --driving before each of them")
    return paths[:first], paths[first:]


def _summary(sources: list[str], drivers: list[str], results: list[Any]) -> dict[str, Any]:
    summary: dict[str, Any] = {"results": [], "failed": []}
    for (driver, source), result in zip(itertools.product(drivers, sources), results, strict=True):
        pair = {"source": source, "driving": driver}
        if isinstance(result, Exception):
            summary["failed"].append(pair | {"error": describe(result)})
        else:
            summary["results"].append(pair | dataclasses.asdict(result))
    return summary


@contextlib.contextmanager
def _interrupt_ends_recording(driving: str | None) -> Iterator[threading.Event | None]:
    """A camera never ends by itself, so Ctrl-C finishes the file. A later one aborts."""
    from ..animate.media.inputs import is_live

    if not is_live(driving) or threading.current_thread() is not threading.main_thread():
        yield None
        return
    stop, presses = threading.Event(), []

    def finish(number: int, frame: Any) -> None:
        presses.append(time.monotonic())
        if len(presses) == 1:
            stop.set()
        elif presses[-1] - presses[0] > _DOUBLE_PRESS_SECONDS and callable(previous):
            previous(number, frame)

    previous: Any = signal.signal(signal.SIGINT, finish)
    try:
        yield stop
    finally:
        if not presses:  # Otherwise the second of two quick presses may be still to come.
            signal.signal(signal.SIGINT, previous)
