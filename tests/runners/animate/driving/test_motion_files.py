"""Our motion files, and LivePortrait's pickled templates."""

import io
import json
import pickle
import zipfile
from fractions import Fraction

import numpy as np
import pytest

from voxwarp._common.errors import InputError, UsageError, VoxwarpError
from voxwarp.runners.animate.driving import motion_file
from voxwarp.runners.animate.driving.motion_file import open_recording
from voxwarp.runners.animate.media.file import as_file

from .. import clips

EMPTY = np.full((192, 192, 3), 90, np.uint8)


def opened(path):
    return open_recording(as_file(path, "driving"))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.fixture
def saved(animator, portrait, turning, tmp_path):
    path = tmp_path / "d.motion"
    animator.animate(portrait[::2, ::2], turning[:3], tmp_path / "d.mp4", save_motion=path)
    return path


def test_saved_motion_replays_exactly(animator, portrait, turning, gaping, tmp_path, monkeypatch):
    monkeypatch.setattr(motion_file, "_CHUNK", 2)
    images = [EMPTY, EMPTY, *turning[:3], EMPTY, turning[3], *gaping[3:6]]
    times = [0, 40, 50, 150, 183, 400, 410, 443, 500, 530]
    driver = clips.write(tmp_path / "d.mkv", images, times=times)
    path = tmp_path / "d.motion"
    options = {"smoothing": 1e-5}
    first = animator.animate(portrait, driver, tmp_path / "1.mkv", save_motion=path, **options)
    again = animator.animate(portrait, path, tmp_path / "2.mkv", **options)
    first, again = clips.read(first.output), clips.read(again.output)
    assert again.times == first.times == [Fraction(time, 1000) for time in times]
    np.testing.assert_array_equal(again.images, first.images)

    part = list(animator.frames(portrait, path, start=0.45, reference=0.5))
    assert len(part) == 3
    assert clips.distance(part[1], portrait) < clips.distance(part[0], portrait)


def test_a_motion_file_is_versioned_and_holds_no_pickle(saved, animator, portrait):
    with np.load(saved, allow_pickle=False) as arrays:
        assert arrays["000000/state"].tolist() == [[2], [1], [1]]
        assert all(arrays[name].dtype != object for name in arrays if name.startswith("0"))
    contents = members(saved)
    header = json.loads(contents["voxwarp-motion.json"])
    assert (header["version"], header["engine"]) == (1, animator.engine)
    rewrite(saved, contents | {"voxwarp-motion.json": json.dumps({"version": 3})})
    with pytest.raises(InputError, match="is in format 3, and this voxwarp reads up to 2"):
        animator.frames(portrait, saved)


def test_the_other_engines_motion_is_refused_by_name(saved, animator, animators, portrait):
    (other,) = (a for a in animators.values() if a is not animator)
    with pytest.raises(
        UsageError, match=f"the {other.engine} engine can't use; pass engine='{animator.engine}'"
    ):
        other.frames(portrait, saved)
    with pytest.raises(UsageError, match="is a motion file; the portrait comes first"):
        animator.frames(saved, portrait)


def test_a_failed_run_saves_no_motion(animator, portrait, tmp_path):
    with pytest.raises(InputError):
        animator.animate(portrait, [EMPTY], tmp_path / "out.mp4", save_motion=tmp_path / "m")
    assert not list(tmp_path.iterdir())


def damaged_versions(path, rng):
    """Broken bytes, and well-formed archives with wrong contents."""
    data, contents = path.read_bytes(), members(path)
    for _ in range(10):
        broken = bytearray(data[: rng.integers(4, 2 * len(data))])
        broken[rng.integers(4, len(broken) + 1) - 1] ^= 1 << int(rng.integers(8))
        path.write_bytes(broken)
        yield
    header = json.loads(contents["voxwarp-motion.json"])
    for key in header:
        for value in (None, -1, 2**70, [0, 0], [[]]):
            yield rewrite(
                path, contents | {"voxwarp-motion.json": json.dumps(header | {key: value})}
            )
    for name in [name for name in contents if name.endswith(".npy")]:
        array = np.load(io.BytesIO(contents[name]))
        # NumPy refuses so long a header in several lines.
        yield rewrite(path, contents | {name: contents[name][:8] + b"\x00\x40" + bytes(1 << 14)})
        yield rewrite(path, {k: v for k, v in contents.items() if k != name})
        odd = [array[:1], array.astype(object), array * 0, array + np.array(99, array.dtype)]
        if array.dtype.kind == "f":
            odd += [array * np.nan, array * 1e30, rng.normal(size=array.shape).astype("f")]
        for value in odd:
            yield rewrite(path, contents | {name: npy(value)})


def test_a_damaged_motion_file_plays_or_is_refused_in_one_line(
    saved, animator, portrait, monkeypatch
):
    # Preparing the portrait for each of some eighty files would take most of the time.
    small, refused = portrait[::2, ::2], 0
    scene = animator.puppet(small)._source.still_scene
    monkeypatch.setattr(
        "voxwarp.runners.animate.render.scenes.SceneBuilder.build", lambda *_: scene
    )
    for _ in damaged_versions(saved, np.random.default_rng(0)):
        try:
            assert all(frame.shape == small.shape for frame in animator.frames(small, saved))
        except VoxwarpError as error:
            assert str(error).startswith(f"{saved}: ")
            assert "\n" not in str(error)
            refused += 1
    assert refused > 45


def template(frames=3, rotation="R", **more):
    motion = [
        {
            rotation: np.eye(3, dtype="f")[None],
            "exp": np.zeros((1, 21, 3), "f"),
            "t": np.array([[n / 16, 0, 0]], "f"),
            "scale": np.ones((1, 1), "f"),
        }
        for n in range(frames)
    ]
    return {"n_frames": frames, "motion": motion, **more}


def dump(path, value):
    path.write_bytes(pickle.dumps(value, protocol=4))
    return path


@pytest.mark.parametrize(
    ("name", "frames", "rate", "ratios"), [("talking", 100, 20, False), ("d5", 148, 30, True)]
)
def test_the_originals_example_templates(shared, name, frames, rate, ratios):
    recording = opened(shared / f"portraits/{name}.pkl")
    driving_frames = list(recording.read())
    assert (len(driving_frames), recording.rate, "eyes" in recording.arrays) == (
        frames,
        rate,
        ratios,
    )
    turn = driving_frames[-1].faces[0].motion["R"]
    np.testing.assert_allclose(turn @ turn.T, np.eye(3), atol=1e-3)


@pytest.mark.parametrize(("rotation", "lists"), [("R", "c_{}_lst"), ("R_d", "c_d_{}_lst")])
def test_old_and_new_templates_drive_the_engine(
    animators, toys, portrait, tmp_path, rotation, lists
):
    ratios = {
        lists.format("eyes"): [np.array([[n / 4, 9]], "f") for n in range(3)],
        lists.format("lip"): [np.zeros((1, 1), "f")] * 3,
    }
    path = dump(tmp_path / "d.pkl", template(3, rotation, **ratios))
    square = portrait[:256, :256]
    for options, step in (({}, 16), ({"retarget_eyes": True}, 0.3 / 4 * 256)):
        frames = list(animators["liveportrait"].frames(square, path, crop=False, **options))
        shift = round(2 * step)
        across = np.roll(frames[0], (shift if options else 0, shift), axis=(0, 1))
        assert clips.distance(frames[2][64:, 64:], across[64:, 64:]) < 3
    result = animators["liveportrait"].animate(
        square, path, tmp_path / "out.mp4", side_by_side=True
    )
    assert (result.width, result.duration) == (1024, 3 / 25)


def test_a_template_of_one_frame_is_a_still(animators, toys, portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = animators["liveportrait"].animate(portrait, dump(tmp_path / "d.pkl", template(1)))
    assert result.output.name == "source--d.png"


def test_a_template_without_ratios_cant_retarget(animators, toys, portrait, tmp_path):
    with pytest.raises(InputError, match=r"d\.pkl: lacks the values for 'lips'"):
        animators["liveportrait"].frames(
            portrait, dump(tmp_path / "d.pkl", template()), retarget_lips=True
        )


def test_a_template_that_names_anything_else_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(InputError, match=r"d\.pkl: refused.*open"):
        opened(dump(tmp_path / "d.pkl", template(extra=Trap())))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1, 2], "no 'motion' list"),
        (template(rotation="Q"), "frame 0 has no 'R'"),
        (template(n_frames=9), "'n_frames' is 9, but 'motion' has 3"),
        (template(output_fps=0), "'output_fps' is 0"),
        (template(output_fps="25"), "'output_fps' is not a number"),
        (template(c_lip_lst=[np.zeros((1, 1))]), "frame 1 has no 'lips'"),
        (template(c_eyes_lst=[np.zeros(3)] * 3), r"'eyes' of frame 0 has shape \(3,\)"),
        (template(c_eyes_lst=[np.full(2, np.nan)] * 3), "frame 0 has impossible values in 'eyes'"),
    ],
)
def test_a_wrong_template_is_explained(animators, toys, tmp_path, value, cause):
    with pytest.raises(InputError, match=cause):
        animators["liveportrait"].frames(EMPTY, dump(tmp_path / "d.pkl", value), crop=False)


def test_a_template_with_flipped_bits_loads_or_is_refused(tmp_path):
    data, rng, refused = pickle.dumps(template(output_fps=30), 4), np.random.default_rng(0), 0
    for place in rng.integers(len(data), size=400):
        broken = bytearray(data)
        broken[place] ^= 1 << int(rng.integers(8))
        (tmp_path / "d.pkl").write_bytes(broken)
        try:
            opened(tmp_path / "d.pkl")
        except InputError:
            refused += 1
    assert 40 < refused < 400
