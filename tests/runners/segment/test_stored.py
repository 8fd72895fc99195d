"""What users stored with release 0.1.0 opens whole. Never make the files in stored/ again.

The release wrote them; only the path of their folder was replaced, by @ROOT@.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from voxwarp.configs import load_config
from voxwarp.runners import Segmenter
from voxwarp.runners.segment import runner

from . import phantoms, toys


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=1)

        def placed(word):
            return json.dumps(str(tmp_path / word[7:]))[1:-1] if word[:6] == "@ROOT@" else word

        path.write_text('"'.join(map(placed, text.split('"'))))
    return tmp_path


@pytest.fixture
def version(monkeypatch):
    """Sets ours. A cohort keeps only the results of its own version."""
    return lambda text: monkeypatch.setattr(runner, "voxwarp_version", lambda: text)


def with_todays_identity(stored):
    """Releases hashed a config in another way, which only a faked version makes visible."""
    model = Segmenter(stored / "bands").segment(phantoms.mri()).summary()["model"]
    for path in stored.glob("cohort/*/*_volumes.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"model": model}))


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def holds(new, old):
    """Whether `new` has all that `old` has, whatever it adds."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_model_config_gives_the_labels_that_it_gave(stored):
    config = load_config(stored / "bands/model.toml")
    assert (config.title, config.licence) == ("Two bands of intensity", "MIT")
    for subject in ("sub-01", "sub-02"):
        result = Segmenter(stored / "bands").segment(stored / f"study/{subject}/T1.nii.gz")
        released = phantoms.voxels(stored / f"cohort/{subject}/T1_bands.nii.gz")
        np.testing.assert_array_equal(result.labels, released)
        assert released.max() == 2


def test_a_result_is_known_by_its_record_and_a_new_record_keeps_every_entry(stored, segment):
    old = json.loads((stored / "single/out_volumes.json").read_bytes())
    columns = table(stored / "single/out_volumes.csv")
    options = ("-m", "bands", "--labels", "bright", "--device", "cpu", "-o", "single/out.nii.gz")
    assert segment("study/sub-01/T1.nii.gz", *options, "--probabilities").code == 0
    new = json.loads((stored / "single/out_volumes.json").read_bytes())
    del old["input"]["stamp"], old["file_bytes"], old["voxwarp"], old["model"]["config_sha256"]
    assert holds(new, old)
    rewritten = table(stored / "single/out_volumes.csv")
    assert holds(rewritten, columns) and list(rewritten[0])[:4] == list(columns[0])


def test_a_released_results_side_files_go_with_it(stored, segment):
    assert segment("study/sub-02/T1.nii.gz", "-m", "bands", "-o", "single/out.nii.gz").code == 0
    assert not (stored / "single/out_probabilities.nii.gz").exists()


def test_a_cohort_is_resumed(stored, version):
    def results():
        return {path: path.read_bytes() for path in stored.glob("cohort/sub-0[12]/T1_bands*")}

    version("0.1.0")
    with_todays_identity(stored)
    before, rows = results(), table(stored / "cohort/volumes.csv")
    phantoms.saved(stored / "study/sub-03/T1.nii.gz", phantoms.mri((14, 12, 10), (2, 2, 2)))
    cohort = Segmenter(stored / "bands").segment_many(stored / "study", stored / "cohort")
    assert cohort.kept == ("sub-01/T1", "sub-02/T1") and not cohort.failed
    assert holds(results(), before)
    assert sorted(stored.glob("cohort/**/*.nii.gz")) == [
        stored / f"cohort/sub-0{n}/T1_bands.nii.gz" for n in (1, 2, 3)
    ]
    for row in rows:
        del row["input"]
    assert holds(table(cohort.table)[:2], rows)


def test_a_later_version_labels_a_cohort_again_under_its_paths(stored, version):
    version("9.0.0")
    before = sorted(stored.glob("cohort/**/*.nii.gz"))
    cohort = Segmenter(stored / "bands").segment_many(stored / "study", stored / "cohort")
    assert not cohort.kept and not cohort.failed
    assert sorted(stored.glob("cohort/**/*.nii.gz")) == sorted(cohort.results.values()) == before


def test_a_cohort_keeps_the_name_that_the_release_cut_short(stored, version):
    """It called the folders bands.0 and bands.1 both "bands"."""
    version("0.1.0")
    with_todays_identity(stored)
    (stored / "bands").rename(stored / "bands.0")
    toys.model_folder(stored / "bands.1", graph=toys.band_graph((100, 200)))
    other, same = (
        Segmenter(stored / model).segment_many(stored / "study", stored / "cohort")
        for model in ("bands.1", "bands.0")
    )
    assert other.results["sub-01/T1"].name == "T1_bands.1.nii.gz" and not other.kept
    assert same.results["sub-01/T1"].name == "T1_bands.nii.gz" and len(same.kept) == 2
