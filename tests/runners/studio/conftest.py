import shlex

import pytest
from PIL import Image

from voxwarp.runners.cli import main

from .harness import running_studio


@pytest.fixture(scope="package")
def studio(tmp_path_factory):
    pytest.importorskip("fastapi")
    with running_studio(tmp_path_factory.mktemp("studio")) as client:
        yield client


@pytest.fixture(scope="package")
def pair(samples, tmp_path_factory):
    """The sample's head twice: face 1 in the left 200 pixels, and a larger face 2."""
    head = Image.open(samples["portrait.png"]).crop((125, 10, 325, 250))
    both = Image.new("RGB", (460, 312), "grey")
    both.paste(head, (0, 40))
    both.paste(head.resize((260, 312)), (200, 0))
    both.save(path := tmp_path_factory.mktemp("pair") / "pair.png")
    return path


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command as the studio shows it, in `tmp_path`, and returns its messages."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        main(shlex.split(command))
        return capsys.readouterr().err.splitlines()

    return run
