"""The kernels' source text, the variants that may be launched, and their parameters."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER = Path(__file__).parent / "kernels"
OPTIONS = ("--std=c++17",)

_PACKS = [("float", 1), ("float", 4), ("half", 1), ("half", 4), ("half", 8)]
_ITEM_PACKS = [("u8", 4), ("u16", 4), ("u16", 8), ("u32", 4)]

# Kernel: (file, template arguments). The launcher takes nothing else, and the tests compile all.
VARIANTS: dict[str, tuple[str, list[tuple[str | int, ...]]]] = {
    "sample_planes": ("grid_sample.cu", [(t, r) for t in ("float", "half") for r in (2, 3)]),
    "sample_pixels": ("grid_sample.cu", [(t, r, w) for t, w in _PACKS for r in (2, 3)]),
    "resize_planes": (
        "resize_nearest.cu",
        [*_ITEM_PACKS, *((item, 1) for item in ("u8", "u16", "u32", "u64"))],
    ),
    "resize_pixels": ("resize_nearest.cu", [("u8",), ("u16",), ("u32",), ("u64",), ("u128",)]),
    "partial_moments": ("moments.cu", [*_PACKS]),
    "norm_coefficients": ("moments.cu", [()]),
    "normalise": ("normalise.cu", [*_PACKS]),
    "bias_split_gelu": ("bias_split_gelu.cu", [*_PACKS]),
    "pixels_to_planes": ("frames.cu", [("float", 1), ("float", 4)]),
    "planes_to_pixels": ("frames.cu", [("float", 1), ("float", 4)]),
    "add_window": ("windows.cu", [()]),
    "finish_mean": ("windows.cu", [()]),
    "decide_labels": ("decide.cu", [()]),
    "find_not_finite": ("finite.cu", [*_PACKS]),
}

SCALARS: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {
        "float": "f4", "half": "f2", "int": "i4", "i64": "i8",
        "u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8", "u128": "V16",
    }.items()
}  # fmt: skip


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    pointer: bool
    opaque: bool  # a pointer to items that are only moved, whatever their type
    written: bool


def expression(kernel: str, variant: tuple[str | int, ...]) -> str:
    """The C++ name of a variant."""
    if variant not in VARIANTS[kernel][1]:
        raise TypeError(f"{kernel} has no variant {variant}")
    return f"{kernel}<{', '.join(map(str, variant))}>" if variant else kernel


def expressions(file: str) -> list[str]:
    """Every variant in a file."""
    homed = ((kernel, variants) for kernel, (home, variants) in VARIANTS.items() if home == file)
    return [expression(kernel, variant) for kernel, variants in homed for variant in variants]


@functools.cache
def source(file: str) -> str:
    """The file with its headers pasted in, so that CuPy's cache sees a change in any of them."""
    text = (FOLDER / file).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(.+)"', lambda match: source(match[1]), text)


@functools.cache
def parameters(kernel: str, variant: tuple[str | int, ...]) -> tuple[Parameter, ...]:
    """Read from the kernel's declaration, so the launcher's checks can't drift from it."""
    text = re.sub(r"//.*", "", source(VARIANTS[kernel][0]))
    ((template, declared),) = re.findall(
        rf"(?:template <(.*)>\s+)?KERNEL {kernel}\(([^)]*)\)", text
    )
    aliases = dict(zip(re.findall(r"\w+ (\w+)", template), map(str, variant), strict=True))
    found = []
    for declaration in declared.split(","):
        kind, name = (w for w in re.findall(r"\w+", declaration) if w not in _QUALIFIERS)
        pointer = "*" in declaration
        written = pointer and "const" not in declaration.split()
        dtype = _dtype(aliases.get(kind, kind), text)
        found.append(Parameter(name, dtype, pointer, kind == "Item", written))
    return tuple(found)


_QUALIFIERS = ("const", "__restrict__")


def _dtype(kind: str, text: str) -> np.dtype[Any]:
    if kind in SCALARS:
        return SCALARS[kind]
    (body,) = re.findall(rf"struct {kind} {{([^}}]*)}}", text)
    lines = [re.findall(r"\w+", line) for line in body.split(";")[:-1]]
    return np.dtype([(n, _dtype(line[0], text)) for line in lines for n in line[1:]], align=True)
