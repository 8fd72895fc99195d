"""The manual's Python examples run as they stand, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.conftest import ROOT
from voxwarp.configs import config_names, load_config
from voxwarp.models.graph import GraphBuilder
from voxwarp.models.store import fetch

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def write_model(folder):
    g = GraphBuilder("example")
    x = g.upsample(g.input("x", (1, 1, "depth", "height", "width")), (2, 2, 2))
    g.output(g.op("Relu", g.op("Conv", x, np.ones((4, 1, 3, 3, 3)), pads=[1] * 6)), "y")
    onnx.save(g.model(), folder / "model.onnx")


# cuda.md's example runs in tests/ops/backends/cuda.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name != "cuda.md"], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, request):
    if page.name == "voice.md":
        request.getfixturevalue("voice_files")
    if "import torch" in "".join(examples(page)):
        pytest.importorskip("torch")
    for name, path in fetch(load_config("samples")).items():
        shutil.copyfile(path, tmp_path / name)
    write_model(tmp_path)
    command = [sys.executable, "-c", "\n".join(examples(page))]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert broken == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", config_names())
def test_each_model_is_listed_with_its_licence(name):
    rows = (ROOT / "docs/models.md").read_text("utf-8").splitlines()
    assert any(f"`{name}`" in row and load_config(name).licence in row for row in rows)
