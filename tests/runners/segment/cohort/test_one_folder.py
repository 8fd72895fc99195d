"""Many runs into one folder, and which scans of a folder are taken."""

import contextlib
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import pytest

from voxwarp._common.files import atomic_path
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.results.result import Segmentation
from voxwarp.runners.segment.runner import ScanRunner

from .. import phantoms, toys
from ..conftest import COMMAND
from ..files import series
from .test_cohort import check_results, make_cohort, table_rows

SMALL = phantoms.mri((8, 8, 8))


def study(folder, *names):
    for name in names:
        phantoms.saved(folder / name, SMALL)
    return folder


def results(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.nii.gz"))


def test_jobs_at_the_same_time(tmp_path, bands):
    scans, out = make_cohort(tmp_path / "in", 2), tmp_path / "out"
    (tmp_path / "in/sub-03").mkdir()
    (tmp_path / "in/sub-03/T1.nii").touch()
    jobs = [
        subprocess.Popen([*COMMAND, subject, "-m", bands, "-o", f"{out}/", "--quiet"])
        for subject in sorted((tmp_path / "in").iterdir())
    ]
    assert [job.wait() for job in jobs] == [0, 0, 1]
    rows = check_results(out, scans)
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "failed"]
    assert results(out) == [f"{name}_bands.nii.gz" for name in scans]
    assert "3 scans" in (out / "index.html").read_text("utf-8")


def test_two_runs_of_one_scan_save_in_turn(tmp_path, bands, monkeypatch):
    source, save, both, met = (
        study(tmp_path / "in", "a.nii"),
        Segmentation.save,
        threading.Barrier(2),
        [],
    )
    labelled, label = threading.Barrier(2, timeout=120), ScanRunner.label

    def label_together(*arguments):
        return label(*arguments), labelled.wait()

    def save_slowly(*arguments, **options):
        with contextlib.suppress(threading.BrokenBarrierError):
            met.append(both.wait(0.5))
        return save(*arguments, **options)

    monkeypatch.setattr(ScanRunner, "label", lambda *given: label_together(*given)[0])
    monkeypatch.setattr(Segmentation, "save", save_slowly)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(Segmenter(bands).segment_many, source, tmp_path / "out") for _ in "ab"]
    assert [run.result().failed for run in runs] == [{}, {}] and met == []
    assert results(tmp_path / "out") == ["a_bands.nii.gz"]


def test_a_run_leaves_the_drafts_of_a_live_one(tmp_path, bands):
    source = study(tmp_path / "in", "a.nii")
    with atomic_path(tmp_path / "out/a_bands_preview.png") as draft:
        draft.write_bytes(b"half")
        Segmenter(bands).segment_many(source, tmp_path / "out")
        assert draft.exists()


def test_the_table_covers_every_run_and_model(tmp_path, bands):
    source, out = study(tmp_path / "in", "a.nii", "b.nii"), tmp_path / "out"
    (source / "c.nii").touch()
    Segmenter(bands).segment_many(source, out)
    Segmenter(bands).segment(SMALL).save(out / "by_hand.nii")
    other = Segmenter(toys.model_folder(tmp_path / "other"), labels="mid")
    assert list(other.segment_many(source / "b.nii", out).results) == ["b"]

    def listed():
        return [(row["scan"], row["model"], row["status"]) for row in table_rows(out)]

    good = [
        ("a", "bands", "ok"),
        ("b", "bands", "ok"),
        ("b", "other", "ok"),
        ("by_hand", "bands", "ok"),
    ]
    assert listed() == [*good, ("c", "bands", "failed")]
    (source / "c.nii").unlink()
    (out / "a_bands.nii.gz").unlink()
    other.segment_many(source / "b.nii", out)
    assert listed() == good[1:]


@pytest.mark.parametrize(("subject", "out"), [("sub-{}", "far/away/out"), ("patient{}", "out")])
@pytest.mark.parametrize("given", ["", "{}", "{}/anat", "{}/anat/ct.nii.gz"])
def test_a_results_path_is_the_same_however_its_scan_is_reached(
    tmp_path, bands, subject, out, given
):
    segmenter, expected = Segmenter(bands), []
    for name in map(subject.format, (2, 1)):
        study(tmp_path / "study", f"{name}/anat/ct.nii.gz")
        segmenter.segment_many(tmp_path / "study" / given.format(name), tmp_path / out)
        expected.insert(0, f"{name}/anat/ct_bands.nii.gz")
        assert results(tmp_path / out) == expected


def test_dicom_files_at_the_top_move_no_other_result(tmp_path, bands):
    source = series.save(study(tmp_path / "in", "a/ct.nii"), series.slices())
    Segmenter(bands).segment_many(source, tmp_path / "out")
    assert results(tmp_path / "out") == ["a/ct_bands.nii.gz", "in_bands.nii.gz"]


def test_a_root_says_what_names_do_not(tmp_path, segment, refused, bands):
    study(tmp_path / "data/study", "ann/ct.nii", "bob/ct.nii")
    for name in ("ann", "bob"):
        segment(f"data/study/{name}", "-m", bands, "-o", "rooted/", "--root", "data/study")
        done = segment(f"data/study/{name}", "-m", bands, "-o", "bare/")
    segment("data/study", "-m", bands, "-o", "whole/")
    expected = ["ann/ct_bands.nii.gz", "bob/ct_bands.nii.gz"]
    assert results(tmp_path / "rooted") == results(tmp_path / "whole") == expected
    assert results(tmp_path / "bare") == [expected[1], "ct_bands.nii.gz"] and "--root" in done.err
    assert "not inside" in refused("data", "-m", bands, "--root", "data/study/ann", code=2)


@pytest.mark.skipif(sys.platform == "win32", reason="no such names there")
def test_line_breaks_in_names_stay_in_their_cells(tmp_path, bands):
    names = ["a\rb", "c\nd", 'e\r\n"f",g']
    source = study(tmp_path / "in", *(f"{name}.nii" for name in names))
    Segmenter(bands).segment_many(source, tmp_path / "out")
    assert [row["scan"] for row in table_rows(tmp_path / "out")] == names


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "*T1*"}, ["a/T1", "b/T1", "old/a/T1"]),
        ({"include": "*T1*", "exclude": "old"}, ["a/T1", "b/T1"]),
        ({"include": ["T2.nii", "b/"]}, ["a/T2", "b/T1"]),
        ({"exclude": ["in/old/*", "*/b/*"]}, ["a/T1", "a/T2"]),
        ({"exclude": "in"}, ["a/T1", "a/T2", "b/T1", "old/a/T1"]),
    ],
)
def test_patterns(tmp_path, bands, options, expected):
    source = study(tmp_path / "in", "a/T1.nii", "a/T2.nii", "b/T1.nii", "old/a/T1.nii")
    Segmenter(bands).segment_many(source, tmp_path / "out", **options)
    assert [row["scan"] for row in table_rows(tmp_path / "out")] == expected


def test_patterns_from_the_command(tmp_path, segment, refused, bands):
    study(tmp_path / "in", "T1.nii", "T2.nii", "T3.nii")
    done = segment("in", "-m", bands, "--exclude", "T1*", "--exclude", "T3*", "--json")
    assert list(done.json["results"]) == ["T2"]
    assert "patterns" in refused("in", "-m", bands, "--include", "T4*")


def test_zips_and_pairs_in_a_study(tmp_path, segment, bands):
    folder = series.save(tmp_path / "in/unpacked", series.slices())
    for name in ("unpacked", "packed"):
        shutil.make_archive(tmp_path / "in" / name, "zip", folder)
    with zipfile.ZipFile(tmp_path / "in/forms.zip", "w") as archive:
        archive.writestr("consent.txt", "yes")
    nib.Nifti1Pair(series.VALUES, SMALL.affine).to_filename(tmp_path / "in/pair.img")
    done = segment("in", "-m", bands, "-o", "out/", "--json")
    assert done.code == 0 and list(done.json["results"]) == ["packed", "pair", "unpacked"]
    nib.Nifti1Pair(series.VALUES // 2, SMALL.affine).to_filename(tmp_path / "new.img")
    (tmp_path / "new.img").replace(tmp_path / "in/pair.img")
    assert segment("in", "-m", bands, "-o", "out/", "--json").json["kept"] == ["packed", "unpacked"]


def test_a_disc_is_one_scan_if_one_output_is_named(tmp_path, segment, bands):
    series.save(tmp_path / "disc/study/series", series.slices())
    assert segment("disc", "-m", bands, "-o", "out.nii").code == 0
