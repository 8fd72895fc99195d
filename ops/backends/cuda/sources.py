"""The kernels' source text, the variants that may be launched, and their parameters."""

from __future__ import annotations

import functools
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER = Path(__file__).parent / "kernels"
OPTIONS = ("--std=c++17",)

Variant = tuple[str | int, ...]
"""A kernel's template arguments."""

_CHOICES: dict[str, Variant] = {
    "T": ("float", "half"),
    "Item": ("u8", "u16", "u32", "u64", "u128"),
    "Rank": (2, 3),
    "Width": (1, 4, 8),
}
# Kernels that need fewer variants than the names of their template parameters give.
_FEWER: dict[str, list[Variant]] = {
    "resize_planes": [
        *((item, 1) for item in ("u8", "u16", "u32", "u64")),
        *[("u8", 4), ("u16", 4), ("u16", 8), ("u32", 4)],
    ],
    "pixels_to_planes": [("float", 1), ("float", 4)],
    "planes_to_pixels": [("float", 1), ("float", 4)],
}


def _variants(template: str) -> list[Variant]:
    choices = (_CHOICES[name] for name in re.findall(r"\w+ (\w+)", template))
    return [v for v in itertools.product(*choices) if not ("float" in v and 8 in v)]  # 16 bytes


VARIANTS: dict[str, tuple[str, list[Variant]]] = {
    kernel: (path.name, _FEWER.get(kernel) or _variants(template))
    for path in sorted(FOLDER.glob("*.cu"))
    for template, kernel in re.findall(r"(?:template <(.*)>\s+)?KERNEL (\w+)", path.read_text())
}
"""Each kernel's file and variants. The launcher takes nothing else, and the tests compile all."""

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


def expression(kernel: str, variant: Variant) -> str:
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
def parameters(kernel: str, variant: Variant) -> tuple[Parameter, ...]:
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
