"""Launches between 8-bit RGB pixels (..., height, width, 3) and planes (..., 3, height, width)."""

from __future__ import annotations

from .gpu import Gpu, GpuArray
from .launch import Launch, pack_width


def pixels_to_planes(gpu: Gpu, pixels: GpuArray, planes: GpuArray) -> Launch:
    width, sizes = _packs(pixels, planes)
    return Launch(gpu, "pixels_to_planes", ("float", width), pixels=pixels, planes=planes, **sizes)


def planes_to_pixels(gpu: Gpu, planes: GpuArray, pixels: GpuArray, not_finite: GpuArray) -> Launch:
    width, sizes = _packs(pixels, planes)
    return Launch(
        gpu, "planes_to_pixels", ("float", width), planes=planes, pixels=pixels,
        not_finite=not_finite, **sizes,
    )  # fmt: skip


def _packs(pixels: GpuArray, planes: GpuArray) -> tuple[int, dict[str, int]]:
    area = planes.shape[-2] * planes.shape[-1]
    width = pack_width(area, planes, pixels)
    return width, {"packs": area // width, "count": planes.size // (3 * width)}
