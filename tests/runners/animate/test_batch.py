"""Several portraits or clips in one call."""

import threading

import numpy as np
import pytest
from PIL import Image

from voxwarp._common.errors import Cancelled, InputError, UsageError
from voxwarp.runners.animate.driving.footage import MotionExtractor
from voxwarp.runners.animate.render.scenes import SceneBuilder

from . import clips

EMPTY = np.full((192, 192, 3), 90, np.uint8)


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or real(*given))
    return calls


def test_each_clip_is_tracked_once_for_the_same_results(
    animator, turning, gaping, tmp_path, monkeypatch
):
    Image.fromarray(turning[0]).save(still := tmp_path / "a.png")
    sources = [clips.write(tmp_path / "short.mp4", gaping[:2], 10), still, gaping[0]]
    drivers = [
        clips.write(tmp_path / "x.mp4", turning[:9], 10, sound=("aac", 44100, "mono")),
        clips.write(tmp_path / "y.mp4", gaping[:3], 10),
    ]
    alone = [
        clips.read(animator.animate(source, driver, tmp_path / "alone.mkv").output)
        for driver in drivers
        for source in sources
    ]
    tracked = counted(monkeypatch, MotionExtractor, "extract")
    prepared = counted(monkeypatch, SceneBuilder, "build")
    results = animator.animate_many(iter(sources), drivers, tmp_path / "out", format="mkv")
    assert (len(tracked), len(prepared)) == (9 + 3, 2 + 2 + 1 + 1)
    assert [result.output for result in results] == [
        tmp_path / f"out/{source}--{driver}.mkv"
        for driver in "xy"
        for source in ("short", "a", "source")
    ]
    for result, expected in zip(results, alone, strict=True):
        played = clips.read(result.output)
        assert (played.times, played.beep_at) == (expected.times, expected.beep_at)
        np.testing.assert_array_equal(played.images, expected.images)


def test_a_bad_input_spoils_only_its_own_pairs(mesh, turning, tmp_path, caplog):
    drivers = [tmp_path / "gone.mp4", [EMPTY] * 2, iter(turning[:2])]
    results = mesh.animate_many([turning[0], EMPTY, turning[1]], drivers, tmp_path)
    assert [isinstance(result, InputError) for result in results] == [1, 1, 1, 1, 1, 1, 0, 1, 0]
    assert [message.split(": ")[-1][:26] for message in caplog.messages] == [
        *("no such file", "driving_face=(LEFT, TOP, R", "face=(LEFT, TOP, RIGHT, BO")
    ]
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"source--driving.mp4", "source--driving-2.mp4"}


def test_what_stops_them_all(mesh, turning, tmp_path):
    for drivers, folder, cause in (
        (["camera:0"], tmp_path, "can't be one of several"),
        ([], tmp_path, "drivers: there are none"),
        ([turning], tmp_path / "out.mp4", "several results need a folder"),
    ):
        with pytest.raises(UsageError, match=cause):
            mesh.animate_many(turning[:2], drivers, folder)
    threads, stop = threading.active_count(), threading.Event()
    with pytest.raises(Cancelled):
        mesh.animate_many(
            turning[:2],
            [turning],
            tmp_path,
            cancel=stop,
            progress=lambda *s: s[1] > 1 and stop.set(),
        )
    assert not list(tmp_path.iterdir())
    assert threading.active_count() <= threads
