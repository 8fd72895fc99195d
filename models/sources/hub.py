"""Downloads a file of a Hugging Face repository with the hub's own client, cache and settings."""

from __future__ import annotations

import io
import re
import shutil
import threading
from pathlib import Path
from typing import Any

from ..._common.cache import sha256_of
from ..._common.errors import Cancelled
from ..._common.progress import Monitor
from .failure import Unavailable, cause_of


def download(
    repo: str, revision: str | None, member: str, target: Path, stage: str, monitor: Monitor
) -> None:
    """Copy the file from the user's hub cache to `target`. A damaged one is downloaded anew."""
    from huggingface_hub import hf_hub_download, hf_hub_url

    for anew in (False, True):
        try:
            cached = hf_hub_download(
                repo,
                member,
                revision=revision,
                force_download=anew,
                library_name="voxwarp",
                tqdm_class=_progress_class(stage, monitor),
            )
        except Cancelled:
            raise
        except Exception as error:  # The client's errors have no common base.
            raise Unavailable(cause_of(error)) from error
        if _has_stated_hash(Path(cached), hf_hub_url(repo, member, revision=revision)):
            shutil.copyfile(cached, target)
            monitor.step(stage, target.stat().st_size, target.stat().st_size)
            return
    raise Unavailable("the download differs from the hash that the hub states")


def _has_stated_hash(cached: Path, url: str) -> bool:
    """Check a large file against its SHA-256, the name to which the hub's cache links it.

    A cache without links, as is usual on Windows, forgets that name, so the hub is asked again.
    """
    from huggingface_hub import get_hf_file_metadata

    try:
        stated = cached.readlink().name if cached.is_symlink() else get_hf_file_metadata(url).etag
    except Exception:  # The cache must still serve when the hub can't be reached.
        return True
    return not re.fullmatch("[0-9a-f]{64}", stated or "") or sha256_of(cached) == stated


def _progress_class(stage: str, monitor: Monitor) -> Any:
    """Make a tqdm class that draws nothing and reports to `monitor`."""
    from tqdm import tqdm

    caller, furthest = threading.current_thread(), 0

    class Progress(tqdm):  # type: ignore[misc]
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), disable=False)
            self.size = total

        def update(self, count: int = 1) -> None:
            nonlocal furthest
            self.n += count
            furthest = max(furthest, self.n)  # Xet storage has two bars, for network and disk
            # Xet reports from a thread of its own, which a cancellation could not stop.
            watching = threading.current_thread() is caller
            (monitor if watching else Monitor(monitor.progress)).step(stage, furthest, self.size)

    return Progress
