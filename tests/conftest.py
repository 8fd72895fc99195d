import gc
import os
import sys
import traceback
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# The threads of torch and OpenBLAS spin while they wait, on a core that another test needs.
# Our kernels and ONNX Runtime don't read this.
os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
PEERS = {"torch", "onnxscript"}


def skip_or_fail_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def has_shared(request):
    return SHARED.is_dir() and not request.config.getoption("--samples-only")


@pytest.fixture(scope="session")
def shared(has_shared):
    """The folder of other people's media and weights that lies beside the checkout."""
    if not has_shared:
        skip_or_fail_in_ci("needs the test media in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def samples():
    """The portrait, clip and scan that everybody can download, by file name."""
    from voxwarp.configs import load_config
    from voxwarp.models.store import fetch

    return fetch(load_config("samples"))


@pytest.fixture(scope="session")
def voice_files():
    """The voice model's files. Its encoder comes from the model hub."""
    from voxwarp._common.errors import ModelError
    from voxwarp.configs import load_config
    from voxwarp.models.store import fetch

    try:
        return fetch(load_config("voice"))
    except ModelError as error:
        skip_or_fail_in_ci(f"needs the model hub: {error}")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/ops/backends/cuda on a real GPU")
    parser.addoption("--samples-only", action="store_true", help="run as if ../shared were absent")
    parser.addoption(
        "--lean", action="store_true", help="skip tests that import torch or another large peer"
    )


class _PeerSkipper:
    """Skips what imports a peer in test code. The product importing one stays a failure."""

    def find_spec(self, name, *_):
        if name in PEERS:
            frames = (
                frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1))
            )
            importer = Path(next(file for file in frames if not file.startswith("<frozen")))
            if any(importer.is_relative_to(ROOT / folder) for folder in ("tests", "training")):
                pytest.skip(f"needs {name}", allow_module_level=True)


def pytest_collection_finish():
    """Spare every later collection of garbage the million objects of torch and the like."""
    gc.freeze()


def pytest_configure(config):
    gc.set_threshold(20_000)
    if config.getoption("--lean"):
        sys.meta_path.insert(0, _PeerSkipper())
