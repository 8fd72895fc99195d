import csv
import json
import shutil
import subprocess
import threading

import numpy as np
import pytest

from voxwarp.runners import Cancelled, Segmenter

from .. import phantoms, toys
from .test_cohort import table_rows
from .test_one_folder import results, study

RAW = (
    "sub-01/anat/sub-01_T1w.nii.gz",
    "sub-01/anat/sub-01_T2w.nii.gz",
    "sub-01/anat/sub-01_mod-T1w_defacemask.nii.gz",
    "sub-01/func/sub-01_task-rest_bold.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-1_T1w.nii",
    "sub-02/ses-a/anat/sub-02_ses-a_run-2_part-mag_T1w.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-2_part-phase_T1w.nii.gz",
    "sub-02/ses-b/anat/sub-02_ses-b_FLAIR.nii.gz",
    "sub-02/ses-b/anat/sub-02_ses-b_T2w.nii.gz",
    "sub-03/dwi/sub-03_dwi.nii.gz",
    "derivatives/masks/sub-01/anat/sub-01_T1w.nii.gz",
    "sourcedata/sub-01/anat/sub-01_T1w.nii.gz",
)
DERIVED = [
    "sub-01/anat/sub-01_desc-bands_dseg.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-1_desc-bands_dseg.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-2_part-mag_desc-bands_dseg.nii.gz",
    "sub-02/ses-b/anat/sub-02_ses-b_desc-bandsFLAIR_dseg.nii.gz",
    "sub-02/ses-b/anat/sub-02_ses-b_desc-bandsT2w_dseg.nii.gz",
]


@pytest.fixture
def dataset(tmp_path):
    folder = study(tmp_path / "bids", *RAW)
    (folder / "dataset_description.json").write_text('{"Name": "raw", "BIDSVersion": "1.9.0"}')
    return folder


def label_names(path):
    rows = csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t")
    return {int(row["index"]): row["name"] for row in rows}


def test_anatomical_scans_become_a_derivative(dataset, segment, bands):
    done, out = segment("bids", "--bids", "-m", bands), dataset / "derivatives/voxwarp"
    assert done.code == 0 and "sub-03: has no anatomical scan" in done.err
    assert results(out) == DERIVED
    visits = [(row["subject"], row["session"]) for row in table_rows(out)]
    assert visits == [("01", ""), ("02", "a"), ("02", "a"), ("02", "b"), ("02", "b")]
    assert label_names(out / "dseg.tsv") == {1: "mid", 2: "bright"}
    description = json.loads((out / "dataset_description.json").read_bytes())
    assert description["DatasetType"] == "derivative"
    (source,) = json.loads((out / DERIVED[1].replace(".nii.gz", ".json")).read_bytes())["Sources"]
    _, link, path = source.split(":")
    assert (out / description["DatasetLinks"][link] / path).resolve() == dataset.resolve() / RAW[4]
    assert len(segment("bids", "--bids", "-m", bands, "--json").json["kept"]) == len(DERIVED)


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["bids", "--participant-label", "01"], 1),
        (["bids", "--participant_label", "sub-01", "02"], 5),
        (["--participant-label", "01", "02", "bids"], 5),
        (["bids", "--participant-label", "01,03", "--participant-label", "02"], 5),
        (["bids/sub-01"], 1),
    ],
)
def test_participants(dataset, tmp_path, segment, bands, arguments, count):
    assert segment(*arguments, "--bids", "-m", bands, "-o", "out").code == 0
    assert results(tmp_path / "out") == DERIVED[:count]


def test_another_contrast_and_another_model_in_the_same_derivative(dataset, tmp_path, bands):
    out, options = tmp_path / "out", {"bids": True, "participant_label": "01"}
    Segmenter(bands).segment_many(dataset, out, **options)
    other = Segmenter(toys.model_folder(tmp_path / "net_v1"), labels="bright")
    (labels,) = other.segment_many(dataset, out, include="*_T2w*", **options).results.values()
    assert labels.name == "sub-01_desc-netv1T2w_dseg.nii.gz"
    assert label_names(labels.with_name("sub-01_desc-netv1T2w_dseg.tsv")) == {2: "bright"}
    assert label_names(out / "dseg.tsv") == {1: "mid", 2: "bright"}


def test_the_call_of_a_bids_app(dataset, tmp_path, segment, refused, bands):
    assert segment("bids", "out", "participant", "--participant-label", "01", "-m", bands).code == 0
    assert results(tmp_path / "out") == DERIVED[:1]
    assert (
        segment("--participant_label", "01", "02", "bids", "out", "participant", "-m", bands).code
        == 0
    )
    (tmp_path / "out/volumes.csv").unlink()
    assert segment("bids", "out", "group").code == 0
    assert [row["labels"] for row in table_rows(tmp_path / "out")] == DERIVED
    assert "leave out -o" in refused("bids", "out", "participant", "-o", "other", code=2)


def test_a_model_gets_its_channels_by_suffix(tmp_path, segment, refused):
    """The toy network labels its last channel."""
    names = ["sub-1_run-1_T1w", "sub-1_run-1_FLAIR", "sub-1_run-2_T1w", "sub-1_run-2_FLAIR"]
    names += ["sub-2_T1w", "sub-3_T1w", "sub-3_acq-a_FLAIR", "sub-3_acq-b_FLAIR"]
    for seed, name in enumerate(names):
        path = tmp_path / f"bids/{name[:5]}/anat/{name}.nii"
        phantoms.saved(path, phantoms.mri((8, 8, 8), seed=seed))
    graph = toys.band_graph(shape=(1, 2, "d", "h", "w"))
    model = toys.model_folder(tmp_path / "two", graph=graph, network='channels = ["T1", "flair"]')
    done = segment("bids", "--bids", "-m", model, "-o", "out", "--json")
    for labels, seed in zip(done.json["results"].values(), (1, 3), strict=True):
        flair = phantoms.mri((8, 8, 8), seed=seed).dataobj
        np.testing.assert_array_equal(phantoms.voxels(labels), toys.bands(flair))
    missing, ambiguous = done.json["failed"].values()
    assert "'flair', and its visit has none" in missing and "--exclude" in ambiguous
    assert [row["contrast"] for row in table_rows(tmp_path / "out")] == ["T1w+FLAIR"] * 2 + [""] * 2
    unnamed = toys.model_folder(tmp_path / "unnamed", graph=graph)
    assert "channels = [" in refused("bids", "--bids", "-m", unnamed, code=2)


def test_what_is_refused_and_the_hint(dataset, segment, refused, bands):
    options = ("-m", bands, "--bids")
    assert "no participant 07; it has 01, 02, 03" in refused(
        "bids", *options, "--participant-label", "07"
    )
    assert "not a BIDS data set" in refused("bids/derivatives", *options)
    assert "a folder of their own" in refused("bids/sub-01", *options, "-o", "bids/")
    assert "add --bids" in refused("bids", "-m", bands, "--participant-label", "01", code=2)
    assert "add --bids" in segment("bids", "-m", bands, "--include", "dwi").err


@pytest.mark.skipif(not shutil.which("bids-validator-deno"), reason="needs bids-validator-deno")
def test_the_validator_finds_no_error(dataset, tmp_path, bands):
    for segmenter in (
        Segmenter(bands, probabilities=True, masks=True, masked=True),
        Segmenter(toys.model_folder(tmp_path / "other"), labels="mid"),
    ):
        segmenter.segment_many(dataset, tmp_path / "out", bids=True)
    done = subprocess.run(["bids-validator-deno", "--json", tmp_path / "out"], capture_output=True)
    report = json.loads(done.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert sorted(report["summary"]["subjects"]) == ["01", "02"]


def test_an_interrupted_first_run_leaves_a_derivative(dataset, bands):
    out, cancel = dataset / "derivatives/voxwarp", threading.Event()

    def stop_after_one(stage, done, _):
        if (stage, done) == ("scans", 1):
            cancel.set()

    with pytest.raises(Cancelled):
        Segmenter(bands).segment_many(
            dataset, out, bids=True, progress=stop_after_one, cancel=cancel
        )
    description = json.loads((out / "dataset_description.json").read_bytes())
    assert results(out) and description["DatasetLinks"] == {"raw": "../.."}
    assert "/cohort.json" in (out / ".bidsignore").read_text()
