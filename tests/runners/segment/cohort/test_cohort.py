import csv
import os
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest

from voxwarp.runners import Segmenter
from voxwarp.runners.segment import runner
from voxwarp.runners.segment.results import result

from .. import phantoms, toys
from ..conftest import COMMAND
from ..files.test_dicom import write_series


def make_cohort(folder, count, shape=(20, 18, 16)):
    """Equal file names in different folders, each scan a little brighter than the last."""
    base = np.asarray(phantoms.mri(shape).dataobj)
    scans = {f"sub-{n:02}/T1": base + np.int16(n) for n in range(count)}
    for name, values in scans.items():
        phantoms.saved(folder / f"{name}.nii.gz", phantoms.image(values))
    return scans


def table_rows(folder, name="volumes.csv"):
    with (folder / name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def check_results(folder, scans):
    rows = {row["scan"]: row for row in table_rows(folder)}
    for name, values in scans.items():
        np.testing.assert_array_equal(
            phantoms.voxels(folder / rows[name]["labels"]), toys.bands(values)
        )
        assert float(rows[name]["bright"]) == pytest.approx((values > 600).sum() / 1000)
    return rows


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def test_a_bad_scan_is_reported_and_the_rest_go_on(tmp_path, segment, bands):
    scans = make_cohort(tmp_path / "in", 3)
    (tmp_path / "in/sub-01/cut.nii.gz").write_bytes(b"\x1f\x8b")
    (tmp_path / "in/README").write_text("not a scan")
    write_series(tmp_path / "in/sub-02/dicom")
    done = segment("in", "gone.nii", "-m", bands, "-o", "out/")
    assert done.code == 1 and done.err.count("error: ") == 2 and "4 labelled" in done.err
    assert done.err.index("gone.nii: does not exist") < done.err.index("bands on ")
    rows = check_results(tmp_path / "out", {f"in/{name}": values for name, values in scans.items()})
    assert (
        rows["in/sub-01/cut"]["status"] == "failed"
        and "truncated" in rows["in/sub-01/cut"]["notes"]
    )
    assert rows["in/sub-02/dicom"]["model"] == "bands"


def test_a_forgotten_output_flag_is_refused(tmp_path, segment, refused, bands):
    make_cohort(tmp_path / "in", 1)
    assert "results: does not exist; if it is the output" in refused("in", "results/", code=2)
    (tmp_path / "results").mkdir()
    assert "put -o before it" in refused("in", "results/", code=2)
    assert segment("in", "-m", bands, "-o", "results/").code == 0
    assert "put -o before it" in refused("in", "results/", code=2)
    default = (tmp_path / "results").rename(f"{tmp_path.name}_segmented")
    assert segment("in", default, "-m", bands).code == 0  # as `segment *` gives on its second run


def test_the_model_loads_once_and_reading_computing_and_writing_overlap(
    tmp_path, bands, monkeypatch
):
    scans = make_cohort(tmp_path / "in", 3)
    all_three, loads = threading.Barrier(3, timeout=120), []

    def meeting(owner, name, nth):
        calls, function = [], getattr(owner, name)

        def call(*arguments, **options):
            calls.append(len(calls) == nth and all_three.wait())
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    meeting(runner.ScanRunner, "read", 2)
    meeting(runner.ScanRunner, "label", 1)
    meeting(result.Segmentation, "save", 0)
    load = runner.open_pipeline
    monkeypatch.setattr(runner, "open_pipeline", lambda *given: loads.append(1) or load(*given))
    assert Segmenter(bands).segment_many(tmp_path / "in", tmp_path / "out").failed == {}
    assert loads == [1]
    check_results(tmp_path / "out", scans)


def test_a_rerun_does_only_what_is_missing_or_changed(tmp_path, bands):
    source, out, model = (
        tmp_path / "in",
        tmp_path / "in/out",
        shutil.copytree(bands, tmp_path / "m", copy_function=shutil.copy),  # Wine 8 lacks copy2
    )
    scans = make_cohort(source, 5)
    first = Segmenter(model).segment_many(source, out)
    first.results["sub-00/T1"].unlink()
    first.results["sub-01/T1"].write_bytes(b"")
    changed = source / "sub-02/T1.nii.gz"
    scans["sub-02/T1"], before = scans["sub-02/T1"] // 2, changed.stat()
    phantoms.saved(changed, phantoms.image(scans["sub-02/T1"]))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (source / "sub-03/T1.nii.gz").touch()
    second = Segmenter(model).segment_many(source, out)
    assert second.kept == ("sub-03/T1", "sub-04/T1") and second.results == first.results
    check_results(out, scans)
    alone = Segmenter(model).segment_many(source / "sub-04", out)
    assert alone.kept == ("T1",) and alone.results["T1"] == first.results["sub-04/T1"]
    assert Segmenter(model, labels="mid").segment_many(source, out).kept == ()
    toys.model_folder(model, graph=toys.band_graph((100, 200)))
    assert Segmenter(model, labels="mid").segment_many(source, out).kept == ()


def test_a_rerun_after_a_kill(tmp_path, segment, bands):
    scans, out = make_cohort(tmp_path / "in", 12), tmp_path / "out"
    command = [*COMMAND, tmp_path / "in", "-m", bands, "-o", f"{out}/"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: any(out.glob("sub-02/*")), process)
        process.kill()
    for lock in out.rglob("*.voxwarp-lock"):  # One that is under a second old is left alone.
        os.utime(lock, (lock.stat().st_mtime - 2,) * 2)
    done = segment("in", "-m", bands, "-o", "out/", "--json")
    assert done.code == 0 and {"sub-00/T1", "sub-01/T1"} <= set(done.json["kept"])
    assert len(list(out.glob("[!.]*/*"))) == 7 * len(scans)  # no draft and no second copy
    check_results(out, scans)


def test_results_among_the_scans_collide_with_nothing_and_are_no_scans(tmp_path, segment, bands):
    for name in ("a.nii", "a.nii.gz", "a_bands.nii.gz"):
        phantoms.saved(tmp_path / name, phantoms.mri((12, 12, 12)))
    for _ in range(2):
        done = segment(".", "-m", bands, "-o", "./", "--probabilities", "--json")
        assert sorted(done.json["results"]) == ["a.nii", "a.nii.gz", "a_bands"]
        assert len(set(done.json["results"].values())) == 3
    assert phantoms.voxels(tmp_path / "a_bands.nii.gz").max() > 600


def test_a_table_of_someone_elses_is_not_replaced(tmp_path, segment, bands, scan):
    (tmp_path / "volumes.csv").write_text("mine")
    done = segment(scan, "-m", bands, "-o", "./")
    assert done.code == 1 and "volumes.csv: is in the way" in done.err
    assert (tmp_path / "volumes.csv").read_text() == "mine"
