"""An option means the same in both engines, or is refused by name."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from voxwarp._common.errors import UsageError
from voxwarp.ops.arrays import placement
from voxwarp.runners import Animator

from . import clips


def last(animator, *inputs, **options):
    return list(animator.frames(*inputs, **options))[-1]


def test_the_multiplier_scales_the_motion(animator, portrait, turning):
    driver = turning[:7:3]
    rest = next(animator.frames(portrait, driver, multiplier=0))
    none, half, full = (
        clips.distance(last(animator, portrait, driver, multiplier=x), rest) for x in (0, 0.5, 1)
    )
    assert none < 0.01 < half < full


def test_the_crop_settings_bound_what_moves(animator, portrait, turning):
    def extent(**options):
        rows, columns = np.nonzero(
            clips.changed(last(animator, portrait, turning[:7:3], **options), portrait)
        )
        return np.array([columns.min(), rows.min(), columns.max(), rows.max()])

    usual, tight = extent(), extent(crop_scale=1.2, crop_y=0, crop_rotation=False)
    assert (tight[:2] >= usual[:2]).all()
    assert (tight[2:] < usual[2:]).all()


def test_the_layouts(animator, portrait, turning):
    driver = turning[:7:3]
    crop = last(animator, portrait, driver, paste_back=False)
    strip = last(animator, portrait, driver, side_by_side=True)
    assert (crop.shape, strip.shape) == ((512, 512, 3), (512, 1536, 3))
    np.testing.assert_array_equal(strip[:, 1024:], crop)
    assert (
        clips.distance(
            strip[:, 512:1024], next(animator.frames(portrait, driver, paste_back=False))
        )
        < 3
    )
    assert last(animator, portrait, driver, stitching=False).shape == crop.shape
    assert (
        last(animator, portrait, driver, stitching=False, paste_back=True).shape == portrait.shape
    )
    assert last(animator, turning[0], driver, crop=False).shape == crop.shape


def test_editing_a_still(animator, portrait, tmp_path):
    edited = animator.edit(portrait, tmp_path / "out.png", yaw=10, eyes=0, lips=0.3)
    np.testing.assert_array_equal(clips.picture(tmp_path / "out.png"), edited)
    assert clips.distance(edited, animator.edit(portrait)) > 0.3
    with pytest.raises(UsageError, match="region needs a driver"):
        animator.edit(portrait, yaw=5, region="lips")
    with pytest.raises(UsageError, match="is a video, and editing by hand needs a still"):
        animator.edit([portrait] * 2, yaw=5)


def test_threads_share_an_animator(animator, portrait, turning, gaping):
    drivers = [turning[:4], gaping[:4]]
    expected = [last(animator, portrait, driver) for driver in drivers]
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda d: last(animator, portrait, d), drivers)), expected
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regoin": "all"}, "unknown option 'regoin'"),
        ({"region": "nose"}, "region is 'nose'; it must be one of all, expression"),
        ({"multiplier": float("nan")}, "multiplier is nan; it must be between 0 and 10"),
        ({"start": -1}, "start is -1; it must be at least 0"),
        ({"face": 0}, "face is 0"),
        ({"face": (50, 50, 10, 10)}, "LEFT,TOP,RIGHT,BOTTOM"),
        ({"driving_face": "all"}, "driving_face='all' needs face='all'"),
        ({"crop": False, "crop_scale": 2}, "crop_scale does not go with crop=False"),
        ({"crop": False, "paste_back": True}, "paste_back does not go with crop=False"),
        ({"relative": False, "reference": 1}, "reference does not go with relative=False"),
        ({"steady_eyes": True}, "steady_eyes needs a video as the source"),
    ],
)
def test_wrong_options(animator, portrait, turning, options, message):
    with pytest.raises(UsageError, match=message):
        animator.frames(portrait, turning, **options)


def test_what_the_mesh_engine_cant_honour_is_named(mesh, portrait, turning):
    with pytest.raises(UsageError, match="the mesh engine can't honour driving_crop_scale"):
        mesh.frames(portrait, turning, driving_crop_scale=3)
    for settings, flag in (({"animal": True}, "animal"), ({"device": "cuda"}, "device='cuda'")):
        with pytest.raises(UsageError, match=f"the mesh engine can't honour {flag}"):
            Animator("mesh", **settings)


@pytest.mark.parametrize(
    ("device", "weights", "engine"),
    [("cpu", None, "mesh"), ("cpu", ".", "liveportrait"), ("cuda:0", None, "liveportrait")],
)
def test_the_automatic_choice(monkeypatch, device, weights, engine):
    found = SimpleNamespace(name=device, shares_memory=device == "cpu")
    monkeypatch.setattr(placement, "open_device", lambda _: found)
    animator = Animator(weights=weights)
    assert (animator.engine, animator.device) == (engine, device)


def test_lips_from_a_clip_replace_a_source_videos_speech(animator, gaping, turning):
    source, driver = gaping[8:11], [turning[0]] * 3
    dubbed = last(animator, source, driver, region="lips")
    np.testing.assert_array_equal(
        dubbed, last(animator, source, driver, region="lips", normalize_lips=True)
    )
    assert (dubbed != last(animator, source, driver, region="pose")).any()
