"""Downloads a file of a Hugging Face repository with the hub's own client."""

from __future__ import annotations

import io
import os
import re
import shutil
import threading
from pathlib import Path
from typing import Any

from ..._common.progress import Monitor
from ..facts import sha256_of
from .failures import Unavailable, with_retries


def download(
    repo: str, revision: str | None, member: str, target: Path, stage: str, monitor: Monitor
) -> None:
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_OFFLINE
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    if HF_HUB_OFFLINE:
        raise Unavailable("HF_HUB_OFFLINE is set")
    endpoint = os.environ.get("HF_ENDPOINT")
    folder = target.with_suffix(".hub")

    def attempt() -> tuple[str, str]:
        url = hub.hf_hub_url(repo, member, revision=revision, endpoint=endpoint)
        stated = hub.get_hf_file_metadata(url, endpoint=endpoint)
        path = hub.hf_hub_download(
            repo,
            member,
            revision=stated.commit_hash or revision,  # the same file, should the branch move
            endpoint=endpoint,
            local_dir=folder,
            cache_dir=folder,
            library_name="voxwarp",
            tqdm_class=_progress_class(stage, monitor),
        )
        return path, stated.etag or ""

    # The client's transport has changed between its versions, and with it the base of its errors.
    (transport_error,) = (kind for kind in HfHubHTTPError.__mro__ if kind.__name__ == "HTTPError")
    try:
        path, etag = with_retries(attempt, (transport_error, LocalEntryNotFoundError), monitor)
        # The hub states the SHA-256 of each large file, which guards those that we don't pin.
        if re.fullmatch("[0-9a-f]{64}", etag) and sha256_of(Path(path)) != etag:
            raise Unavailable("the download differs from the hash that the hub states")
        Path(path).replace(target)
    except (ValueError, RuntimeError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault, which the store explains
            raise
        raise Unavailable(str(error)) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    monitor.step(stage, target.stat().st_size, target.stat().st_size)


def _progress_class(stage: str, monitor: Monitor) -> Any:
    """A tqdm that draws nothing and reports to `monitor`."""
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
