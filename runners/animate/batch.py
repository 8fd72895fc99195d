"""Animates every source by every driver, with one pass over each driver."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..._common.arguments import reworded
from ..._common.errors import InputError, OutputError, UsageError, VoxwarpError, describe
from ..._common.files import names_folder
from .call import Call
from .driving.replay import ReplayedDriver
from .media.file import OutputFile
from .media.inputs import is_live, open_input
from .options import FORMATS
from .pipeline.inputs import open_driver, open_source, result_name
from .pipeline.job import Job
from .pipeline.writing import Animation, write
from .render.scenes import SceneBuilder
from .threads import Stopwatch

log = logging.getLogger("voxwarp")

_KEPT_PORTRAITS = 8
"""So many stay prepared from one driver to the next. Each holds several copies of its picture."""

# Anything else, such as missing weights, would spoil every pair alike.
_OF_ONE_PAIR = (InputError, OutputError, UsageError)


def animate_all(
    call: Call, sources: Any, drivers: Any, folder: str | os.PathLike[str]
) -> list[Animation | VoxwarpError]:
    sources, drivers = _listed(sources, "sources"), _listed(drivers, "drivers")
    for given in filter(is_live, (*sources, *drivers)):
        raise UsageError(f"{given}: a camera or a pipe can't be one of several inputs")
    if os.fspath(folder) == "-" or (
        Path(folder).suffix[1:].lower() in FORMATS and not names_folder(folder)
    ):
        raise UsageError(f"{folder}: several results need a folder; see also --format")
    folder = os.path.join(folder, "")  # noqa: PTH118
    OutputFile(folder, "folder").check([], folder=True)
    _ = call.engine, call.sound, call.background  # These would fail alike for every pair.

    opened = functools.cache(lambda index: open_input(sources[index], "source"))
    prepared: dict[int, SceneBuilder] = {}
    results: list[Animation | VoxwarpError] = []
    for driving in drivers:
        with contextlib.ExitStack() as stack:
            try:
                driver = open_driver(call, driving)
                if len(sources) > 1 and driving is not None and not driver.gives_poses:
                    driver = ReplayedDriver(driver, stack)
            except _OF_ONE_PAIR as error:
                results += [_failed(error, results)] * len(sources)
                continue
            for index, source in enumerate(sources):
                call.watch, name = Stopwatch(), folder + result_name(source, driving, call.options)
                try:
                    builder = prepared.get(index) or open_source(call, opened(index))
                    if builder.source.still and len(drivers) > 1 and index < _KEPT_PORTRAITS:
                        prepared[index] = builder
                    result = write(call, Job(call, builder, driver), None, name)
                except _OF_ONE_PAIR as error:
                    results.append(_failed(error, results))
                else:
                    log.info("Wrote %s", result.describe())
                    results.append(result)
    return results


def _listed(given: Any, role: str) -> list[Any]:
    single = isinstance(given, str | bytes | bytearray | np.ndarray) or hasattr(given, "read")
    listed = [given] if single or not isinstance(given, Iterable) else list(given)
    if not listed:
        raise UsageError(f"{role}: there are none")
    return listed


def _failed(error: VoxwarpError, earlier: list[Animation | VoxwarpError]) -> VoxwarpError:
    if str(reworded(error)) not in map(str, earlier):
        log.error("%s", describe(error))
    return error.with_traceback(None)  # which would keep the pair's pictures alive
