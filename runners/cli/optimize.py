"""`voxwarp optimize`."""

from __future__ import annotations

import logging
import re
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
