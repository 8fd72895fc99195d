"""The build back end: scikit-build-core, with Clang from the `ziglang` wheel where no compiler is.

That is always so on Windows, whose usual compilers can't build the kernels. Set `CXX` to choose.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the hooks that need no compiler)

Settings = dict[str, Any] | None

_ZIG = "ziglang~=0.17.0"
_PROBE = b"""
#include <optional>
#if !defined(__clang__) && __GNUC__ < 9
#error too old
#endif
"""


def _succeeds(*command: str, text: bytes = b"") -> bool:
    try:
        return subprocess.run(command, input=text, capture_output=True).returncode == 0
    except OSError:
        return False


@functools.cache
def _system_compiler() -> str | None:
    if chosen := os.environ.get("CXX"):
        return chosen
    # Without Apple's tools, macOS has only stubs of the compilers, which open a dialogue.
    if sys.platform == "win32" or (
        sys.platform == "darwin" and not _succeeds("xcode-select", "--print-path")
    ):
        return None
    check = ("-std=c++17", "-fsyntax-only", "-x", "c++", "-")
    return next((c for c in ("c++", "g++", "clang++") if _succeeds(c, *check, text=_PROBE)), None)


def _requirements(hook: Callable[[Settings], list[str]], settings: Settings) -> list[str]:
    compiler = [] if _system_compiler() else [_ZIG]
    return hook(settings) + compiler + (["ninja>=1.11"] if _needs_ninja() else [])


def _needs_ninja() -> bool:
    """On Windows, CMake would otherwise make a Visual Studio project, which ignores `CXX`."""
    return sys.platform == "win32" or not _system_compiler()


def _zig_target(platform: str) -> str:
    """Without a target, Zig would use every instruction that this very processor has."""
    if platform.startswith("macosx"):
        return "aarch64-macos.14.0"
    processor = "aarch64" if platform.endswith(("aarch64", "arm64")) else "x86_64"
    # The oldest glibc that ONNX Runtime supports.
    return f"{processor}-{'windows-gnu' if platform.startswith('win') else 'linux-gnu.2.28'}"


def _with_compiler(settings: Settings) -> Settings:
    if _needs_ninja():
        os.environ["CMAKE_GENERATOR"] = "Ninja"
    if compiler := _system_compiler():
        os.environ["CXX"] = compiler
        return settings
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        sys.exit(f"no C++ compiler was found; install one, or run: pip install '{_ZIG}' ninja")
    zig = Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")
    os.environ["VOXWARP_ZIG"] = zig.as_posix()
    os.environ["VOXWARP_ZIG_TARGET"] = _zig_target(sysconfig.get_platform())
    os.environ["CMAKE_TOOLCHAIN_FILE"] = Path(__file__).with_name("zig.cmake").resolve().as_posix()
    return {"build-dir": "build/{wheel_tag}-zig", **(settings or {})}


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return _requirements(build.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return _requirements(build.get_requires_for_build_editable, config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(wheel_directory, _with_compiler(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = _with_compiler(config_settings)
    return build.build_editable(wheel_directory, settings, metadata_directory)
