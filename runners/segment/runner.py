"""Takes one scan from its files to a result: reads it, chooses a model, and labels it."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._common.errors import InputError
from ..._common.progress import Monitor
from .files import Scan, Source
from .files.scan import Limits
from .files.write import check_extras
from .geometry.orientation import axis_codes
from .inference.context import RunContext
from .inference.sessions import Sessions
from .options import SegmentOptions
from .pipelines import open_pipeline
from .pipelines.protocol import Pipeline, run_pipeline
from .recipes import Recipe
from .results.colours import default_colour
from .results.documents import shareable
from .results.loading import LoadedScan, load_scan
from .results.record import ModelRecord, Record, ScanRecord, Structure
from .results.result import Segmentation
from .results.suitability import refuse_blank_head, result_warnings, scan_warnings

AUTO_MODELS = {
    "totalseg-fast": "is in Hounsfield units",
    "totalseg-mr": "is an MRI of more than a head",
    "brain": "looks like an MRI, and is no larger than a head",
}
"""The models that `auto` chooses from, each with its reason."""
_NO_BRAIN = "the result is not a plausible brain"
_LEAST_QUALITY = 0.35  # of an implausible brain; under it, the scan shows something else
_log = logging.getLogger("voxwarp")


@functools.cache
def voxwarp_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("voxwarp")
    except metadata.PackageNotFoundError:
        return "unknown"


class ScanRunner:
    """Keeps the models loaded. Threads may share it: they read at once, and label in turn."""

    def __init__(self, options: SegmentOptions) -> None:
        self.options = options
        self._sessions = Sessions(options.device, options.precision)
        self._pipelines: dict[str, Pipeline] = {}
        self._loading, self._running = threading.Lock(), threading.Lock()

    def pipeline(self, name: str, monitor: Monitor) -> Pipeline:
        with _in_turn(self._loading, monitor):
            if name not in self._pipelines:
                options = replace(self.options, model=name)
                # With `auto`, a folder of weights may be meant for another of its models.
                is_auto, given = self.options.model == "auto", options.weights
                if is_auto and name == "brain" and given and not _holds_brain(Path(given)):
                    options = replace(options, weights=None)
                self._pipelines[name] = open_pipeline(options, self._sessions, monitor)
            return self._pipelines[name]

    def channels(self, monitor: Monitor) -> int:
        """Return how many channels a scan must have. A wrong model or device fails here."""
        name, _ = self.options.model, self._sessions.device
        return 1 if name == "auto" else self.pipeline(name, monitor).recipe.channels

    def read(self, source: Source, channels: int, series: str | None = None) -> LoadedScan:
        return load_scan(source, Limits(channels, self.options.max_memory), series)

    def choose(self, scan: ScanRecord) -> str:
        """Name the model for a scan. This never depends on what happens to be downloaded."""
        if self.options.model != "auto":
            return self.options.model
        if scan.hounsfield:
            return "totalseg-fast"
        return "totalseg-mr" if scan.size == "larger" else "brain"

    def label(self, loaded: LoadedScan, monitor: Monitor) -> Segmentation:
        scan, is_ct, limit = loaded.scan, loaded.traits.hounsfield, self.options.max_memory
        name, is_auto = self.choose(loaded.record), self.options.model == "auto"
        check_extras(scan.name, self.options.extras, from_dicom=scan.dicom is not None)
        if is_auto:
            _log.info("%s: %s: chose the model %s", scan.name, AUTO_MODELS[name], name)
        pipeline = self.pipeline(name, monitor)
        recipe, device = pipeline.recipe, self._sessions.device
        refuse_blank_head(scan, loaded.traits, recipe)
        with _in_turn(self._running, monitor):
            _log.info("%s: %s; %s on %s", scan.name, _describe(scan), recipe.name, device)
            for warning in (warnings := list(scan_warnings(scan, loaded.traits, recipe))):
                _log.warning("%s: %s", scan.name, warning)
            context = RunContext(self._sessions, monitor, scan.name, limit, scan.nbytes)
            self._sessions.precisions.clear()
            labelled = run_pipeline(pipeline, scan, context, is_ct=is_ct)
            precision = "fp16" if "fp16" in self._sessions.precisions else "fp32"
        record = Record(
            input=loaded.record,
            voxwarp=voxwarp_version(),
            model=_model_record(recipe),
            settings=self._settings(recipe),
            device=device,
            precision=precision,
            warnings=warnings,
            volumes=[
                Structure(n, name, (recipe.spec.colours.get(n) or default_colour(n)).lower())
                for n, name in recipe.names.items()
            ],
            probability_labels=recipe.probability_labels,
            **labelled.findings,
        )
        has_no_brain = record.intracranial_absent == _NO_BRAIN
        if is_auto and has_no_brain and (record.quality or 0) < _LEAST_QUALITY:
            raise InputError(
                f"{scan.name}: no brain was found in it, so auto has no model for it; give "
                "--model totalseg-mr for a body MRI, or --model brain to keep that model's labels"
            )
        result = Segmentation(loaded, labelled, record, self.options.extras)
        result.warn([*labelled.warnings, *result_warnings(sum(result.volumes.values()), recipe)])
        return result

    def would_repeat(self, record: Record, monitor: Monitor) -> bool:
        """Whether this voxwarp, model and settings are those that made a record."""
        recipe = self.pipeline(self.choose(record.input), monitor).recipe
        old, new = record.model, _model_record(recipe)  # A model may have been renamed.
        then = record.voxwarp, old.weights_sha256, old.config_sha256, record.settings
        now = voxwarp_version(), new.weights_sha256, new.config_sha256, self._settings(recipe)
        return then == now

    def _settings(self, recipe: Recipe) -> dict[str, Any]:
        """Return what affects the labels besides the model, as JSON gives it back."""
        keys = ("window", "overlap", "mirror", "folds")
        windowed = [network.config for network in recipe.networks if network.config.window]
        used = [{key: getattr(config, key) for key in keys} for config in windowed]
        return json.loads(json.dumps(self.options.settings() | {"networks": used}))


def _model_record(recipe: Recipe) -> ModelRecord:
    model = ModelRecord(**recipe.identity, region=recipe.spec.region)
    model.weights_sha256 = {shareable(file): sha for file, sha in model.weights_sha256.items()}
    model.homepage = recipe.config.homepage
    return model


def _holds_brain(weights: Path) -> bool:
    return weights.suffix == ".npz" or any(weights.glob("brain*.npz"))


@contextlib.contextmanager
def _in_turn(lock: threading.Lock, monitor: Monitor) -> Iterator[None]:
    """Hold the lock. A caller who waits for it can still cancel."""
    while not lock.acquire(timeout=0.05):
        monitor.step("waiting for another call", 0, None)
    try:
        yield
    finally:
        lock.release()


def _describe(scan: Scan) -> str:
    spacing = "x".join(f"{size:.3g}" for size in scan.spacing)
    return f"{'x'.join(map(str, scan.shape))} voxels of {spacing} mm, {axis_codes(scan.affine)}"
