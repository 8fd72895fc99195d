"""The whole engine: on seeded checkpoints, from a stand-in hub, and on the published weights."""

import hashlib
import json
import os
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.liveportrait import REFERENCE, assert_matches, errors, seeded_cache, seeded_weights
from tests.models.server import Server
from voxwarp._common.progress import Monitor
from voxwarp.configs import load_config
from voxwarp.models import liveportrait
from voxwarp.runners import Animator
from voxwarp.runners.animate.engines.liveportrait import keypoints, networks
from voxwarp.runners.animate.options import Controls, Options
from voxwarp.runners.cli import main

from ... import clips


def spy(monkeypatch, owner, name):
    """Records the arguments and result of each call."""
    calls, real = [], getattr(owner, name)

    def recorded(*arguments):
        calls.append((arguments, real(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recorded)
    return calls


def test_the_command_gives_the_originals_frames(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(REFERENCE["e2e/source"]).save("source.png")
    clips.write("driving.mov", REFERENCE["e2e/driving"], 25, codec="png", pixels="rgb24")
    frames = spy(monkeypatch, networks.Networks, "start_frame")
    sources = spy(monkeypatch, networks.Networks, "source")
    motions = spy(monkeypatch, networks.Networks, "motion")
    floats = spy(monkeypatch, networks.placement, "to_pixels")
    arguments = ["--weights", str(seeded_weights()), "--no-crop", "--device", "cpu", "--json"]
    arguments += ["--precision", "fp32"]  # as the original ran
    with seeded_cache():
        assert main(["animate", "source.png", "driving.mov", "-o", "out/", *arguments]) == 0

    printed = capsys.readouterr()
    assert json.loads(printed.out)["engine"] == "liveportrait"
    assert "Using LivePortrait on cpu; --engine mesh" in printed.err
    images = [clips.picture(path) for path in sorted(tmp_path.glob("out/*.png"))]
    assert errors("e2e/frames", images).max() <= 1
    assert errors("e2e/frames", images).mean() <= 0.05
    assert_matches("e2e/frames_float", np.concatenate([call[0] for call, _ in floats]), 1e-3)
    assert_matches("e2e/x_d", [call[2] for call, _ in frames], 2e-5)
    assert len(sources) == 1
    assert_matches("e2e/x_s", sources[0][0][2], 2e-5)
    driven = [
        m for call, m in motions if not np.array_equal(call[1].image, REFERENCE["e2e/source"])
    ]
    for key in ("scale", "R", "exp", "t", "kp"):
        assert_matches(f"e2e/template/{key}", [motion[key] for motion in driven], 2e-5)
    assert_matches("e2e/template/x_s", [keypoints.place(m["kp"], m) for m in driven], 2e-5)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.stand_in_for_hub(monkeypatch, tmp_path / "hub")
        monkeypatch.setenv("VOXWARP_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


@pytest.mark.parametrize("animal", [False, True])
def test_first_use_fetches_only_the_files_needed_and_only_once(
    animal, hub, toy_graphs, monkeypatch
):
    base = "liveportrait_animals/base_models_v1.1" if animal else "liveportrait/base_models"
    large = (
        "appearance_feature_extractor",
        "motion_extractor",
        "warping_module",
        "spade_generator",
    )
    stitching = "liveportrait/retargeting_models/stitching_retargeting_module.pth"
    # The small checkpoint is real. The others only have to arrive, so toys are built from them.
    files = {f"{base}/{name}.pth": name.encode() for name in large}
    files[stitching] = (seeded_weights() / stitching).read_bytes()
    configs = {name: load_config(name) for name in ("liveportrait", "liveportrait-animals")}
    specs = configs["liveportrait-animals"].files | configs["liveportrait"].files
    hub.files = {
        f"/{spec.hub}/resolve/{spec.revision or 'main'}/{name}": files.get(name, b"x")
        for name, spec in specs.items()
    }
    needed = [path for path, data in hub.files.items() if data != b"x"]
    assert len(needed) == len(files)

    def pinned_to_ours(name):
        ours = {
            file: replace(spec, sha256=hashlib.sha256(data).hexdigest(), size=len(data))
            for file, spec in configs[name].files.items()
            for data in [files.get(file, b"x")]
        }
        return replace(configs[name], files=ours)

    monkeypatch.setattr("voxwarp.models.liveportrait.files.load_config", pinned_to_ours)
    real = liveportrait._graph
    monkeypatch.setattr(
        liveportrait,
        "_graph",
        lambda name, *rest: real(name, *rest) if name == "stitching" else toy_graphs[name],
    )

    for wanted in (needed, []):
        hub.requests.clear()
        animator = Animator("liveportrait", device="cpu", animal=animal)
        frames = animator.frames(REFERENCE["e2e/source"], REFERENCE["e2e/driving"], crop=False)
        assert len(list(frames)) == 3
        assert {path for path, _ in hub.requests} == set(wanted)


def test_the_landmark_model_is_loaded_only_for_ratios(toys):
    engine = Animator("liveportrait", device="cpu")._models.engine(Monitor())
    engine.load(Options(), Controls(), Monitor())
    assert not {"landmarks", "eyes", "lips"} & set(toys)
    engine.load(Options(retarget_lips=True), Controls(), Monitor())
    assert {"landmarks", "eyes", "lips"} & set(toys) == {"landmarks", "lips"}


@pytest.mark.skipif(
    not os.environ.get("VOXWARP_REENACT_CLIP"),
    reason="needs the published weights: set VOXWARP_REENACT_CLIP to a clip of a moving face",
)
def test_self_reenactment_beats_doing_nothing():
    """The clip's first frame, driven by the clip, must come closer to the clip than it was.

    VOXWARP_REENACT_WEIGHTS may name a folder of weights; otherwise they are fetched.
    """
    import av

    with av.open(os.environ["VOXWARP_REENACT_CLIP"]) as container:
        decoded = zip(range(160), container.decode(video=0), strict=False)
        truth = [frame.to_ndarray(format="rgb24") for n, frame in decoded if n % 20 == 0]
    animator = Animator("liveportrait", weights=os.environ.get("VOXWARP_REENACT_WEIGHTS"))
    drawn = np.array(list(animator.frames(truth[0], truth)), np.float32)
    face = clips.changed(drawn, truth[0]).any(axis=0)
    ours, nothing = (
        np.square(x - np.array(truth))[1:, face].mean() for x in (drawn, 1.0 * truth[0])
    )
    assert 10 * np.log10(nothing / ours) > 1
