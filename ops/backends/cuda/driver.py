"""Asks NVIDIA's driver what cards there are. It is quick, and needs neither CuPy nor a toolkit."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from ...._common.errors import DeviceError
from ...._common.system import CUDA_DRIVER

_NO_DEVICE, _STUB_LIBRARY = 100, 34
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_DEVICE_FILE = Path("/dev/nvidia0")


class NoGpu(DeviceError):
    """There is no card to be seen, so `auto` has nothing to report."""


@dataclass(frozen=True)
class Card:
    index: int
    name: str
    capability: tuple[int, int]
    driver: int  # the newest CUDA that the driver runs: 13000 is 13.0

    def __str__(self) -> str:
        return f"cuda:{self.index} ({self.name})"

    def check(self) -> None:
        """Fail if CUDA 13 can't run on it."""
        if self.capability < (7, 5):
            found = ".".join(map(str, self.capability))
            raise DeviceError(f"its compute capability is {found}, and CUDA 13 needs 7.5 or more")
        if self.driver < 13000:
            found = f"{self.driver // 1000}.{self.driver % 1000 // 10}"
            raise DeviceError(f"its driver runs CUDA {found}; update it to release 580 or later")


def cards() -> list[Card]:
    """At least one, or an error that says why there is none."""
    try:
        driver = ctypes.CDLL(CUDA_DRIVER)
    except OSError as error:
        if _DEVICE_FILE.exists():
            raise DeviceError(f"there is a GPU, but its driver does not load ({error})") from error
        raise NoGpu(f"no NVIDIA driver is installed ({CUDA_DRIVER} was not found)") from error
    status = driver.cuInit(0)
    count, version = ctypes.c_int(), ctypes.c_int()
    status = status or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE, _STUB_LIBRARY):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        cause = (text.value or b"unknown").decode(errors="replace")
        raise DeviceError(f"the NVIDIA driver fails to start (error {status}: {cause})")
    if not count.value:
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if chosen is None else f" (CUDA_VISIBLE_DEVICES is {chosen!r})"
        raise NoGpu(f"the NVIDIA driver sees no GPU{hint}")
    driver.cuDriverGetVersion(ctypes.byref(version))
    return [_card(driver, index, version.value) for index in range(count.value)]


def _card(driver: ctypes.CDLL, index: int, version: int) -> Card:
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(handle), index)
    driver.cuDeviceGetName(name, len(name), handle)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
    return Card(index, name.value.decode(errors="replace"), (major.value, minor.value), version)
