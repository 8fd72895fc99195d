"""The registry of back ends, and the ways from a device's name or an array to one."""

from __future__ import annotations

import re
from typing import Any

from ..._common.errors import UsageError
from ..core.arrays import ArrayKernels
from ..core.device import PRECISIONS, Backend, Device, DeviceSettings
from . import cpu, cuda

HOST = cpu.BACKEND
BACKENDS = {backend.name: backend for backend in (HOST, cuda.BACKEND)}
"""The device "auto" is the last of these that works."""


def open_device(name: str, settings: DeviceSettings | None = None) -> Device:
    settings = settings or DeviceSettings()
    choices = [(b, None) for b in reversed(BACKENDS.values())] if name == "auto" else [_parse(name)]
    if settings.threads is not None and settings.threads < 1:
        raise UsageError(f"threads is {settings.threads}; give 1 or more")
    if (precision := settings.precision) not in PRECISIONS:
        raise UsageError(f"no precision is called {precision!r}; use {' or '.join(PRECISIONS)}")
    return next(filter(None, (backend.open(number, settings) for backend, number in choices)))


def _parse(name: str) -> tuple[Backend, int | None]:
    match = isinstance(name, str) and re.fullmatch(r"(\w+)(?::(\d+))?", name)
    if not match or match[1] not in BACKENDS or (match[1] == HOST.name and match[2]):
        known = f"{', '.join(BACKENDS)} or {[*BACKENDS][-1]}:N"
        raise UsageError(f"no device is called {name!r}; use auto, {known}")
    return BACKENDS[match[1]], int(match[2] or 0)


def kernels_on(device: str) -> ArrayKernels:
    backend, number = _parse(device)
    return backend.array_kernels(number or 0)


def kernels_for(array: Any) -> ArrayKernels:
    """Return the array kernels of the device that holds `array`."""
    backend, number = home_of(array)
    return backend.array_kernels(number)


def home_of(array: Any) -> tuple[Backend, int]:
    where = getattr(array, "__dlpack_device__", None)
    kind, number = where() if callable(where) else (None, 0)
    return next((b for b in BACKENDS.values() if kind in b.dlpack_types), HOST), int(number)


def describe() -> dict[str, Any]:
    return {key: fact for backend in BACKENDS.values() for key, fact in backend.describe().items()}
