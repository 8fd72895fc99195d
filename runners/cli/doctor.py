"""`voxwarp doctor`: what is installed, what it can run on, and what stands in the way."""

from __future__ import annotations

import contextlib
import importlib
import os
import platform
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ..._common.cache import cache_dir
from ..._common.files import check_writable
from . import console

# Each group's wheels write the same folder, and the one installed last wins.
_RIVALS = {
    "onnxruntime": [f"onnxruntime{kind}" for kind in ("", "-gpu", "-directml", "-openvino")],
    "cv2": [f"opencv{a}-python{b}" for a in ("", "-contrib") for b in ("-headless", "")],
    "cupy": ["cupy-cuda13x", "cupy-cuda12x", "cupy-cuda11x", "cupy"],
}
_OTHERS = ("voxwarp", "numpy", "onnx", "av", "nibabel", "scipy")
_MUST_IMPORT = ("numpy", "onnxruntime", "onnx", "av", "cv2", "nibabel", "scipy.ndimage")


def doctor(
    as_json: console.JsonOption = False,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Also check the GPU's results against the CPU's.")
    ] = False,
) -> None:
    """Show versions and devices, and check the install."""
    versions = _versions()
    problems = [*_clashes(versions), *_broken_imports(), *_cache_problems()]
    report: dict[str, Any] = {"python": platform.python_version(), "platform": platform.platform()}
    try:
        from ...ops.backends import describe

        report |= describe()
    except Exception as error:  # a broken install is what this command is for
        problems.append(f"the kernels can't run: {error}")
    if gpu:
        problems += _check_gpu(report)
    report |= {"cache": cache_dir(), "packages": versions, "problems": problems}
    if as_json:
        console.print_json(report)
    else:
        rows = [(k.replace("_", " "), _text(v)) for k, v in report.items() if k != "problems"]
        console.print_table((), [*rows, *(("problem", p) for p in problems or ["none found"])])
    if problems:
        raise typer.Exit(1)


def _check_gpu(report: dict[str, Any]) -> list[str]:
    """Add each check's result to the report, and return the problems."""
    try:
        from ...ops.backends.cuda import opening
        from .gpu_check import check

        rows = list(check())
        report["gpu"] = opening.details()
    except Exception as error:
        return [f"the GPU can't be checked: {error}"]
    report |= {f"gpu {row['check']}": row["result"] for row in rows}
    return [f"the GPU fails the check '{row['check']}'" for row in rows if not row["passed"]]


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _versions() -> dict[str, str]:
    from importlib import metadata

    found = {}
    for name in (*_OTHERS, *(name for group in _RIVALS.values() for name in group)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _clashes(versions: dict[str, str]) -> Iterator[str]:
    for module, group in _RIVALS.items():
        installed = [name for name in group if name in versions]
        if len(installed) > 1:
            yield (
                f"{' and '.join(installed)} overwrite each other's {module}; run "
                f"'pip uninstall {' '.join(installed)}', then install only one"
            )


def _broken_imports() -> Iterator[str]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ops does too, but may be what is broken
    for module in _MUST_IMPORT:
        try:
            importlib.import_module(module)
        except Exception as error:
            yield f"{module} does not load: {error}"


def _cache_problems() -> Iterator[str]:
    folder = cache_dir().absolute()
    try:
        check_writable(folder)
    except OSError as error:
        yield f"the cache {folder} can't be written ({error.strerror}); set VOXWARP_CACHE"
