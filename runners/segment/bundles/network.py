"""Finds a bundle's network and weights, and exports them to ONNX."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._common.errors import ModelError, Unsuitable
from .config import Bundle, Component, NeedsValue

# Arguments that bundles still give, and what today's MONAI calls them. None: it needs none.
_RENAMED = {"dimensions": "spatial_dims", "pos_embed": "proj_type", "img_size": None}
_OFF = ("pretrained", "use_checkpoint")  # The first would download, and the second can't be traced.


@dataclass(frozen=True)
class NetworkSource:
    """The file that holds the network: ONNX, or else weights for MONAI's class with `arguments`."""

    file: Path
    component: Component | None
    arguments: Mapping[str, Any]


def find_network(bundle: Bundle) -> NetworkSource:
    """Prefer the class and the checkpoint that the config names to an ONNX file beside them."""
    try:
        found = bundle.part("network", "network") or bundle.part("network", "network_def")
        if not found:
            bundle.refuse("names no network")
        item = found[0]
        if "." in item.target and not item.target.startswith("monai.networks.nets."):
            bundle.refuse(
                f"its network {item.target} is not one of monai.networks.nets, and other code is "
                "never run; export it to models/model.onnx"
            )
        arguments = {name: item.get(name) for name in item.arguments if name not in _OFF}
        return NetworkSource(_checkpoint(bundle), item, arguments)
    except ModelError:
        if len(graphs := [*bundle.folder.glob("models/*.onnx")]) != 1:
            raise
        return NetworkSource(graphs[0], None, {})


def _checkpoint(bundle: Bundle) -> Path:
    present = [*bundle.folder.glob("models/*.pt"), *bundle.folder.glob("models/*.pth")]
    path = present[0] if len(present) == 1 else bundle.folder / "models/model.pt"
    try:
        if loaders := bundle.ids_of("CheckpointLoader"):
            path = bundle.folder / str(bundle.value(f"{loaders[0]}#load_path"))
    except NeedsValue:
        if len(present) > 1:  # Otherwise there is nothing to choose from.
            raise
    if not path.is_file():
        raise ModelError(f"{path}: is missing; download the bundle with its weights")
    return path


def build_network(source: NetworkSource) -> Any:
    """Return the torch module with its weights, ready for inference."""
    import torch
    from monai.networks import nets

    item, arguments = source.component, dict(source.arguments)
    assert item is not None
    kind = getattr(nets, item.target.rpartition(".")[2], None)
    if not isinstance(kind, type) or not issubclass(kind, torch.nn.Module):
        item.bundle.refuse(f"its network {item.target} is not a class of monai.networks.nets")
    taken = inspect.signature(kind).parameters
    for old in _RENAMED.keys() & arguments.keys() - taken.keys():
        value = arguments.pop(old)
        arguments |= {new: value for new in [_RENAMED[old]] if new}
    try:
        module = kind(**arguments | dict.fromkeys(taken.keys() & _OFF, False))
    except Exception as error:  # MONAI's classes raise many kinds
        item.bundle.refuse(f"MONAI can't build its {item.target} ({item.key}): {error}")
    try:
        module.load_state_dict(_tensors(source.file))
    except RuntimeError as error:
        raise Unsuitable(f"does not fit the {item.target}: {str(error)[:300]}") from None
    return module.eval()


def _tensors(path: Path) -> dict[str, Any]:
    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise Unsuitable("is damaged, or holds Python objects, which are never run") from None
    except Exception as error:  # torch raises many kinds
        raise Unsuitable(f"is not a checkpoint ({str(error)[:200]})") from None
    if not isinstance(saved, Mapping):
        raise Unsuitable("holds no named tensors")
    for key in ("model", "state_dict", "net", "network"):
        if isinstance(saved.get(key), Mapping):
            saved = saved[key]
    return {str(name).removeprefix("module."): tensor for name, tensor in saved.items()}


def export(module: Any, shape: Sequence[int], path: Path, *, any_size: bool) -> None:
    """Trace a module on an input of `shape`. With `any_size`, the graph's sides stay open."""
    import torch

    sides = {axis: f"side_{axis - 2}" for axis in range(2, len(shape))}
    with torch.no_grad():
        torch.onnx.export(
            module,
            (torch.zeros(*shape),),
            path,
            input_names=["image"],
            output_names=["scores"],
            dynamic_axes={"image": sides, "scores": sides} if any_size else None,
            dynamo=False,
        )
