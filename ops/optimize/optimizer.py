"""Applies the passes to a model file, checks the result, and only then writes it."""

from __future__ import annotations

import contextlib
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ..._common.errors import DeviceError, ModelError, OutputError, UsageError
from .. import passes, trial
from ..backends import BACKENDS
from ..compile.compiler import edit
from ..compile.source import ModelSource
from ..core.device import Capabilities
from ..execute import checks
from ..graph import loading
from ..graph.editor import Editor
from ..graph.values import OPAQUE
from ..passes.precision import to_float16
from ..session import Session

_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2}
_PROTOBUF_BYTES = 1_800_000_000  # The format ends at 2 GiB.


@dataclass(frozen=True)
class OptimizeOptions:
    device: str = "cpu"
    precision: str = "fp32"
    portable: bool = False
    fp16_attention: bool = False

    def __post_init__(self) -> None:
        if self.device not in BACKENDS:
            raise UsageError(f"--device is {self.device!r}; use {' or '.join(BACKENDS)}")
        if self.precision not in _TOLERANCE:
            raise UsageError(f"--precision is {self.precision!r}; use fp32 or fp16")
        if self.precision == "fp16" and not BACKENDS[self.device].capabilities.float16:
            raise UsageError("--precision fp16 needs --device cuda; on a CPU, give it to Session")
        if self.fp16_attention and self.precision != "fp16":
            raise UsageError("--fp16-attention needs --precision fp16")


@dataclass(frozen=True)
class OptimizeSummary:
    applied: Counter[str]
    refused: Counter[tuple[str, str]]
    nodes: tuple[int, int]  # Before and after.
    checked_on: str
    checked_shapes: dict[str, tuple[int, ...]]
    difference: float
    made_up_integers: list[str]
    unchecked: dict[str, str]  # Why each of these outputs proves nothing.
    files: list[Path]


def optimize_file(
    source: Path,
    target: Path,
    options: OptimizeOptions,
    shapes: trial.Shapes,
    inputs: Sequence[str] = (),
) -> OptimizeSummary:
    """Optimise a model, keeping its dynamic axes. `shapes` and `inputs` are only for the check."""
    original = ModelSource(source, cached=False)
    _check_target(source, original.signature.external_files, target)
    if options.portable and original.signature.optimized:
        raise ModelError(f"{source}: is optimised already; --portable needs the original")
    stock = Session(original, optimize=False)  # type: ignore[arg-type]
    feeds, expected, made_up = trial.inputs_that_run(stock, str(source), shapes, inputs)
    repeated = stock.run(feeds)
    steady = {k: v for k, v in expected.items() if trial.difference(repeated[k], v) < 1e-5}
    if not steady:
        raise ModelError(f"{source}: its outputs are random, so a result can't be checked")
    unchecked = {
        name: "it is random" if name not in steady else "it is empty, uniform or not finite"
        for name, output in expected.items()
        if name not in steady or trial.is_blank(output)
    }
    del stock, repeated

    capabilities = Capabilities() if options.portable else BACKENDS[options.device].capabilities
    editor = edit(source, str(source), capabilities)
    before = sum(not node.outputs[0].is_graph_output() for node in editor.graph)
    try:
        report = _rewrite(editor, original, feeds, options)
    except MemoryError:
        raise
    except Exception as error:
        raise ModelError(f"{source}: can't be optimised: {error!r}") from error
    _drop_output_copies(editor)
    after = len(editor.graph)

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            names = _save(
                editor.model, Path(folder), target, bool(original.signature.external_files)
            )
            del editor
            result = _open(Path(folder, target.name), options)
            found = result.run(feeds)
            difference = trial.difference({name: found[name] for name in steady}, steady)
            if not difference <= _TOLERANCE[options.precision]:
                raise ModelError(
                    f"{source}: the optimised model's outputs are off by {difference:.1e} of their "
                    "range, so nothing was written"
                )
            for name in names:
                Path(folder, name).replace(target.with_name(name))
    except OSError as error:
        raise OutputError(f"{target}: can't be written: {error.strerror or error}") from error
    sizes = {name: array.shape for name, array in feeds.items()}
    integers = [name for name in made_up if feeds[name].dtype.kind == "i"]
    files = [target.with_name(name) for name in reversed(names)]
    return OptimizeSummary(
        report.applied,
        report.refused,
        (before, after),
        result.device,
        sizes,
        difference,
        integers,
        unchecked,
        files,
    )


def _check_target(source: Path, external_files: tuple[str, ...], target: Path) -> None:
    read = {path.resolve() for path in (source, *(source.parent / n for n in external_files))}
    for path in (target, _data_file(target)):
        if path.resolve() in read:
            raise UsageError(f"{path}: is part of the input; choose another output")
    if target.is_dir():
        raise OutputError(f"{target}: is a folder")


def _data_file(target: Path) -> Path:
    return target.with_name(f"{target.name}.data")


def _rewrite(
    editor: Editor, source: ModelSource, feeds: dict[str, Any], options: OptimizeOptions
) -> passes.Report:
    shapes = [array.shape for array in feeds.values()]
    if checks.fixed_shapes(source.signature.inputs) is not None:
        editor.fix_inputs(shapes)
    else:
        # Our operators must not go where shapes stay unknown even when the inputs' are known.
        probe = edit(Path(source.name), source.name, editor.target)
        probe.fix_inputs(shapes)
        passes.fold(probe)
        opaque = {node.outputs[0].name for node in probe.graph if node.meta.get(OPAQUE)}
        for node in editor.graph:
            node.meta[OPAQUE] = node.outputs[0].name in opaque
    report = passes.optimize(editor)
    if options.precision == "fp16":
        report.applied["converted to float16"] = to_float16(
            editor, attention=options.fp16_attention
        )
    if not options.portable:
        report.applied.update(BACKENDS[options.device].export(editor))
    report.applied = +report.applied
    return report


def _drop_output_copies(editor: Editor) -> None:
    """Undo the editor's Identity before each output, which ONNX Runtime may really copy."""
    outputs = editor.graph.outputs
    for index, output in enumerate(list(outputs)):
        copy = output.producer()
        value: Any = copy and copy.inputs[0]
        if (
            copy is None
            or value.producer() is None
            or value.is_graph_output()
            or outputs.count(output) > 1
        ):
            continue
        outputs[index] = value
        editor.graph.remove(copy, safe=True)
        value.name, value.type, value.shape = output.name, output.type, output.shape


def _save(model: ir.Model, folder: Path, target: Path, external: bool) -> list[str]:
    """Write the model into `folder`, and return the names of its files, the model's own last."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    if not external and sum(t.nbytes for t in tensors if t is not None) < _PROTOBUF_BYTES:
        ir.save(model, folder / target.name, format="protobuf")
        return [target.name]
    data = _data_file(target)
    if data.exists() and data.name not in _files_of(target):
        raise OutputError(f"{data}: exists, and the weights would go there; choose another output")
    ir.save(model, folder / target.name, "protobuf", data.name, size_threshold_bytes=1024)
    return [name for name in (data.name, target.name) if (folder / name).exists()]


def _files_of(model: Path) -> tuple[str, ...]:
    with contextlib.suppress(ModelError):
        return loading.signature(loading.load(model, str(model))).external_files
    return ()


def _open(path: Path, options: OptimizeOptions) -> Session:
    """Open a result on its device. Without a GPU, the CPU runs a CUDA graph's equivalent."""
    source: Any = ModelSource(path, cached=False)
    with contextlib.suppress(DeviceError):
        return Session(source, options.device, optimize=not options.portable)
    return Session(source, optimize=not options.portable)
