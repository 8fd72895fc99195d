"""Brings one download onto the disk: from a URL, a Hugging Face repository or a package index."""

from __future__ import annotations

from pathlib import Path

from ..._common.progress import Monitor
from ...configs import FileSpec
from . import hub, url, wheel
from .failure import Unavailable
from .url import discard

__all__ = ["Unavailable", "discard", "download"]


def download(spec: FileSpec, name: str, target: Path, monitor: Monitor) -> None:
    """Put the source of `spec` at `target`. The caller holds a lock on that path."""
    stage = f"downloading {Path(name).name}"
    if spec.wheel:
        wheel.download(spec.wheel, target, monitor)
    elif spec.hub:
        hub.download(spec.hub, spec.revision, spec.member or name, target, stage, monitor)
    else:
        assert spec.url is not None
        url.download(spec.url, target, stage, monitor)
