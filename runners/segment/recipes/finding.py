"""Finds the config that a model's name or path stands for."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from ...._common.errors import ModelError, UsageError
from ....configs import ModelConfig, config_names, load_config
from ....configs.schema import suggestion
from .graphs import CHECKPOINTS, NEEDS_EXPORT
from .nnunet.folder import config_of, is_results

_BUNDLE = ("configs/metadata.json", "configs/inference.json", "configs/inference.yaml")


def resolve_model(model: str | os.PathLike[str]) -> str:
    """Check that a model exists, and return its built-in name or its absolute path.

    A built-in name wins over a file of that name; "./NAME" or a `Path` means the file.
    """
    if model == "auto" or (isinstance(model, str) and find_config(model).built_in):
        return str(model)
    path = os.path.normpath(Path(model).expanduser().absolute())
    find_config(path)
    return path


def find_config(model: str) -> ModelConfig:
    if model in config_names() and "segment" in (config := load_config(model)).tables:
        return config
    path = Path(model).expanduser().absolute()
    if not path.exists():
        if re.search(r"[/\\]|\.(toml|onnx|pth|pt)$", model):
            raise ModelError(f"{model}: does not exist")
        known = ["auto", *config_names("segment")]
        raise UsageError(f"unknown model {model!r}; {suggestion(model, known)}")
    if path.suffix.lower() == ".toml":
        return load_config(path)
    if (path / "model.toml").exists():
        return replace(load_config(path / "model.toml"), name=path.resolve().name)
    if any((path / name).exists() for name in _BUNDLE):
        raise ModelError(
            f"{model}: is a MONAI bundle, which must be imported first: "
            f"voxwarp models import {model} -o FOLDER/ (see docs/own-models.md)"
        )
    if len(inside := [*path.glob("*.toml")]) == 1:
        return replace(load_config(inside[0]), name=path.resolve().name)
    if is_results(path):
        return config_of(path)
    if path.suffix.lower() == ".onnx":
        beside = (path.with_suffix(".toml"), path.with_name("model.toml"))
        if found := next(filter(Path.exists, beside), None):
            return replace(load_config(found), name=path.resolve().stem)
        raise ModelError(
            f"{model}: needs {path.with_suffix('.toml').name} beside it, to say how scans are "
            "prepared for it (see docs/own-models.md)"
        )
    if path.suffix.lower() in CHECKPOINTS and not path.is_dir():
        raise ModelError(f"{model}: {NEEDS_EXPORT}")
    raise ModelError(
        f"{model}: is not a model's .toml, a folder with one, or nnU-Net v2 results "
        "(see docs/own-models.md)"
    )
