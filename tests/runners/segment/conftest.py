import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from voxwarp.runners.cli import main

from . import phantoms, toys

COMMAND = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.segment_main())"]


@pytest.fixture(scope="session")
def bands(tmp_path_factory):
    """A model that labels voxels by their own value, on the scan's own grid."""
    return toys.model_folder(tmp_path_factory.mktemp("models") / "bands")


@pytest.fixture
def scan(tmp_path):
    return phantoms.saved(tmp_path / "scan.nii.gz", phantoms.mri())


@pytest.fixture
def segment(capfd, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`. What C++ libraries print counts too."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        code = main(["segment", *map(str, arguments)])
        out, err = capfd.readouterr()
        summary = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=code, out=out, err=err, json=summary)

    return run


@pytest.fixture
def refused(segment, tmp_path):
    """Checks for one line of error, the exit status, and no new file. Returns the line."""

    def run(*arguments, code=1):
        before = set(tmp_path.rglob("*"))
        done = segment(*arguments, "--quiet")
        assert (done.code, done.out) == (code, "")
        assert done.err.startswith("error: ") and done.err.count("\n") == 1, done.err
        assert set(tmp_path.rglob("*")) == before
        return done.err

    return run


def peak_bytes(*arguments):
    """Of the command as a process of its own."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "
    command = [*COMMAND[:2], report + COMMAND[2], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024
