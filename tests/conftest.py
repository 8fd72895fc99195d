import os
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

ROOT = Path(__file__).parent.parent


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
