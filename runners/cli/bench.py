"""`voxwarp bench`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import statistics
import timeit
from pathlib import Path
from typing import Annotated

import typer

from . import console
from .optimize import InputOption, ShapeOption, format_shapes, parse_shapes

_HEAVIEST = 10


def bench(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    device: console.DeviceOption = "cpu",
    precision: console.PrecisionOption = "fp32",
    shape: ShapeOption = None,
    inputs: InputOption = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="Timed runs of each.")] = 7,
    as_json: console.JsonOption = False,
) -> None:
    """Time a model in stock ONNX Runtime and in voxwarp, and show the heaviest steps."""
    from ...ops import Session, trial

    shapes, log = parse_shapes(shape), logging.getLogger("voxwarp")
    sessions = {"voxwarp": Session(model, device, precision=precision)}
    if sessions["voxwarp"]._source.signature.optimized:
        log.info("stock ONNX Runtime can't run an optimised model; bench the original to compare")
    else:
        sessions = {"onnxruntime": Session(model, device, optimize=False), **sessions}
    first = next(iter(sessions.values()))
    feeds, expected, _ = trial.inputs_that_run(first, str(model), shapes, inputs or ())
    difference = trial.difference(sessions["voxwarp"].run(feeds), expected)

    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _, name in itertools.product(range(runs), sessions):  # They take turns.
        times[name].append(timeit.timeit(functools.partial(sessions[name].run, feeds), number=1))
    seconds = {name: statistics.median(each) for name, each in times.items()}
    plan = sessions["voxwarp"].explain(feeds)
    heaviest = sorted(plan.steps, key=lambda step: -step.seconds)[:_HEAVIEST]
    sizes = {name: array.shape for name, array in feeds.items()}
    ratio = seconds["onnxruntime"] / seconds["voxwarp"] if len(seconds) > 1 else None
    if as_json:
        console.print_json(
            {
                "device": sessions["voxwarp"].device,
                "shapes": sizes,
                "seconds": seconds,
                "speedup": ratio,
                "difference": difference if ratio else None,
                "heaviest": [dataclasses.asdict(step) for step in heaviest],
            }
        )
        return
    print(console.one_line(f"{format_shapes(sizes)} on {sessions['voxwarp'].device}"))
    for name, median in seconds.items():
        print(f"{median * 1e3:9.2f} ms  {name}")
    if ratio:
        print(f"{ratio:9.2f} x   as fast; outputs differ by {difference:.1e} of their range")
    print(f"\nThe heaviest of {len(plan.steps)} steps:", *heaviest, sep="\n")
