"""`voxwarp optimize` and `voxwarp bench`, the commands for any ONNX model."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import re
import statistics
import timeit
from pathlib import Path
from typing import Annotated

import typer

from ..._common.errors import OutputError, UsageError
from . import console

ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1x3x224x224", help="Of a made-up input. Repeatable."),
]
InputOption = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE.npy|FILE.npz", help="Real inputs. Repeatable."),
]
_HEAVIEST = 10


def parse_shapes(given: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in given or ():
        if not (match := re.fullmatch(r"(.+)=([1-9]\d{0,8}(?:[x,][1-9]\d{0,8})*)", text)):
            raise UsageError(f"--shape is {text!r}; write it like image=1x3x224x224")
        shapes[match[1]] = [int(size) for size in re.split("[x,]", match[2])]
    return shapes


def format_shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(
        f"{name}={'x'.join(map(str, shape)) or '()'}" for name, shape in shapes.items()
    )


def optimize(
    model: Annotated[Path, typer.Argument(metavar="IN.onnx")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.onnx", help="Default: IN.optimized.onnx."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Where it will run.")] = "cpu",
    precision: console.PrecisionOption = "fp32",
    fp16_attention: Annotated[
        bool, typer.Option("--fp16-attention", help="Attention in float16 too. It may overflow.")
    ] = False,
    portable: Annotated[
        bool, typer.Option("--portable", help="Keep to what stock ONNX Runtime runs.")
    ] = False,
    shape: ShapeOption = None,
    inputs: InputOption = None,
    as_json: console.JsonOption = False,
) -> None:
    """Rewrite an ONNX model to run faster, and check that its results stay the same."""
    from ...ops.optimize.optimizer import OptimizeOptions, optimize_file

    options = OptimizeOptions(device, precision, portable, fp16_attention)
    target = output or Path(f"{model.stem}.optimized.onnx")
    if output is None and target.exists():
        raise OutputError(f"{target}: exists; name it with -o to replace it")
    done = optimize_file(model, target, options, parse_shapes(shape), inputs or ())
    if as_json:
        console.print_json(
            {
                "files": done.files,
                "nodes": dict(zip(("before", "after"), done.nodes, strict=True)),
                "applied": dict(done.applied),
                "refused": [
                    {"rule": rule, "reason": reason, "count": count}
                    for (rule, reason), count in done.refused.items()
                ],
                "check": {
                    "device": done.checked_on,
                    "shapes": done.checked_shapes,
                    "difference": done.difference,
                    "unchecked": done.unchecked,
                    "made_up_integers": done.made_up_integers,
                },
            }
        )
    else:
        rows = [(str(count), "done", rule) for rule, count in done.applied.items()]
        rows += [(str(n), "refused", f"{rule}: {why}") for (rule, why), n in done.refused.items()]
        console.print_table(("count", "result", "rewrite"), rows, "><<")
    log = logging.getLogger("voxwarp")
    log.info(
        "outputs are within %.1e of the original's for %s",
        done.difference,
        format_shapes(done.checked_shapes),
    )
    for name, why in done.unchecked.items():
        log.warning("could not check the output %r: %s; try real inputs with --input", name, why)
    if done.made_up_integers:
        names = ", ".join(done.made_up_integers)
        log.warning("the check filled %s with one made-up number; see --input", names)
    if device == "cuda" and done.checked_on == "cpu":
        log.warning(
            "no GPU is usable here, so that check ran on the CPU and can't show float16 overflow"
        )
    log.info("wrote %s: %d nodes became %d", " and ".join(map(str, done.files)), *done.nodes)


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
