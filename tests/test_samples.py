import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize("sample", sorted(ROOT.glob("samples/*.py")), ids=lambda path: path.name)
def test_sample_runs(sample, tmp_path):
    if "import torch" in sample.read_text("utf-8"):
        pytest.importorskip("torch")
    result = subprocess.run([sys.executable, sample], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout or any(tmp_path.iterdir()), "a sample must show or write something"
