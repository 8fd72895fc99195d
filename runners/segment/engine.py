"""The work behind `Segmenter`: it keeps the models loaded, and takes a scan through one."""

from __future__ import annotations

import functools
import logging
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._common.errors import ModelError
from ..._common.progress import Monitor
from ...ops.arrays import volume
from . import records
from .fields import Box
from .files import Scan, Source, read_scan
from .files.scan import Limits
from .job import Job
from .model import Model
from .options import Options, plain_values
from .orientation import axis_codes
from .result import Segmentation
from .sessions import Sessions
from .suitability import Impression, refuse_blank_head, result_warnings, scan_warnings

_log = logging.getLogger("voxwarp")


@functools.cache
def voxwarp_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("voxwarp")
    except metadata.PackageNotFoundError:
        return "unknown"


@dataclass(frozen=True)
class Loaded:
    """A scan that has been read, and what its record says of it."""

    scan: Scan
    seen: Impression
    record: dict[str, Any]


class Engine:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._sessions = Sessions(options.device, options.precision)
        self._models: dict[str, Model] = {}
        self._loading, self._running = threading.RLock(), threading.Lock()

    def model(self, name: str, monitor: Monitor) -> Model:
        with self._loading:
            if name not in self._models:
                self._models[name] = Model(
                    replace(self.options, model=name), self._sessions, monitor
                )
            return self._models[name]

    def channels(self, monitor: Monitor) -> int:
        """The first call of any job, so that a wrong model or a missing GPU is reported at once."""
        name, _ = self.options.model, self._sessions.device
        return 1 if name == "auto" else self.model(name, monitor).channels

    def read(self, source: Source, channels: int, series: str | None = None) -> Loaded:
        parts = source if isinstance(source, list | tuple) else [source]
        paths = [Path(p).expanduser() for p in parts if isinstance(p, str | os.PathLike)]
        stamp = records.source_stamp(paths) if all(map(os.path.exists, paths)) else None
        scan = read_scan(source, Limits(channels, self.options.max_memory), series)
        seen = Impression.of(scan)
        record = {
            "files": [str(path.absolute()) for path in paths],
            "series": series,
            "sha256": records.source_sha256(paths) if paths else None,
            "stamp": stamp if paths else None,
            "shape": list(scan.shape),
            "spacing_mm": [round(size, 6) for size in scan.spacing],
            "orientation": axis_codes(scan.affine),
            "hounsfield": seen.hounsfield,
        }
        return Loaded(scan, seen, record)

    def choose(self, *, hounsfield: bool) -> str:
        """Goes by the scan alone, never by what happens to be downloaded."""
        if self.options.model != "auto":
            return self.options.model
        return "totalseg-fast" if hounsfield else "brain"

    def label(self, loaded: Loaded, monitor: Monitor, *, announce: bool = True) -> Segmentation:
        scan, is_ct = loaded.scan, loaded.seen.hounsfield
        name = self.choose(hounsfield=is_ct)
        if self.options.model == "auto":
            kind = "is in Hounsfield units" if is_ct else "is not in Hounsfield units, so MRI"
            _log.info("%s: %s: chose the model %s", scan.name, kind, name)
        model = self.model(name, monitor)
        refuse_blank_head(scan, loaded.seen, model)
        with self._running:
            job = Job(model, scan, self.options, monitor, is_ct=is_ct)
            if announce:
                _log.info("%s: %s; %s on %s", scan.name, _describe(scan), model.name, job.device)
            for warning in scan_warnings(scan, loaded.seen, model):
                job.warn(warning)
            guided = model.spec.guide and self.options.labels and self.options.grid == "input"
            guide = functools.cache(lambda: self._guide(job, is_ct)) if guided else None
            labels = job.run(guide)
        result = Segmentation(job, labels, {"input": loaded.record, **self.provenance(model)})
        total_ml, everything = sum(result.volumes.values()), not self.options.labels
        for warning in result_warnings(total_ml, model, all_labels=everything):
            job.warn(warning)
        return result

    def provenance(self, model: Model) -> dict[str, Any]:
        keys = ("window", "overlap", "mirror", "folds")
        used = [plain_values(n.config, keys) for n in model.networks if n.config.window]
        return {
            "voxwarp": voxwarp_version(),
            "model": model.identity,
            "settings": {**self.options.settings(), "networks": used},
            "device": self._sessions.device,
        }

    def _guide(self, job: Job, is_ct: bool) -> Box | None:
        """Where a quicker model finds the chosen labels. None unless it finds every one."""
        name = job.model.spec.guide or ""
        options = replace(self.options, model=name, probabilities=False, folds=None, overlap=None)
        with self._loading:
            if name not in self._models:
                try:
                    self._models[name] = Model(options, self._sessions, job.monitor)
                except ModelError as error:
                    _log.info("running every window, because %s is not at hand: %s", name, error)
                    return None
        rough = Job(self._models[name], job.scan, options, job.monitor, is_ct=is_ct)
        rough.also_held = job.budget.held - job.scan.nbytes
        labels = rough.run()
        if not all(volume.count_labels(labels)[list(job.model.names)]):
            return None
        filled = (np.flatnonzero(labels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
        return tuple(slice(int(index[0]), int(index[-1]) + 1) for index in filled)


def _describe(scan: Scan) -> str:
    spacing = "x".join(f"{size:.3g}" for size in scan.spacing)
    return f"{'x'.join(map(str, scan.shape))} voxels of {spacing} mm, {axis_codes(scan.affine)}"
