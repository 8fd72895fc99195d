"""A real Dask scheduler and workers, on loopback."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from .. import toys
from ..conftest import COMMAND
from .test_cohort import check_results, make_cohort, wait_for

distributed = pytest.importorskip("distributed")


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def dask(*arguments):
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    options = {"stderr": subprocess.DEVNULL, "env": os.environ | {"VOXWARP_THREADS": "1"}}
    return running(sys.executable, "-m", "dask", *arguments, *loopback, **options)


def test_a_worker_killed_midway_loses_nothing(tmp_path):
    model = toys.model_folder(tmp_path / "model", network="window = [8, 8, 8]")
    scans, out, file = make_cohort(tmp_path / "in", 10), tmp_path / "out", tmp_path / "dask.json"
    (tmp_path / "in/empty.nii").touch()
    with dask("scheduler", "--port", "0", "--scheduler-file", file) as scheduler:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        address = json.loads(file.read_text())["address"]
        worker = ("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        command = (*COMMAND, tmp_path / "in", "-m", model, "-o", f"{out}/", "--cluster", address)
        with running(*command, "--json", stdout=subprocess.PIPE) as client:
            with dask(*worker) as doomed:
                wait_for(lambda: any(out.glob("*/[!.]*_preview.png")), doomed)
            assert len(list(out.glob("*/[!.]*_preview.png"))) < len(scans)
            with dask(*worker):
                summary = json.loads(client.communicate(timeout=300)[0])
    assert client.returncode == 1 and list(summary["failed"]) == ["empty"]
    check_results(out, scans)
    assert not list(out.glob("*/.*"))


def test_wrong_addresses(segment, bands, scan):
    for address, code, cause in (
        ("gone.json", 1, "does not exist"),
        ("pigeon://", 2, "tcp://HOST"),
    ):
        done = segment(scan, "-m", bands, "--cluster", address)
        assert done.code == code and cause in done.err
