"""volumes.csv, measures.csv and methods.md, and the tables that people bring."""

import hashlib

import numpy as np
import pytest

from voxwarp.runners import Segmenter, VoxwarpError
from voxwarp.runners.segment import rebuild_tables
from voxwarp.runners.segment.cohort import summaries
from voxwarp.runners.segment.cohort.table import write_tables
from voxwarp.runners.segment.results.record import Structure

from .. import phantoms, toys
from . import made_up
from .test_cohort import make_cohort, table_rows


@pytest.fixture
def derivative(tmp_path):
    """Two subjects, labelled by a model whose labels are called "status" and "Größe"."""
    labels = '[segment.labels]\n1 = "status"\n2 = "Größe"'
    for n in (1, 2):
        path = tmp_path / f"bids/sub-0{n}/anat/sub-0{n}_T1w.nii"
        phantoms.saved(path, phantoms.mri((8, 8, 8), (0.9, 0.9, 1.1), seed=n))
    model = toys.model_folder(tmp_path / "net", labels=labels)
    Segmenter(model).segment_many(tmp_path / "bids", tmp_path / "out", bids=True)
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("encoding", "newline", "separator"),
    [
        ("utf-8", "\n", "\t"),
        ("utf-16", "\r\n", "\t"),
        ("cp1252", "\r\n", ";"),
        ("utf-8-sig", "\r", ","),
    ],
)
def test_who_and_what_come_first(tmp_path, derivative, encoding, newline, separator):
    lines = ["participant_id|status|site|z", "sub-02 |case|Köln|-1.5", "", "sub-01|=1+1|n/a|2"]
    text = newline.join(lines).replace("|", separator)
    (tmp_path / "bids/participants.tsv").write_bytes(text.encode(encoding))
    rebuild_tables(derivative)
    first, second = table_rows(derivative)
    assert " ".join(first) == (
        "participant_id subject session scan participant_status site z status rating model weights "
        "contrast note notes input labels status_ml Größe"
    )
    assert list(first.values())[4:8] == ["'=1+1", "", "2", "ok"]
    assert list(second.values())[:7] == [
        "sub-02",
        "02",
        "",
        "sub-02/anat/sub-02_T1w",
        "case",
        "Köln",
        "-1.5",
    ]
    weights = hashlib.sha256((tmp_path / "net/net.onnx").read_bytes()).hexdigest()
    assert (first["model"], first["weights"], first["contrast"]) == (
        "net",
        f"sha256:{weights[:12]}",
        "T1w",
    )
    voxels = (phantoms.voxels(derivative / first["labels"]) == 1).sum()
    assert first["status_ml"] == f"{voxels * 0.000891:.3f}"
    assert (derivative / "volumes.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert weights in (derivative / "methods.md").read_text("utf-8")


def test_ratings_from_a_spreadsheet_are_taken_in_once(derivative, caplog):
    def ratings():
        rebuild_tables(derivative)
        return [(row["rating"], row["note"]) for row in table_rows(derivative)]

    one, two = (f"sub-0{n}/anat/sub-0{n}_T1w" for n in (1, 2))
    path, header = derivative / "ratings.csv", "Scan;Rating;Note\r\n"
    path.write_text(f"{header}{one};Pass ;trüb\r\n{two};good;\r\nnobody;fail;\r\n", "utf-8-sig")
    assert ratings() == [("pass", "trüb"), ("", "")]
    assert "is rated 'good'" in caplog.text and "'nobody'" in caplog.text
    (derivative / "ratings (1).csv").write_text(f"scan,rating\n{one},unsure\n{two},fail\n")
    assert ratings() == ratings() == [("unsure", "trüb"), ("fail", "")]
    path.write_text(f"scan,rating,rated_at\n{two},pass,2001-01-01T00:00:00Z\n")
    assert ratings()[1] == ("fail", "")
    path.write_text("scan,rating\nsub-01,fail\nsub-02_T1w,unsure\nanat,pass\n")
    assert [rating for rating, _ in ratings()] == ["fail", "unsure"] and "'anat'" in caplog.text
    (derivative / "ratings.json").write_text("{")
    with pytest.raises(VoxwarpError, match=r"ratings\.json: is damaged"):
        rebuild_tables(derivative)


@pytest.mark.parametrize("cortex", [{3: 200, 42: 300}, {1001: 150, 1035: 50, 2001: 300}])
def test_totals_shares_and_asymmetry(tmp_path, cortex):
    names = {2: "left_white_matter", 41: "right_white_matter", 3: "left_cerebral_cortex"}
    names |= {42: "right_cerebral_cortex", 17: "left_hippocampus", 53: "right_hippocampus"}
    ml = {2: 210, 41: 190, 17: 3, 53: 5, 4: 10, 16: 20, 24: 250} | cortex
    record = made_up.record([], intracranial_ml=1250.0)
    record.volumes = [
        Structure(n, names.get(n, f"part {n}"), "#000000", 1, float(v), cut_off=n == 16)
        for n, v in ml.items()
    ]
    write_tables(tmp_path, [summaries.summarise(record)], {})
    rows = {row["structure"]: row for row in table_rows(tmp_path, "measures.csv")}
    totals = ("grey_matter", "white_matter", "ventricles", "brain", "left_cerebral_cortex")
    assert [float(rows[name]["ml"]) for name in totals] == [508, 400, 10, 928, 200]
    assert (rows["brain"]["kind"], rows["brain"]["cut_off"]) == ("total", "True")
    assert float(rows["white_matter"]["icv_share"]) == 0.32
    sides = ("left_hippocampus", "right_hippocampus", "right_cerebral_cortex", "part 4")
    assert [rows[name]["asymmetry"] for name in sides] == ["-0.5000", "-0.5000", "-0.4000", ""]


def test_a_job_reads_only_the_results_that_have_changed(tmp_path, bands, monkeypatch):
    make_cohort(tmp_path / "in", 3, (8, 8, 8))
    out, read, summarise = tmp_path / "out", [], summaries.summarise
    Segmenter(bands).segment_many(tmp_path / "in", out, exclude="sub-02")
    monkeypatch.setattr(summaries, "summarise", lambda r: read.append(r) or summarise(r))
    Segmenter(bands).segment_many(tmp_path / "in/sub-02", out)
    assert len(read) == 1
    cached = {
        name: (out / name).read_bytes() for name in ("volumes.csv", "measures.csv", "index.html")
    }
    (out / ".summaries").write_bytes(np.random.RandomState(0).bytes(99))
    Segmenter(bands).segment_many(tmp_path / "in/sub-02", out)
    assert len(read) == 4 and {name: (out / name).read_bytes() for name in cached} == cached


def test_peoples_own_files_stay(tmp_path, derivative, bands, scan, caplog):
    methods = derivative / "methods.md"
    methods.write_bytes(text := b"Our " + methods.read_bytes())
    rebuild_tables(derivative)
    assert methods.read_bytes() == text and "methods.md: is not as voxwarp wrote it" in caplog.text
    (tmp_path / "measures.csv").write_text("mine")
    with pytest.raises(VoxwarpError, match="is in the way"):
        Segmenter(bands).segment_many(scan, tmp_path)
    with pytest.raises(VoxwarpError, match="is not a folder of results"):
        rebuild_tables(tmp_path / "bids")
