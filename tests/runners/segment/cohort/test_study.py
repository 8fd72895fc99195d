"""A study over time: moved, grown, shrunk and upgraded, with every scan in its tables once."""

import json
import shutil

import numpy as np
import pytest

from voxwarp.runners import Segmenter, VoxwarpError
from voxwarp.runners.cli import main
from voxwarp.runners.segment import rebuild_tables

from .. import phantoms, releases
from ..results.test_edits import edit
from .test_cohort import make_cohort, table_rows
from .test_one_folder import results

SHAPE = (8, 8, 8)


def listed(folder):
    return [row["scan"] for row in table_rows(folder)]


def assert_no_path(folder, *private):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        for name in private:
            assert name.encode() not in content, path


def test_from_a_folder_of_release_0_2_0_to_the_statistics(tmp_path, segment):
    """Label, review, correct two scans, move the study, add a subject, and read the tables."""
    home = releases.unpacked("0.2.0", tmp_path / "home-of-ann")
    out = home / "bids/derivatives/voxwarp"
    shutil.copyfile(home / "ratings/ratings.csv", out / "ratings.csv")
    paths = [f"sub-0{n}/anat/sub-0{n}_desc-bands_dseg.nii.gz" for n in (1, 2, 3, 4)]
    expected = [phantoms.voxels(out / paths[0]), edit(out / paths[1]), edit(out / paths[2])]
    corrected = [(out / path).read_bytes() for path in paths[1:3]]

    moved = home.rename(tmp_path / "cluster-scratch")
    dataset, out = moved / "bids", moved / "bids/derivatives/voxwarp"
    values = np.zeros((14, 12, 10), np.int16)
    values[2:8, 2:8, 2:8], values[3:5, 3:5, 3:5] = 450, 800
    phantoms.saved(dataset / "sub-04/anat/sub-04_T1w.nii.gz", phantoms.image(values, (2, 2, 2)))
    with (dataset / "participants.tsv").open("a") as file:
        file.write("sub-04\t44\tM\n")
    assert segment(dataset, out, "participant", "-m", moved / "bands", "--masks").code == 0
    expected.append(phantoms.voxels(out / paths[3]))

    shared = shutil.copytree(out, tmp_path / "sent")
    shutil.rmtree(moved)
    tables = {name: (shared / name).read_bytes() for name in ("volumes.csv", "measures.csv")}
    assert main(["table", str(shared)]) == 0
    assert {name: (shared / name).read_bytes() for name in tables} == tables
    rows = table_rows(shared)
    assert [
        [row[key] for key in ("subject", "age", "status", "rating", "note")] for row in rows
    ] == [
        ["01", "31", "ok", "pass", 'Große Ventrikel, "fine"'],
        ["02", "58", "edited", "", "'=too small"],
        ["03", "", "edited", "", ""],
        ["04", "44", "ok", "", ""],
    ]
    assert "was rated fail before" in rows[1]["notes"] and [row["labels"] for row in rows] == paths
    ml = [f"{(labels == n).sum() * 0.008:.3f}" for labels in expected for n in (1, 2)]
    assert [row[name] for row in rows for name in ("mid", "bright")] == ml
    assert [row["ml"] for row in table_rows(shared, "measures.csv")] == ml
    assert [(shared / path).read_bytes() for path in paths[1:3]] == corrected
    assert [path for path in results(shared) if "masks" not in path] == paths
    assert json.loads((shared / paths[1].replace(".nii.gz", ".json")).read_text())["Manual"]
    assert "2 scans were corrected by hand" in (shared / "methods.md").read_text()
    assert_no_path(shared, "home-of-ann", "cluster-scratch")


def test_results_named_auto_take_their_models_name_and_doubles_count_once(tmp_path):
    out = releases.unpacked("0.2.0", tmp_path / "home-of-ann") / "auto"
    edited = out / "sub-02/anat/sub-02_desc-auto_dseg.nii.gz"
    edit(edited, lambda values: values + 17)
    saved, row = (
        edited.read_bytes(),
        "sub-01/anat/sub-01_T1w,brain,pass,sub-01/anat/sub-01_desc-auto_dseg.nii.gz",
    )
    (out / "ratings.csv").write_text(f"scan,model,rating,labels\n{row}\n")
    rebuild_tables(out)
    paths = [f"sub-0{n}/anat/sub-0{n}_desc-brain_dseg.nii.gz" for n in (1, 2)]
    rows = [(row["labels"], row["model"], row["status"], row["rating"]) for row in table_rows(out)]
    assert rows == [(paths[0], "brain", "check", "pass"), (paths[1], "brain", "edited", "")]
    assert (out / paths[1]).read_bytes() == saved and not list(out.glob("sub-*/anat/*auto*"))
    assert len(results(out / ".superseded")) == 2
    assert_no_path(out, "home-of-ann")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_releases_cohort_from_another_computer_is_the_same_cohort(tmp_path, release):
    stored = releases.unpacked(release, tmp_path, written_at=tmp_path / "home-of-ann")
    before, out = results(stored / "cohort"), stored / "cohort"
    scans = listed(out)
    Segmenter(stored / "bands").segment_many(stored / "study", out)
    assert (results(out), listed(out)) == (before, scans)
    assert_no_path(out, "home-of-ann")


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("out", ["out", "far/away/out"])
def test_a_study_elsewhere_is_the_same_study(tmp_path, bands, how, out):
    source, out, segmenter = tmp_path / "private/a/in", tmp_path / out, Segmenter(bands)
    scans = make_cohort(source, 3, SHAPE)
    (source / "bad.nii").touch()
    first = segmenter.segment_many(source, out)
    assert_no_path(out, "private")
    source = how(source, tmp_path / "elsewhere")
    phantoms.saved(source / "sub-00/T1.nii.gz", phantoms.mri(SHAPE, seed=5))
    assert segmenter.segment_many(source / "sub-00", out).kept == ()
    second = segmenter.segment_many(source, out)
    assert second.results == first.results and second.kept == tuple(scans)
    assert listed(out) == ["bad", *scans]


def test_another_study_with_the_same_names_is_kept_apart(tmp_path, bands):
    for site, shape in (("a", SHAPE), ("b", (9, 8, 8))):
        make_cohort(tmp_path / site, 2, shape)
    for site in "abab":
        Segmenter(bands).segment_many(tmp_path / site, tmp_path / "out")
    assert listed(tmp_path / "out") == ["b/sub-00/T1", "b/sub-01/T1", "sub-00/T1", "sub-01/T1"]


def test_a_derivative_takes_a_copy_of_its_data_set_and_refuses_another(tmp_path, bands):
    for site, seed in (("a", 0), ("copy", 0), ("b", 1)):
        path = tmp_path / site / "sub-1/anat/sub-1_T1w.nii"
        phantoms.saved(path, phantoms.mri(SHAPE, seed=seed))
    segmenter, out = Segmenter(bands), tmp_path / "out"
    segmenter.segment_many(tmp_path / "a", out, bids=True)
    assert segmenter.segment_many(tmp_path / "copy", out, bids=True).kept == ("sub-1_T1w",)
    with pytest.raises(VoxwarpError, match="another data set"):
        segmenter.segment_many(tmp_path / "b", out, bids=True)


@pytest.mark.parametrize("out", ["data/out", "far/away/out"])
def test_a_removed_subject_leaves_the_table_and_can_return(tmp_path, segment, bands, out):
    scans, call = (
        list(make_cohort(tmp_path / "data/in", 3, SHAPE)),
        ("data/in", "-m", bands, "-o", f"{out}/"),
    )
    segment(*call)
    (tmp_path / "data/in/sub-01").rename(tmp_path / "aside")
    assert "left out of the tables: sub-01/T1" in segment(*call).err
    assert listed(tmp_path / out) == scans[::2] and len(results(tmp_path / out)) == 3
    assert "1 scan was removed" in (tmp_path / out / "methods.md").read_text()
    (tmp_path / "aside").rename(tmp_path / "data/in/sub-01")
    assert len(segment(*call, "--json").json["kept"]) == 3 and listed(tmp_path / out) == scans
    shutil.rmtree(tmp_path / "data/in/sub-00")
    (tmp_path / out / "sub-02/T1_bands.nii.gz").unlink()
    rebuild_tables(tmp_path / out)
    assert listed(tmp_path / out) == scans[1:2] and len(list(tmp_path.glob(f"{out}/review/*"))) == 2


def test_a_job_that_sees_only_its_own_subject_removes_no_other(tmp_path, bands):
    scans, staged = make_cohort(tmp_path / "all", 3, SHAPE), tmp_path / "staged"
    for name in scans:
        shutil.copytree(tmp_path / "all" / name[:6], staged / name[:6])
        Segmenter(bands).segment_many(staged, tmp_path / "out")
        shutil.rmtree(staged / name[:6])
    rebuild_tables(tmp_path / "out")
    assert listed(tmp_path / "out") == list(scans)


def test_a_renamed_subject_is_counted_once(tmp_path, bands):
    make_cohort(tmp_path / "in", 1, SHAPE)
    Segmenter(bands).segment_many(tmp_path / "in", tmp_path / "out")
    (tmp_path / "in/sub-00").rename(tmp_path / "in/sub-000")
    Segmenter(bands).segment_many(tmp_path / "in", tmp_path / "out")
    assert listed(tmp_path / "out") == ["sub-000/T1"]
