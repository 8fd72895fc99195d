import os
import sys
import traceback
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

ROOT = Path(__file__).parent.parent
PEERS = {"torch", "onnxscript"}


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's media and weights that lies beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        reason = "needs the test media in ../shared"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/ops/backends/cuda on a real GPU")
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


def pytest_configure(config):
    if config.getoption("--lean"):
        sys.meta_path.insert(0, _PeerSkipper())
