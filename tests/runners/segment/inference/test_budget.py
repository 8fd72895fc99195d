"""The memory budget, and configs that would take a machine's memory or hours of its time."""

import subprocess
import sys

import numpy as np
import pytest

from voxwarp._common.errors import InputError
from voxwarp.runners.segment.inference import context
from voxwarp.runners.segment.inference.sessions import Sessions

from .. import phantoms, toys
from ..conftest import COMMAND

CAPS = (
    "import resource as r; r.setrlimit(r.RLIMIT_DATA, (1 << 30,) * 2); "
    "r.setrlimit(r.RLIMIT_CPU, (20, 20)); "
)
RESAMPLE = 'before = [{{ step = "resample", spacing = {} }}, {{ step = "standardise" }}]'


def test_an_array_counts_for_as_long_as_a_view_of_it_lives(monkeypatch):
    monkeypatch.setattr(context, "_RUNTIME", 0)
    memory = context.RunContext(Sessions("cpu", "fp32"), limit=1000, scan_bytes=100).memory
    view = memory.zeros((10, 10), np.float32)[2:]
    other = memory.hold(np.ones(300, np.uint8))
    memory.require(200)
    with pytest.raises(InputError, match="the scan: needs at least"):
        memory.zeros((201,), np.uint8)
    del view, other
    memory.require(900)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"segment": RESAMPLE.format(0.001), "network": "window = [96, 96, 96]"}, "millimetres"),
        ({"segment": "a." * 30_000 + "a = 1"}, "too deep a key"),
    ],
    ids=["metres", "dotted key"],
)
def test_refusals_take_little_memory_and_time(tmp_path, parts, cause):
    scan = phantoms.saved(tmp_path / "a.nii", phantoms.mri((12, 12, 12)))
    model = toys.model_folder(tmp_path / "m", **parts)
    command = [*COMMAND[:2], CAPS + COMMAND[2], scan, "-m", model, "--device", "cpu", "--quiet"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"segment": RESAMPLE.format(0.02)}, "2000x1800x1500 voxels"),
        ({"segment": 'before = [{ step = "pad", multiple = 16000 }]'}, "16000x16000x16000"),
        ({"network": "window = [9000, 9000, 9000]"}, "9000x9000x9000"),
        ({"segment": RESAMPLE.format(0.3), "network": "window = [2, 2, 2]"}, "windows of [2, 2"),
        ({"segment": "['x.y' . " + '"a" . ' * 40 + "b]"}, "too deep a key"),
        ({"segment": "".join(f"[t{n}.a.b.c]\n" for n in range(30_000))}, "too many tables"),
    ],
    ids=["spacing", "pad", "large window", "small window", "quoted key", "tables"],
)
def test_sizes_past_the_limits_are_refused(tmp_path, refused, scan, parts, cause):
    assert cause in refused(scan, "-m", toys.model_folder(tmp_path / "m", **parts))
