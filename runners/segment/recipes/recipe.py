"""A model that is ready to run: its steps, networks and labels, as the options chose them."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...._common.cache import file_sha256
from ...._common.errors import ModelError, UsageError, naming
from ...._common.progress import Monitor
from ....configs import FileSpec, ModelConfig
from ....configs.schema import suggestion
from ....models.store import fetch
from ..options import SegmentOptions
from ..steps import After
from ..steps.cleaning import FillHoles, LargestPart
from ..steps.geometry import Resample
from ..steps.intensity import ClipValues, Rescale, Standardise
from ..steps.regions import Align
from .config import NetworkConfig, SegmentConfig
from .finding import find_config
from .graphs import OpenGraph, graph_of, load_graphs, with_external_files
from .network import LoadedNetwork
from .nnunet.folder import load_network

_AFTER_ALIGN = (ClipValues, Rescale, Standardise)


@dataclass(frozen=True)
class Recipe:
    config: ModelConfig
    spec: SegmentConfig  # the config's [segment] table
    options: SegmentOptions
    networks: Sequence[LoadedNetwork]  # only those that give a chosen label
    after: Sequence[After]
    helpers: Mapping[tuple[str, str | None], Path]  # the graphs that steps run, by file and builder
    files: Mapping[str, Path]  # every file of weights
    all_names: dict[int, str]
    names: dict[int, str]  # the chosen labels, without the background

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def channels(self) -> int:
        return self.networks[0].channels if self.networks else 1

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names of the input channels in their order, such as "T1w", or none if unknown."""
        return self.networks[0].channel_names if self.networks else ()

    @property
    def modality(self) -> str:
        stated = self.spec.modality != "any" or not self.networks
        return self.spec.modality if stated else self.networks[0].modality

    @property
    def probability_labels(self) -> list[int]:
        """The labels that get a probability map. The background is one if all compete with it."""
        compete = len(self.networks) <= 1 and all(n.threshold is None for n in self.networks)
        return [0] * compete + list(self.names) if self.options.probabilities else []

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The name, and hashes of the weights and the config's data, as a result records them.

        A cohort labels its scans again if a hash changes. Comments and the order of keys don't
        count.
        """
        weights = {name: file_sha256(path) for name, path in sorted(self.files.items())}
        stages = [*self.networks, *(n.previous for n in self.networks if n.previous)]
        data = [self.config.tables["segment"], [n.plans for n in stages], [*self.names.items()]]
        text = json.dumps(data, sort_keys=True)
        return {
            "name": self.name,
            "weights_sha256": weights,
            "config_sha256": hashlib.sha256(text.encode()).hexdigest(),
        }


def load_recipe(options: SegmentOptions, open_graph: OpenGraph, monitor: Monitor) -> Recipe:
    """Fetch and build what the chosen labels need, and no more."""
    config = find_config(options.model)
    spec = config.table("segment", SegmentConfig)
    _check_options(config.name, spec, options)

    def find(name: str) -> Path:
        """Return a model's file. One that `[files]` does not list lies beside the config."""
        listed = replace(config, files={name: FileSpec(), **config.files})
        return fetch(listed, [name], weights=options.weights, monitor=monitor)[name]

    def load(network: NetworkConfig) -> LoadedNetwork:
        paths = {name: find(name) for name in network.files}
        network = replace(
            network,
            mirror=network.mirror if options.mirror else (),
            overlap=network.overlap if options.overlap is None else options.overlap,
            folds=options.folds or network.folds,
        )
        monitor.step("loading the model", 0, None)
        if network.has_plans:
            return load_network(paths[network.files[0]], network, options)
        loaded = load_graphs(network, str(config.path), paths, list(spec.labels), open_graph)
        _check_probabilities(config.name, loaded.config, options)
        return loaded

    asked = _chosen(config.name, spec.labels, options) if spec.labels and options.labels else {}
    needed = (n for n in spec.networks if not (asked and n.classes) or asked.keys() & n.classes)
    helpers = [h for step in (*spec.before_ct, *spec.before) for h in getattr(step, "helpers", ())]
    with naming(config.path, ModelError):
        networks = list(map(load, needed))
        graphs = {(name, builder): graph_of(find(name), builder) for name, builder in helpers}
    files = {name: find(name) for name in config.files} if spec.pipeline else {}
    for (name, builder), graph in graphs.items():
        files |= {name: find(name)} if builder else with_external_files(name, graph, open_graph)
    names = {label: f"label_{label}" for network in networks for label in network.classes}
    after = spec.after
    for network in networks:
        files |= network.files
        names |= network.names
        after = (*network.after, *after)
    names |= spec.labels
    chosen = _chosen(config.name, names, options)
    recipe = Recipe(config, spec, options, networks, after, graphs, files, names, chosen)
    _check_steps(recipe)
    return recipe


def _check_options(name: str, spec: SegmentConfig, options: SegmentOptions) -> None:
    """Refuse options that the model can't use, before anything is downloaded."""
    planned = [network.has_plans for network in spec.networks]
    for option in ("folds", "orientation", "postprocess"):
        if getattr(options, option) and not any(planned):
            raise UsageError(f"{option} applies to nnU-Net models, and {name} is none")
    for network in spec.networks:
        _check_probabilities(name, network, options)
    resamples = planned == [True] or any(isinstance(step, Resample) for step in spec.before)
    if options.grid == "model" and not resamples:
        raise UsageError(f"{name} has no voxel size of its own to put labels on")


def _check_probabilities(name: str, network: NetworkConfig, options: SegmentOptions) -> None:
    has_none = network.output in ("labels", "masks", "other") or network.back == "labels"
    if options.probabilities and has_none:
        raise UsageError(f"{name} gives no probabilities")


def _check_steps(recipe: Recipe) -> None:
    source, before = recipe.config.path, recipe.spec.before
    from_align = list(itertools.dropwhile(lambda step: not isinstance(step, Align), before))
    windowed = [network for network in recipe.networks if network.has_windows]
    if from_align and (windowed or not all(isinstance(s, _AFTER_ALIGN) for s in from_align[1:])):
        raise ModelError(f"{source}: after 'align', only values may change")
    if from_align and any(network.config.back == "labels" for network in recipe.networks):
        raise ModelError(f"{source}: after 'align', only scores can return to the scan")
    if any(network.config.refine for network in windowed):
        raise ModelError(f"{source}: refine needs the whole volume, not a window")
    if recipe.options.overlap is not None and not windowed:
        raise UsageError(f"overlap applies to sliding windows, and {recipe.name} has none")
    for step in (*recipe.after, *(step for n in recipe.networks for step in n.config.clean)):
        if isinstance(step, FillHoles) and step.label not in recipe.all_names:
            raise ModelError(f"{source}: fill_holes has the unknown label {step.label}")
        if isinstance(step, LargestPart) and step.background not in (0, *recipe.all_names):
            raise ModelError(f"{source}: largest_part has the unknown background {step.background}")


def _chosen(model: str, names: dict[int, str], options: SegmentOptions) -> dict[int, str]:
    """Return the labels that the options ask for by name or number, or else all of them."""
    foreground = {label: name for label, name in sorted(names.items()) if label}
    if options.labels is None:
        return foreground
    known = {_plain(name): label for label, name in foreground.items()}
    numbers = {str(label): label for label in foreground} | known
    if unknown := [word for word in map(_plain, options.labels) if word not in numbers]:
        raise UsageError(f"{model} has no label {unknown[0]!r}; {suggestion(unknown[0], known)}")
    chosen = {numbers[_plain(word)] for word in options.labels}
    return {label: name for label, name in foreground.items() if label in chosen}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
