"""Labels a cohort's scans on a Dask cluster whose workers see the same files."""

from __future__ import annotations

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
from .tasks import ScanOutcome, Task, run_one

_CONNECT_S = 15
_POLL_S = 0.2
_log = logging.getLogger("voxwarp")
_one_at_a_time = threading.Lock()  # a scan takes all of a worker's cores


@functools.lru_cache(maxsize=1)
def _runner(options: SegmentOptions, job: str) -> ScanRunner:
    """A worker loads the model once for a job. The next job may have other weights."""
    return ScanRunner(options)


def _work(options: SegmentOptions, job: str, task: Task) -> ScanOutcome:
    with _one_at_a_time:
        return run_one(_runner(options, job), task, Monitor())


def run_on_cluster(
    address: str, options: SegmentOptions, tasks: Sequence[Task], monitor: Monitor
) -> Iterator[tuple[Task, ScanOutcome]]:
    """Yield each task as it ends. Dask gives a dead worker's scans to the others."""
    job = os.urandom(8).hex()
    with _connect(address) as client:
        pending = {
            client.submit(_work, options, job, task, key=f"segment-{job}-{index}"): task
            for index, task in enumerate(tasks)
        }
        had_workers = True
        while pending:
            monitor.step("scans", len(tasks) - len(pending), len(tasks))
            if client.status != "running":
                raise DeviceError(f"{address}: the scheduler went away; run again to resume")
            finished = [future for future in pending if future.done()]
            for future in finished:
                task = pending.pop(future)
                yield task, _outcome(future, task)
            if not finished:
                had_workers = _note_workers(client, address, had_workers)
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


def _note_workers(client: Any, address: str, had_workers: bool) -> bool:
    try:
        has_workers = bool(client.nthreads())
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"{address}: the scheduler went away; run again to resume") from error
    if had_workers and not has_workers:
        _log.info("%s has no workers; waiting for one", address)
    return has_workers


def _outcome(future: Any, task: Task) -> ScanOutcome:
    import distributed

    try:
        outcome: ScanOutcome = future.result()
    except distributed.KilledWorker:
        return ScanOutcome(
            error=f"{task.scan.paths[0]}: every worker that took it died; out of memory?"
        )
    except VoxwarpError:
        raise
    except Exception as error:
        return ScanOutcome(
            error=f"{task.scan.paths[0]}: on the cluster: {type(error).__name__}: {error}"
        )
    for warning in outcome.record.warnings if outcome.record else ():
        _log.warning("%s: %s", task.scan.paths[0], warning)
    return outcome
