import numpy as np
import pytest
from PIL import Image

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners.animate.tracking import FaceFinder


@pytest.fixture(scope="session")
def finder():
    return FaceFinder()


@pytest.fixture(scope="session")
def astronaut():
    path = fetch(load_config("samples"), ["portrait.png"])["portrait.png"]
    return np.array(Image.open(path).convert("RGB"))
