"""Translates a bundle's preprocessing into steps.

Each function here takes the arguments that we can follow, with MONAI's own defaults. Any other
argument must be one that can't change the labels, or be at its default. A function
raises `Unsuitable` with the arguments that ask for something that no step does.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ...._common.errors import Unsuitable
from .config import Component

End = float | None  # of a range of values
Step = dict[str, Any]
Call = tuple[str, dict[str, Any]]
"""A class of MONAI's by name, and the arguments that the bundle gives it."""

UNCHANGED = (
    "LoadImaged", "EnsureChannelFirstd", "AddChanneld", "EnsureTyped", "CastToTyped", "ToTensord",
    "ToNumpyd", "ToDeviced", "Identityd", "DeleteItemsd", "SelectItemsd",
)  # fmt: skip
_WITHOUT_EFFECT = {
    "keys", "allow_missing_keys", "dtype", "meta_keys", "meta_key_postfix", "source_key", "device",
    "start_coord_key", "end_coord_key", "allow_smaller", "ensure_same_shape", "sw_batch_size",
    "sw_device", "progress", "cache_roi_weight_map", "cpu_thresh", "buffer_steps", "buffer_dim",
    "orig_keys", "orig_meta_keys", "to_tensor", "transform",
}  # fmt: skip
_DEFAULTS = {
    "padding_mode": "border", "margin": 0, "k_divisible": 1, "size_mode": "all", "cval": 0,
    "method": "symmetric", "mode": "constant", "sigma_scale": 0.125, "num_components": 1,
    "keepdim": True,
}  # fmt: skip
_PER_KEY = (
    "mode",
    "padding_mode",
    "align_corners",
    "nearest_interp",
    "argmax",
    "threshold",
    "softmax",
    "sigmoid",
)
_ORDERS = {"bilinear": "linear", "trilinear": "linear", 1: "linear", "nearest": "nearest"}
_AS_MONAI = {"align": "origin", "axis_tolerance": 0.001, "ties_to_even": True}  # in resampling
_ROUNDING = 1e-6  # Where MONAI's rescaling gives exactly 0, ours may give this much.
_FAR = 1e30  # stands for no limit


def translate(
    item: Component, function: Callable[..., Any], key: str | None = None
) -> tuple[Any, Call]:
    """Call `function` with a component's arguments, or with those for its data's `key`."""
    taken, given = inspect.signature(function).parameters, {}
    for name in (name for name in item.arguments if name not in _WITHOUT_EFFECT):
        value = item.get(name)
        if key and name in _PER_KEY and isinstance(value, list):
            value = value[item.keys.index(key)]
        if name in taken or name == "channel_wise":
            given[name] = value
        elif value != _DEFAULTS.get(name, False) and value is not None:
            item.refuse(f"with {name} = {value!r}")
    check_type(item)
    try:
        return function(**{n: v for n, v in given.items() if n in taken}), (item.name, given)
    except Unsuitable as error:
        item.refuse(f"with {error}")
    except (TypeError, ValueError, ZeroDivisionError) as error:
        item.bundle.refuse(f"the arguments of {item.target} ({item.key}) make no sense: {error}")


def check_type(item: Component) -> None:
    """Refuse a cast to whole numbers, which changes the values."""
    if "dtype" in item.arguments and "int" in (kind := item.bundle.text(f"{item.key}#dtype")):
        item.refuse(f"with dtype = {kind}")


def same_for_all(name: str, value: Any) -> Any:
    """Return the one value that an argument has for all axes or channels."""
    if isinstance(value, list) and any(other != value[0] for other in value):
        raise Unsuitable(f"{name} = {value}, which differs between axes or channels")
    return value[0] if isinstance(value, list) else value


def _orientation(axcodes: str | None = None, as_closest_canonical: bool = False) -> Step:
    return {"step": "orient", "axes": "RAS" if as_closest_canonical else axcodes}


def _spacing(pixdim: Any, mode: Any = "bilinear", align_corners: bool = False) -> Step:
    sizes = [float(size) for size in (pixdim if isinstance(pixdim, list) else [pixdim])]
    order = _ORDERS.get(mode)
    if order is None or min(sizes) <= 0:
        raise Unsuitable(f"mode = {mode!r}" if order is None else f"pixdim = {pixdim}")
    spacing = (sizes + sizes[-1:] * 2)[:3]
    return {"step": "resample", "spacing": spacing, "order": order, "back": order, **_AS_MONAI}


def _resize(spatial_size: Any, mode: str = "area", align_corners: bool | None = None) -> Step:
    if mode not in ("trilinear", "linear", "bilinear"):
        raise Unsuitable(f"mode = {mode!r}")
    align = "corners" if align_corners else "edges"
    return {"step": "resize", "shape": spatial_size, "align": align}


def _crop(mode: Any = None) -> Step:
    """The mode is that of a padding that never happens without a margin."""
    return {"step": "crop", "keep": "positive", "above": _ROUNDING, "fringe": True}


def _range(
    a_min: float, a_max: float, b_min: End = None, b_max: End = None, clip: bool = False
) -> Step:
    return {"step": "rescale", "range": [a_min, a_max], **_target(b_min, b_max, clip)}


def _percentiles(lower: float, upper: float, b_min: End, b_max: End, clip: bool = False) -> Step:
    return {"step": "rescale", "percentiles": [lower, upper], **_target(b_min, b_max, clip)}


def _target(low: End, high: End, clip: bool) -> Step:
    if low is None or high is None:
        if clip and (low, high) != (None, None):
            raise Unsuitable("only one of b_min and b_max")
        return {"clip": False}
    return {"to": [low, high], "clip": bool(clip)}


def _scale(minv: End = 0.0, maxv: End = 1.0, factor: float | None = None) -> Step:
    if minv is None and maxv is None:
        return {"step": "standardise", "mean": 0, "deviation": 1 / (1 + (factor or 0))}
    return {"step": "rescale", **_target(minv, maxv, clip=False)}


def _normalise(subtrahend: Any = None, divisor: Any = None, nonzero: bool = False) -> Step:
    if (subtrahend is None) != (divisor is None):
        raise Unsuitable("only one of subtrahend and divisor")
    step = {"step": "standardise", "nonzero": bool(nonzero)}
    if divisor is not None:
        step["mean"] = same_for_all("subtrahend", subtrahend)
        step["deviation"] = same_for_all("divisor", divisor)
    return step


def _pad(spatial_size: Any) -> Step:
    return {"step": "pad", "at_least": same_for_all("spatial_size", spatial_size)}


def _threshold(threshold: float, above: bool = True, cval: float = 0.0) -> Step:
    if cval != threshold:
        raise Unsuitable("a cval other than its threshold")
    return {"step": "clip", "range": [threshold, _FAR] if above else [-_FAR, threshold]}


_STEPS: dict[str, Callable[..., Step]] = {
    "CropForegroundd": _crop,
    "DivisiblePadd": lambda k: {"step": "pad", "multiple": same_for_all("k", k)},
    "NormalizeIntensityd": _normalise,
    "Orientationd": _orientation,
    "Resized": _resize,
    "ScaleIntensityd": _scale,
    "ScaleIntensityRanged": _range,
    "ScaleIntensityRangePercentilesd": _percentiles,
    "Spacingd": _spacing,
    "SpatialPadd": _pad,
    "ThresholdIntensityd": _threshold,
}


class Preprocessing:
    """Follows the key "image" through the transforms, or the keys that are joined into it."""

    def __init__(self, items: list[Component]) -> None:
        self.steps: list[Step] = []
        self.calls: list[Call] = []  # the same, for MONAI to run in the check
        self.pooled: list[Component] = []  # These measure all channels together.
        joins = [i for i in items if i.name == "ConcatItemsd" and i.get("name") == "image"]
        self.joined = apart = joins[0].keys if joins else []  # the channels' keys
        for item in items:
            wanted = apart or ["image"]
            if item in joins[:1] and not item.get("dim"):
                apart = []
            elif item.name in UNCHANGED:
                if item.get("reverse_indexing"):
                    item.refuse("with reverse_indexing")
                if not set(wanted).isdisjoint(item.keys):
                    check_type(item)
            elif item.name in _STEPS and not set(wanted).isdisjoint(item.keys):
                self._add(item, wanted, bool(apart))
            elif item.keys != ["label"]:
                reason = f"on {item.keys}, since the network is given the key 'image'"
                item.refuse(reason if item.name in _STEPS else "")

    def _add(self, item: Component, wanted: list[str], are_apart: bool) -> None:
        if not set(wanted) <= set(item.keys) or item.get("source_key", "image") != "image":
            item.refuse("on only some of the channels, or from another image")
        step, (name, given) = translate(item, _STEPS[item.name], wanted[0])
        if step["step"] in ("rescale", "standardise") and not {"range", "mean"} & step.keys():
            if are_apart:
                given["channel_wise"] = True
            elif not given.get("channel_wise"):
                self.pooled.append(item)
        self.steps.append(step)
        self.calls.append((name, given))
