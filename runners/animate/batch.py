"""Every portrait by every driver."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import time
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..._common.errors import InputError, OutputError, UsageError, VoxwarpError
from .assembly import Assembly, result_name
from .driving.replay import ReplayedDriver
from .media.inputs import Input, is_live, open_input
from .media.output import is_folder
from .media.output_file import OutputFile
from .options import FORMATS
from .render.scenes import SceneBuilder
from .result import Animation, described

log = logging.getLogger("voxwarp")

_KEPT_PORTRAITS = 8
"""So many stay prepared from one driver to the next. Each holds several copies of its picture."""

# Anything else, such as missing weights, would spoil every pair alike.
_OF_ONE_PAIR = (InputError, OutputError, UsageError)


def animate_all(
    parts: Assembly, sources: Any, drivers: Any, folder: str | os.PathLike[str], rate: Fraction
) -> list[Animation | VoxwarpError]:
    sources, drivers = _listed(sources, "sources"), _listed(drivers, "drivers")
    for given in (*sources, *drivers):
        if isinstance(given, str | os.PathLike) and is_live(os.fspath(given)):
            raise UsageError(f"{given}: a camera or a pipe can't be one of several inputs")
    if os.fspath(folder) == "-" or (
        Path(folder).suffix[1:].lower() in FORMATS and not is_folder(folder)
    ):
        raise UsageError(f"{folder}: several results need a folder; see also --format")
    folder = os.path.join(folder, "")  # noqa: PTH118
    OutputFile(folder, "folder").check([], folder=True)
    parts.check()

    @functools.cache
    def opened(index: int) -> Input:
        return open_input(sources[index], "source")

    prepared: dict[int, SceneBuilder] = {}
    results: list[Animation | VoxwarpError] = []
    for driving in drivers:
        with contextlib.ExitStack() as stack:
            try:
                driver = parts.driver(driving, rate)
                if len(sources) > 1 and driving is not None:
                    driver = ReplayedDriver(driver, stack)
            except _OF_ONE_PAIR as error:
                results += [_failed(error, results)] * len(sources)
                continue
            for index, source in enumerate(sources):
                began, name = time.perf_counter(), result_name(source, driving)
                try:
                    builder = prepared.get(index) or parts.scene_builder(opened(index), rate)
                    if builder.source.still and len(drivers) > 1 and index < _KEPT_PORTRAITS:
                        prepared[index] = builder
                    result = parts.write(
                        parts.job(builder, driver), None, folder + name, None, began
                    )
                except _OF_ONE_PAIR as error:
                    results.append(_failed(error, results))
                else:
                    log.info("Wrote %s", described(result))
                    results.append(result)
    return results


def _listed(given: Any, role: str) -> list[Any]:
    single = isinstance(given, str | bytes | bytearray | np.ndarray) or hasattr(given, "read")
    listed = [given] if single or not isinstance(given, Iterable) else list(given)
    if not listed:
        raise UsageError(f"{role}: there are none")
    return listed


def _failed(error: VoxwarpError, earlier: list[Animation | VoxwarpError]) -> VoxwarpError:
    if str(error) not in map(str, earlier):
        log.error("%s", error)
    return error.with_traceback(None)  # which would keep the pair's pictures alive
