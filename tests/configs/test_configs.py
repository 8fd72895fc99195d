from dataclasses import dataclass, field
from typing import Literal

import pytest

from voxwarp._common.errors import ModelError, UsageError
from voxwarp.configs import config_names, load_config


@dataclass(frozen=True)
class Steps:
    spacing: float | tuple[float, float, float] | None = None
    mode: Literal["ct", "mr"] = "ct"
    labels: dict[int, str] = field(default_factory=dict)


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.toml").write_bytes(text.encode(encoding))
    return load_config(str(tmp_path / "m.toml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_becomes_its_dataclass(tmp_path, encoding):
    text = 'version = 1\r\n[steps]\r\nspacing = [1, 1.5, 2]\r\nlabels = {1 = "Läsion"}\r\n'
    steps = load(tmp_path, text, encoding).table("steps", Steps)
    assert steps == Steps((1.0, 1.5, 2.0), "ct", {1: "Läsion"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start with 'version = 1'"),
        ("version = 2\nnew = 1", "format 2.*upgrade"),
        ("version = 1\ntitle = ", "not valid TOML.*"),
        ("version = 1\ntitle =\u00a0'x'", r"line 2.*title =\\xa0'x'"),
        ("version = '1'", "without quotes"),
        ("version = 1\nlicense = 'MIT'", "did you mean 'licence'"),
        ("version = 1", r"no \[steps\]"),
        ("version = 1\nsteps.spacing = [1, 2]", "steps.spacing must be a number; or a list of 3"),
        ("version = 1\nsteps.spacing = true", "must be a number"),
        ("version = 1\nsteps.spacing = nan", "must be a number"),
        ("version = 1\nsteps.spacing = inf", "must be a number"),
        ("version = 1\nsteps.mode = 'pet'", "one of 'ct', 'mr', not 'pet'"),
        ("version = 1\nsteps.labels.liver = 'x'", "'liver'.*whole number"),
        ("version = 1\nsteps.labels = {1 = 'x', 01 = 'y'}", "twice"),
        ("version = 1\nfiles.'../w'.size = 1", "relative path"),
        ("version = 1\nfiles.'C:w'.size = 1", "relative path"),
        ("version = 1\nfiles.w.url = 'file:///etc'", "must start with https"),
        ("version = 1\nfiles.w.wheel = '--index-url=x'", "must look like"),
        ("version = 1\nfiles.w.sha256 = 'abc'", "64 hexadecimal"),
    ],
)
def test_a_mistake_names_the_file_and_key(tmp_path, text, message):
    with pytest.raises(ModelError, match=rf"m\.toml: .*{message}"):
        load(tmp_path, text).table("steps", Steps)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="did you mean 'samples'"):
        load_config("Sample")


@pytest.mark.parametrize("name", config_names())
def test_built_in_models_state_their_terms(name):
    config = load_config(name)
    assert config.title and config.licence
    assert all(spec.sha256 for spec in config.files.values() if spec.wheel)
