import shlex

import numpy as np
import pytest
from PIL import Image

from voxwarp.runners.cli import main

from ..browser import chromium
from ..segment import toys
from .harness import COMMAND, NAMES, PATIENCE_S, running_studio, write_camera


@pytest.fixture(scope="package")
def studio(tmp_path_factory):
    pytest.importorskip("fastapi")
    with running_studio(tmp_path_factory.mktemp("studio")) as client:
        yield client


@pytest.fixture(scope="package")
def stand_in(tmp_path_factory):
    """This studio's one built-in model gives each value from 1 to 100 a label of its own."""
    pytest.importorskip("fastapi")
    folder = toys.model_folder(
        tmp_path_factory.mktemp("configs"),
        network=f"classes = {[0, *NAMES]}",
        labels="[segment.labels]\n" + "".join(f'{n} = "{name}"\n' for n, name in NAMES.items()),
        graph=toys.band_graph(np.arange(100) + 0.5),
    )
    (folder / "model.toml").rename(folder / "stand-in.toml")
    patch = "import pathlib, voxwarp.configs.model as m; m._FOLDER = pathlib.Path({!r}); "
    command = [*COMMAND[:-1], patch.format(str(folder)) + COMMAND[-1]]
    with running_studio(folder / "results", command=command) as client:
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


@pytest.fixture(scope="package")
def browser(samples, tmp_path_factory):
    path = tmp_path_factory.mktemp("camera") / "camera.y4m"
    with chromium(write_camera(path, samples["driving.mp4"], (352, 288), 70, 10)) as launched:
        yield launched


@pytest.fixture
def open_tab(browser, studio):
    """No tab may raise an error, break its own content policy, or ask another host."""
    faults = []

    def opened(view="animate", studio=studio):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on(
            "request", lambda r: r.url.startswith((studio.address, "data:")) or faults.append(r)
        )
        page.goto(f"{studio.link}#{view}")
        page.locator("body[aria-busy=false]").wait_for()
        return page

    for job in studio.get("api/jobs").json():
        studio.delete(f"api/jobs/{job['id']}")
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        yield opened
    assert faults == []


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command as the studio shows it, in `tmp_path`, and returns its messages."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        main(shlex.split(command))
        return capsys.readouterr().err.splitlines()

    return run
