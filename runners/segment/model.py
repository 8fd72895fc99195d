"""From a model's name or path to networks and steps that are ready to run."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._common.errors import ModelError, UsageError
from ..._common.progress import Monitor
from ...configs import FileSpec, ModelConfig, config_names, load_config
from ...configs.schema import suggestion
from ...models.facts import file_sha256
from ...models.store import fetch, location
from ...models.unets import BUILDERS, built_graph
from . import nnunet, steps
from .config import NetworkConfig, SegmentConfig, parse_steps
from .network import Network, describe_graphs
from .options import Options
from .sessions import Sessions

_AFTER_ALIGN = (steps.Clip, steps.Rescale, steps.Standardise)


def resolve_model(model: str | os.PathLike[str]) -> str:
    """A built-in name, or the absolute path of a model whose config can be found.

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
        if re.search(r"[/\\]|\.(toml|onnx|pth)$", model):
            raise ModelError(f"{model}: does not exist")
        known = ["auto", *config_names("segment")]
        raise UsageError(f"unknown model {model!r}; {suggestion(model, known)}")
    if path.suffix.lower() == ".toml":
        return load_config(path)
    if path.is_dir():
        beside = [path / "model.toml"] if (path / "model.toml").exists() else [*path.glob("*.toml")]
    else:
        beside = [
            p for p in (path.with_suffix(".toml"), path.with_name("model.toml")) if p.exists()
        ]
    if (path.is_dir() and len(beside) == 1) or (beside and path.suffix.lower() == ".onnx"):
        return replace(load_config(beside[0]), name=path.resolve().stem)
    if nnunet.is_results(path):
        named = [part for part in path.resolve().parts[-4:] if re.match(r"Dataset\d+", part)]
        network = {"file": path.name, "builder": "nnunet"}
        name = named[-1] if named else "nnunet"
        files = {path.name: FileSpec(path=str(path))}
        return ModelConfig(name, path, files=files, tables={"segment": {"network": network}})
    if path.suffix.lower() == ".onnx":
        raise ModelError(
            f"{model}: needs {path.with_suffix('.toml').name} beside it, to say how scans are "
            "prepared for it (see docs/segment.md)"
        )
    raise ModelError(f"{model}: is not a model's .toml, a folder with one, or nnU-Net v2 results")


class Model:
    """Fetches and builds what the chosen labels need, and no more."""

    def __init__(self, options: Options, sessions: Sessions, monitor: Monitor) -> None:
        self._options, self._monitor, self.sessions = options, monitor, sessions
        self._config = find_config(options.model)
        self._source, self._used = str(self._config.path), dict[str, Path]()
        self.name = self._config.name
        self.spec = spec = self._config.table("segment", SegmentConfig)
        self.before_ct = parse_steps(spec.before_ct, steps.BEFORE, self._source, "before_ct")
        self.before = parse_steps(spec.before, steps.BEFORE, self._source, "before")
        self.after = parse_steps(spec.after, steps.AFTER, self._source, "after")
        self._check_options()
        asked = self._choose(spec.labels) if spec.labels else {}
        self.networks = [
            self._load(config)
            for config in spec.networks
            if not options.labels
            or not config.classes
            or not asked
            or asked.keys() & config.classes
        ]
        self._check_steps()
        names = {c: f"label_{c}" for network in self.networks for c in network.classes}
        for network in self.networks:
            names |= network.names
        self.all_names = names | spec.labels
        self.names = self._choose(self.all_names)
        for step in self.after:
            if isinstance(step, steps.FillHoles) and step.label not in self.all_names:
                raise ModelError(f"{self._source}: fill_holes has the unknown label {step.label}")
        self._helpers = {file: self._fetch(file) for file in self._helper_files()}
        self.pipeline: Any = self._load_pipeline() if spec.pipeline else None
        self._monitor = Monitor()

    @property
    def channels(self) -> int:
        return self.networks[0].channels if self.networks else 1

    @property
    def modality(self) -> str:
        stated = self.spec.modality != "any" or not self.networks
        return self.spec.modality if stated else self.networks[0].modality

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """What a result records of its model."""
        weights = {name: file_sha256(path) for name, path in sorted(self._used.items())}
        recipe = [self._config.tables["segment"], [network.before for network in self.networks]]
        return {
            "name": self.name,
            "weights_sha256": weights,
            "config_sha256": hashlib.sha256(repr([recipe, self.names]).encode()).hexdigest(),
        }

    def helper_graph(self, file: str, builder: str | None) -> Path:
        return self._graph(self._helpers[file], builder)

    def _helper_files(self) -> list[str]:
        every = (*self.before_ct, *self.before)
        single = [step.file for step in every if isinstance(step, steps.Locate)]
        return single + [f for step in every if isinstance(step, steps.Align) for f in step.files]

    def _check_options(self) -> None:
        options, networks = self._options, self.spec.networks
        if not any(network.builder == "nnunet" for network in networks):
            for name in ("folds", "orientation"):
                if getattr(options, name):
                    raise UsageError(f"{name} applies to nnU-Net models, and {self.name} is none")
        if options.probabilities and any(network.output == "other" for network in networks):
            raise UsageError(f"{self.name} gives no probabilities")
        resamples = any(isinstance(step, steps.Resample) for step in self.before)
        resamples |= [network.builder for network in networks] == ["nnunet"]
        if options.grid == "model" and not resamples:
            raise UsageError(f"{self.name} has no voxel size of its own to put labels on")

    def _check_steps(self) -> None:
        aligned = [i for i, step in enumerate(self.before) if isinstance(step, steps.Align)]
        windowed = any(network.config.window for network in self.networks)
        if aligned and (
            windowed or not all(isinstance(s, _AFTER_ALIGN) for s in self.before[aligned[0] + 1 :])
        ):
            raise ModelError(f"{self._source}: after 'align', only values may change")
        if any(network.refine and network.config.window for network in self.networks):
            raise ModelError(f"{self._source}: refine needs the whole volume, not a window")
        if self._options.overlap is not None and not windowed:
            raise UsageError(f"overlap applies to sliding windows, and {self.name} has none")

    def _choose(self, names: dict[int, str]) -> dict[int, str]:
        """The labels that were asked for, by name or number; all by default."""
        foreground = {label: name for label, name in sorted(names.items()) if label}
        if self._options.labels is None:
            return foreground
        known = {_plain(name): label for label, name in foreground.items()}
        numbers = {str(label): label for label in foreground}
        chosen = set()
        for word in map(_plain, self._options.labels):
            if word not in known and word not in numbers:
                raise UsageError(f"{self.name} has no label {word!r}; {suggestion(word, known)}")
            chosen.add(known.get(word) or numbers[word])
        return {label: name for label, name in foreground.items() if label in chosen}

    def _fetch(self, name: str) -> Path:
        """A file that `[files]` does not list lies beside the config."""
        config, weights = self._config, self._options.weights
        if name not in config.files:
            config = replace(config, files={**config.files, name: FileSpec()})
        if config.built_in and config.files[name].origin is None:
            if location(config, name).exists():  # part of the package
                weights = None
            elif weights is None:
                raise ModelError(
                    f"{self.name}: {name} can't be downloaded; get it from {config.homepage} "
                    "and give its folder as --weights"
                )
        path = fetch(config, [name], weights=weights, monitor=self._monitor)[name]
        if path.is_file():
            self._used[name] = path
            for data in (path.with_name(f"{path.name}.data"), path.with_name(f"{path.name}_data")):
                if data.is_file():  # where exporters put an ONNX model's weights
                    self._used[data.name] = data
        return path

    def _graph(self, path: Path, builder: str | None) -> Path:
        if builder is not None and builder not in BUILDERS:
            known = ["nnunet", *BUILDERS]
            raise ModelError(f"{self._source}: unknown builder; {suggestion(builder, known)}")
        return path if builder is None else built_graph(builder, path)

    def _load(self, config: NetworkConfig) -> Network:
        options, paths = self._options, [self._fetch(name) for name in config.files]
        config = replace(
            config,
            mirror=config.mirror if options.mirror else (),
            overlap=config.overlap if options.overlap is None else options.overlap,
            folds=options.folds or config.folds,
        )
        self._monitor.step("loading the model", 0, None)
        if config.builder == "nnunet":
            if len(paths) > 1:
                raise ModelError(f"{self._source}: an nnU-Net network is one folder")
            network = nnunet.load_network(paths[0], config, options.orientation)
            self._used.pop(config.files[0], None)
            self._used |= {_last_parts(file): file for file in network.weight_files}
        else:
            graphs = [self._graph(path, config.builder) for path in paths]
            network = describe_graphs(
                config, self._source, graphs, list(self.spec.labels), self.sessions
            )
        refine = parse_steps(config.refine, steps.REFINE, self._source, "network.refine")
        return replace(network, refine=refine)

    def _load_pipeline(self) -> Any:
        kind = importlib.import_module(f".{self.spec.pipeline}", __package__).Pipeline
        if self._options.probabilities and not getattr(kind, "has_probabilities", True):
            raise UsageError(f"{self.name} gives no probabilities")
        return kind({name: self._fetch(name) for name in self._config.files}, self.sessions.device)

    def probability_labels(self) -> Sequence[int]:
        """The background comes first where all the labels compete with it."""
        compete = len(self.networks) <= 1 and all(n.threshold is None for n in self.networks)
        return [0] * compete + list(self.names)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _last_parts(checkpoint: Path) -> str:
    return "/".join(checkpoint.parts[-4:])
