"""Takes one scan from its files to a result: reads it, chooses a model, and labels it."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._common.progress import Monitor
from .files import Scan, Source, read_scan
from .files.scan import Limits
from .geometry.orientation import axis_codes
from .inference.context import RunContext
from .inference.sessions import Sessions
from .options import SegmentOptions
from .pipelines import open_pipeline
from .pipelines.protocol import Pipeline, run_pipeline
from .recipes import Recipe
from .results.colours import default_colour
from .results.record import (
    ModelRecord,
    Record,
    ScanRecord,
    Structure,
    source_sha256,
    source_stamp,
)
from .results.result import Segmentation
from .results.suitability import ScanTraits, refuse_blank_head, result_warnings, scan_warnings

_log = logging.getLogger("voxwarp")


@functools.cache
def voxwarp_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("voxwarp")
    except metadata.PackageNotFoundError:
        return "unknown"


@dataclass(frozen=True)
class LoadedScan:
    """A scan that has been read, and what its record says of it."""

    scan: Scan
    traits: ScanTraits
    record: ScanRecord


class ScanRunner:
    """Keeps the models loaded. Threads may share it: they read at once, and label in turn."""

    def __init__(self, options: SegmentOptions) -> None:
        self.options = options
        self._sessions = Sessions(options.device, options.precision)
        self._pipelines: dict[str, Pipeline] = {}
        self._loading, self._running = threading.Lock(), threading.Lock()

    def model(self, name: str, monitor: Monitor) -> Recipe:
        return self._pipeline(name, monitor).recipe

    def _pipeline(self, name: str, monitor: Monitor) -> Pipeline:
        with _in_turn(self._loading, monitor):
            if name not in self._pipelines:
                options = replace(self.options, model=name)
                self._pipelines[name] = open_pipeline(options, self._sessions, monitor)
            return self._pipelines[name]

    def channels(self, monitor: Monitor) -> int:
        """Return how many channels a scan must have. A wrong model or device fails here."""
        name, _ = self.options.model, self._sessions.device
        return 1 if name == "auto" else self.model(name, monitor).channels

    def read(self, source: Source, channels: int, series: str | None = None) -> LoadedScan:
        parts = source if isinstance(source, list | tuple) else [source]
        paths = [Path(p).expanduser() for p in parts if isinstance(p, str | os.PathLike)]
        stamp = source_stamp(paths) if paths and all(map(os.path.exists, paths)) else None
        scan = read_scan(source, Limits(channels, self.options.max_memory), series)
        traits = ScanTraits.of(scan)
        record = ScanRecord(
            files=[str(path.absolute()) for path in paths],
            series=series,
            sha256=source_sha256(paths) if paths else None,
            stamp=stamp,
            shape=list(scan.shape),
            spacing_mm=[round(size, 6) for size in scan.spacing],
            orientation=axis_codes(scan.affine),
            hounsfield=traits.hounsfield,
        )
        return LoadedScan(scan, traits, record)

    def choose(self, *, hounsfield: bool) -> str:
        """Name the model for a scan. This never depends on what happens to be downloaded."""
        if self.options.model != "auto":
            return self.options.model
        return "totalseg-fast" if hounsfield else "brain"

    def label(self, loaded: LoadedScan, monitor: Monitor) -> Segmentation:
        scan, is_ct, limit = loaded.scan, loaded.traits.hounsfield, self.options.max_memory
        name = self.choose(hounsfield=is_ct)
        if self.options.model == "auto":
            kind = "is in Hounsfield units" if is_ct else "is not in Hounsfield units, so MRI"
            _log.info("%s: %s: chose the model %s", scan.name, kind, name)
        pipeline = self._pipeline(name, monitor)
        recipe, device = pipeline.recipe, self._sessions.device
        refuse_blank_head(scan, loaded.traits, recipe)
        with _in_turn(self._running, monitor):
            _log.info("%s: %s; %s on %s", scan.name, _describe(scan), recipe.name, device)
            warnings = _logged(scan, scan_warnings(scan, loaded.traits, recipe))
            context = RunContext(self._sessions, monitor, scan.name, limit, scan.nbytes)
            labelled = run_pipeline(pipeline, scan, context, is_ct=is_ct)
        record = Record(
            input=loaded.record,
            voxwarp=voxwarp_version(),
            model=ModelRecord(**recipe.identity),
            settings=self._settings(recipe),
            device=device,
            warnings=warnings,
            volumes=[
                Structure(n, name, (recipe.spec.colours.get(n) or default_colour(n)).lower())
                for n, name in recipe.names.items()
            ],
            probability_labels=recipe.probability_labels,
            **labelled.findings,
        )
        head = recipe.spec.region == "head"
        result = Segmentation(scan, labelled, record, self.options.extras, head=head)
        doubts = [*labelled.warnings, *result_warnings(sum(result.volumes.values()), recipe)]
        result.warnings += _logged(scan, doubts)
        return result

    def would_repeat(self, record: Record, monitor: Monitor) -> bool:
        """Whether this voxwarp, model and settings are those that made a record."""
        recipe = self.model(self.choose(hounsfield=record.input.hounsfield), monitor)
        model = ModelRecord(**recipe.identity)
        model.name = record.model.name  # It may have been renamed.
        now = voxwarp_version(), model, self._settings(recipe)
        return (record.voxwarp, record.model, record.settings) == now

    def _settings(self, recipe: Recipe) -> dict[str, Any]:
        """Return what affects the labels besides the model, as JSON gives it back."""
        keys = ("window", "overlap", "mirror", "folds")
        windowed = [network.config for network in recipe.networks if network.config.window]
        used = [{key: getattr(config, key) for key in keys} for config in windowed]
        return json.loads(json.dumps(self.options.settings() | {"networks": used}))


@contextlib.contextmanager
def _in_turn(lock: threading.Lock, monitor: Monitor) -> Iterator[None]:
    """Hold the lock. A caller who waits for it can still cancel."""
    while not lock.acquire(timeout=0.05):
        monitor.step("waiting for another call", 0, None)
    try:
        yield
    finally:
        lock.release()


def _logged(scan: Scan, warnings: Iterable[str]) -> list[str]:
    listed = list(warnings)
    for warning in listed:
        _log.warning("%s: %s", scan.name, warning)
    return listed


def _describe(scan: Scan) -> str:
    spacing = "x".join(f"{size:.3g}" for size in scan.spacing)
    return f"{'x'.join(map(str, scan.shape))} voxels of {spacing} mm, {axis_codes(scan.affine)}"
