"""Picks the build of the C++ kernels that suits this processor."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType
from typing import Any

from ...._common.errors import DeviceError
from ...core.runtime import onnxruntime
from ...core.system import cpu_threads


@functools.cache
def _load(name: str) -> ModuleType:
    try:
        module = importlib.import_module(f"._kernels_{name}", __package__)
    except ImportError as error:
        raise DeviceError(f"the {name} kernels don't load ({error}); reinstall voxwarp") from error
    module.set_default_thread_count(cpu_threads())
    return module


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """List the instruction sets that this processor has, best first."""
    return tuple(_load("baseline").instruction_sets())


def instruction_set() -> str:
    """Return the instruction set that `$VOXWARP_ISA` names, or else the best one."""
    available = instruction_sets()
    name = os.environ.get("VOXWARP_ISA") or available[0]
    if name not in available:
        raise DeviceError(f"VOXWARP_ISA is {name!r}; this processor has {', '.join(available)}")
    return name


def kernels() -> ModuleType:
    """Return the compiled module for `instruction_set()`."""
    return _load(instruction_set())


def describe() -> dict[str, Any]:
    """Report ONNX Runtime's version and providers, and what the CPU kernels will use."""
    return {
        "onnxruntime": onnxruntime().__version__,
        "providers": onnxruntime().get_available_providers(),
        "instruction_set": instruction_set(),
        "instruction_sets": list(instruction_sets()),
        "threads": cpu_threads(),
    }
