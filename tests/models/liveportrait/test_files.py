"""The checkpoints for people and for animals are never taken for each other."""

import hashlib
from dataclasses import replace

import pytest

from voxwarp._common.errors import ModelError
from voxwarp._common.progress import Monitor
from voxwarp.configs import load_config
from voxwarp.models.liveportrait import files

MOTION, STITCHING = "motion_extractor.pth", "stitching_retargeting_module.pth"
LAYOUT = {
    f"liveportrait/base_models/{MOTION}": "human",
    f"liveportrait/retargeting_models/{STITCHING}": "human stitching",
    f"liveportrait_animals/base_models/{MOTION}": "old animal",
    f"liveportrait_animals/base_models_v1.1/{MOTION}": "animal",
    f"liveportrait_animals/retargeting_models/{STITCHING}": "unused stitching",
}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Laid out as the published repository."""
    monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
    for name, text in LAYOUT.items():
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clone" / name).write_text(text)
    return tmp_path / "clone"


def found(name, weights, animal):
    return files.checkpoint_file(name, weights, animal, Monitor()).read_text()


@pytest.mark.parametrize("folder", ["", "liveportrait", "liveportrait/base_models"])
def test_the_human_files_are_found(clone, folder):
    assert found(MOTION, clone / folder, False) == "human"


@pytest.mark.parametrize("folder", ["", "{}", "{}/base_models_v1.1"])
def test_animals_borrow_the_human_stitching(clone, folder):
    folder = clone / folder.format("liveportrait_animals")
    assert found(MOTION, folder, True) == "animal"
    assert found(STITCHING, folder, True) == "human stitching"


@pytest.mark.parametrize(
    ("folder", "animal"),
    [
        ("liveportrait", True),
        ("liveportrait/base_models", True),
        ("liveportrait_animals", False),
        ("liveportrait_animals/base_models", False),
        ("liveportrait_animals/base_models_v1.1", False),
    ],
)
def test_the_other_kinds_folder_is_refused(clone, folder, animal, monkeypatch, caplog):
    monkeypatch.chdir(clone / folder)
    for weights in (clone / folder, "."):
        with pytest.raises(ModelError, match="leave out --animal" if animal else "add --animal"):
            found(MOTION, weights, animal)
    assert not caplog.text


def test_the_published_human_file_is_known_in_any_folder(clone, monkeypatch):
    human = load_config("liveportrait")
    sha256 = hashlib.sha256(b"animal").hexdigest()
    human = replace(human, files={n: replace(f, sha256=sha256) for n, f in human.files.items()})
    configs = {"liveportrait": human, "liveportrait-animals": load_config("liveportrait-animals")}
    monkeypatch.setattr(files, "load_config", configs.get)
    with pytest.raises(ModelError, match="is for people"):
        found(MOTION, clone, True)
