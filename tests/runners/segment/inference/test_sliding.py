"""Block-by-block sliding windows against the plain way, and what they do to memory."""

import itertools
import re

import numpy as np
import pytest
from scipy import ndimage, special

from voxwarp.models.graph import GraphBuilder
from voxwarp.runners import Segmenter
from voxwarp.runners.segment import memory
from voxwarp.runners.segment.inference import context

from .. import phantoms, toys
from ..conftest import peak_bytes


def plain_logits(x, window, mirror):
    """Every class at full size, as nnU-Net's paper describes it, for the `centred` toy."""
    sums, total = np.zeros((3, *x.shape)), np.zeros(x.shape)
    z, y, w = (np.exp(-0.5 * ((np.arange(n) - n // 2) / (n / 8)) ** 2) for n in window)
    weight = np.maximum(z[:, None, None] * y[:, None] * w, 6e-9)
    starts = (
        np.round(np.linspace(0, n - size, -(-2 * (n - size) // size) + 1)).astype(int)
        for n, size in zip(x.shape, window, strict=True)
    )
    for start in itertools.product(*starts):
        box = tuple(slice(at, at + size) for at, size in zip(start, window, strict=True))
        for flip in {(), mirror}:
            piece = np.flip(2 * x[box] - x[box].mean(), flip)
            moved = np.pad(piece, [(3, 0), (2, 0), (1, 0)])[:-3, :-2, :-1]
            sums[(..., *box)] += toys.band_logits(np.flip(moved, flip)) * weight
            total[box] += weight
    return sums / total


def windowed(folder, window, spacing=1, more=""):
    return toys.model_folder(
        folder,
        segment=f'before = [{{ step = "resample", spacing = {spacing} }}]',
        network=f"window = {list(window)}\n{more}",
        graph=toys.band_graph(centred=True, lopsided=True),
    )


@pytest.mark.parametrize(
    ("window", "spacing", "mirror"),
    [
        ((16, 12, 10), 1, ()),
        ((8, 9, 7), 2, (1,)),
        ((70, 20, 24), 0.5, ()),
        ((40, 36, 30), 0.5, (1,)),
    ],
)
def test_labels_and_probabilities_are_those_of_the_plain_way(tmp_path, window, spacing, mirror):
    scan = phantoms.mri()
    model = windowed(tmp_path, window, spacing, f"mirror = {list(mirror)}")
    result = Segmenter(model, probabilities=True).segment(scan)
    zoom = {"order": 1, "mode": "nearest", "grid_mode": True}
    logits = plain_logits(ndimage.zoom(scan.get_fdata(), 1 / spacing, **zoom), window, mirror)
    logits = np.array([ndimage.zoom(channel, spacing, **zoom) for channel in logits])
    assert np.mean(result.labels != logits.argmax(axis=0)) < 1e-4
    expected = np.moveaxis(special.softmax(logits, axis=0), 0, -1)
    np.testing.assert_allclose(result.probabilities.dataobj, expected, atol=1e-4)


def test_a_tight_limit_runs_windows_again_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "_RUNTIME", 0)
    scan, model = phantoms.mri((70, 66, 40), (1.1, 1.1, 1.1)), windowed(tmp_path, (16, 16, 24))
    totals, results = [], []
    for limit in (None, 2_300_000, 1_450_000):
        segmenter = Segmenter(model, max_memory=limit, probabilities=True)
        results.append(segmenter.segment(scan, progress=lambda *step: totals.append(step[2])))
        totals[len(results) - 1 :] = totals[-1:]
    assert totals[0] < totals[1] < totals[2]
    for result in results[1:]:
        np.testing.assert_array_equal(result.labels, results[0].labels)
        np.testing.assert_array_equal(
            result.probabilities.dataobj, results[0].probabilities.dataobj
        )


def test_memory_is_flat_in_the_slices_and_within_a_limit(tmp_path):
    """Pitfalls 1 to 3. All 60 classes of the long scan would take 2.4 GB."""
    cuts = np.arange(59) * 15 + 0.5
    graph = toys.band_graph(cuts)
    model = toys.model_folder(
        tmp_path, network="window = [48, 48, 48]\noverlap = 0.2", graph=graph, labels=""
    )
    values = np.asarray(phantoms.mri((160, 160, 40)).dataobj)
    peaks = {}
    for name, repeats, limit in (
        ("short", 3, []),
        ("long", 10, []),
        ("tight", 3, ["--max-memory", "480M"]),
    ):
        long = np.tile(values, repeats)
        scan = phantoms.saved(tmp_path / f"{name}.nii", phantoms.image(long))
        peak = peak_bytes(scan, "-m", model, "-o", tmp_path / "out.nii", *limit)
        peaks[name] = peak - 3 * long.size
        np.testing.assert_array_equal(phantoms.voxels(tmp_path / "out.nii"), toys.bands(long, cuts))
    assert peaks["long"] < peaks["short"] + 30e6
    assert peaks["tight"] < min(390e6, peaks["short"] - 10e6)


@pytest.mark.parametrize("ours", [False, True], ids=["wholly", "partly"])
def test_what_onnx_runtime_takes_inside_counts_against_the_limit(tmp_path, refused, ours):
    """Two hidden layers of 256 MB each, which neither the input nor the output shows."""
    g = GraphBuilder("wide")
    x = g.input("x", toys.SHAPE)
    x = g.op("Conv", x, np.ones((1, 1, 3, 3, 3)), pads=[1] * 6) if ours else x
    wide = g.op("Mul", x, np.arange(64.0).reshape(-1, 1, 1, 1))
    g.output(g.op("ReduceMax", g.op("CumSum", wide, np.int64(1)), [1]), "y")
    model = toys.model_folder(tmp_path / "m", graph=g.model(), labels="")
    call = (
        phantoms.saved(tmp_path / "a.nii", phantoms.mri((100, 100, 100))),
        "-m",
        model,
    )
    needed = re.search(r"at least (\S+) GB", refused(*call, "--max-memory", "500M"))[1]
    peak = peak_bytes(*call, "-o", tmp_path / "out.nii", "--max-memory", f"{needed}G")
    assert 500e6 < peak < float(needed) * 1e9


def test_a_limit_that_cant_be_met_is_refused_with_what_is_needed(tmp_path, scan, refused):
    model = windowed(tmp_path / "model", (16, 16, 16))
    assert "scan.nii.gz: needs at least 0.2" in refused(scan, "-m", model, "--max-memory", "100M")
    assert "such as 4G" in refused(scan, "-m", model, "--max-memory", "4", code=2)


@pytest.mark.parametrize(
    ("text", "size"), [("4G", 4e9), ("1.5 gb", 1.5e9), ("800MiB", 800 << 20), (123, 123)]
)
def test_sizes(text, size):
    assert memory.parse_size(text) == size
