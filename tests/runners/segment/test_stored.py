"""What users stored with releases 0.1.0 and 0.2.0 opens whole. Never make stored/ again.

The releases wrote its files; only the path of their folder was replaced, by @ROOT@.
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from voxwarp.configs import load_config
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.results.record import RECORD

from . import phantoms, releases, toys


@pytest.fixture
def stored(tmp_path):
    return releases.unpacked("0.1.0", tmp_path)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def holds(new, old):
    """Whether `new` has all that `old` has, whatever it adds."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def without_folders(record):
    """Version 2 names a scan's files without their folder."""
    files = [Path(file).name for file in record["input"]["files"]]
    return record | {"version": 2, "input": record["input"] | {"files": files}}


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
    assert holds(new, without_folders(old))
    rewritten = table(stored / "single/out_volumes.csv")
    assert holds(rewritten, columns) and list(rewritten[0])[:4] == list(columns[0])


def test_a_released_results_side_files_go_with_it(stored, segment):
    assert segment("study/sub-02/T1.nii.gz", "-m", "bands", "-o", "single/out.nii.gz").code == 0
    assert not (stored / "single/out_probabilities.nii.gz").exists()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_record_is_read_with_every_entry(tmp_path, release):
    for path in releases.unpacked(release, tmp_path).rglob("*_volumes.json"):
        old = json.loads(path.read_bytes())
        RECORD.write(path, RECORD.read(path))
        assert holds(json.loads(path.read_bytes()), without_folders(old))


@pytest.mark.parametrize(
    ("release", "study", "folder"),
    [
        ("0.1.0", "study", "cohort"),
        ("0.2.0", "study", "cohort"),
        ("0.2.0", "bids", "bids/derivatives/voxwarp"),
    ],
)
def test_a_cohort_is_labelled_once_more_under_its_paths(tmp_path, release, study, folder):
    stored = releases.unpacked(release, tmp_path)
    before = {path: phantoms.voxels(path) for path in (stored / folder).rglob("*.nii.gz")}
    segmenter = Segmenter(stored / "bands", masks=study == "bids")
    first, second = (
        segmenter.segment_many(stored / study, stored / folder, bids=study == "bids") for _ in "ab"
    )
    assert not first.kept and second.kept == tuple(first.results)
    assert set((stored / folder).rglob("*.nii.gz")) == before.keys()
    for path, voxels in before.items():
        np.testing.assert_array_equal(phantoms.voxels(path), voxels)


def test_a_cohort_keeps_the_name_that_the_release_cut_short(stored):
    """It called the folders bands.0 and bands.1 both "bands"."""
    (stored / "bands").rename(stored / "bands.0")
    toys.model_folder(stored / "bands.1", graph=toys.band_graph((100, 200)))
    other, same = (
        Segmenter(stored / model).segment_many(stored / "study", stored / "cohort")
        for model in ("bands.1", "bands.0")
    )
    assert other.results["sub-01/T1"].name == "T1_bands.1.nii.gz" and not other.kept
    assert same.results["sub-01/T1"].name == "T1_bands.nii.gz"
