"""Labels a cohort's scans on a Dask cluster whose workers see the same files."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ...._common.errors import DeviceError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..options import SegmentOptions
from ..runner import ScanRunner
from .tasks import Task

_CONNECT_S = 15
_POLL_S = 0.2
_log = logging.getLogger("voxwarp")
_one_at_a_time = threading.Lock()  # a scan takes all of a worker's cores


@functools.lru_cache(maxsize=1)
def _runner(options: SegmentOptions, job: str) -> ScanRunner:
    """A worker loads the model once for a job. The next job may have other weights."""
    return ScanRunner(options)


def _work(options: SegmentOptions, job: str, task: Task) -> Task:
    with _one_at_a_time:
        return task.run(_runner(options, job), Monitor())


def run_on_cluster(
    address: str, options: SegmentOptions, tasks: Sequence[Task], monitor: Monitor
) -> Iterator[Task]:
    """Yield a finished copy of each task. Dask gives a dead worker's scans to the others."""
    job = os.urandom(8).hex()
    with _connect(address) as client:
        pending = {
            client.submit(_work, options, job, task, key=f"segment-{job}-{index}"): task
            for index, task in enumerate(tasks)
        }
        had_workers = True
        while pending:
            monitor.step("scans", len(tasks) - len(pending), len(tasks))
            has_workers = _has_workers(client, address)
            if had_workers and not has_workers:
                _log.info("%s has no workers; waiting for one", address)
            had_workers, finished = has_workers, [future for future in pending if future.done()]
            yield from (_finished(future, pending.pop(future)) for future in finished)
            if not finished:
                time.sleep(_POLL_S)


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "--cluster needs Dask: pip install distributed (or voxwarp's 'cluster' extra)"
        ) from None
    from_file = address.endswith(".json")
    if from_file and not os.path.isfile(address):  # noqa: PTH113
        raise DeviceError(f"{address}: the scheduler file does not exist")
    try:
        where = {"scheduler_file" if from_file else "address": address}
        return distributed.Client(**where, timeout=_CONNECT_S, set_as_default=False)
    except ValueError as error:
        raise UsageError(
            f"{address}: is not a scheduler's address, such as tcp://HOST:8786"
        ) from error
    except OSError as error:
        raise DeviceError(f"{address}: no Dask scheduler answers there") from error


def _has_workers(client: Any, address: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError):
        if client.status == "running":
            return bool(client.nthreads())
    raise DeviceError(f"{address}: the scheduler went away; run again to resume")


def _finished(future: Any, task: Task) -> Task:
    import distributed

    scan = task.scan.paths[0]
    try:
        task = future.result()
    except distributed.KilledWorker:
        task.error = f"{scan}: every worker that took it died; out of memory?"
    except VoxwarpError:
        raise
    except Exception as error:
        task.error = f"{scan}: on the cluster: {type(error).__name__}: {error}"
    for warning in task.record.warnings if task.record else ():
        _log.warning("%s: %s", scan, warning)
    return task
