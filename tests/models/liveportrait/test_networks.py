"""The graphs, in stock ONNX Runtime, against the original's outputs layer by layer."""

import hashlib
import json
import re

import numpy as np
import onnx
import pytest

from tests.liveportrait import (
    META,
    REFERENCE,
    assert_matches,
    planes,
    seeded_graph,
    seeded_weights,
)
from tests.liveportrait.seeded import MANIFEST, seeded_field
from voxwarp.models import liveportrait
from voxwarp.models.checkpoint import read_checkpoint
from voxwarp.ops import Session

CHECKPOINTS = json.loads(MANIFEST.read_text())["checkpoints"]

# The reference's name for a value, where the graph's label for it differs.
LABELS = {
    "motion_net/tap/downsample_layers.0": "downsample_layers.0.1",
    **{f"motion_net/tap/downsample_layers.{i}": f"downsample_layers.{i}.1" for i in (1, 2, 3)},
    **{f"motion_net/tap/stages.{i}": f"stages.{i}.{last}" for i, last in enumerate((2, 2, 8, 2))},
    "warping/tap/hourglass": "hourglass.decoder",
    "warping/grid": "grid",
    "warping/occlusion": "visible",
}


def run_with_taps(network, prefix, checkpoint, inputs):
    """Checks every inner value that the reference holds, and returns a session and the outputs."""
    model = liveportrait.build(network, seeded_weights() / CHECKPOINTS[checkpoint]["path"])
    labelled = {}
    for node in model.graph.node:
        label = re.sub(r"^(detector|dense_motion_network)\.|_\d+$", "", node.name)
        labelled[label] = node.output[0]
    keys = [
        key
        for key in REFERENCE
        if key.startswith(f"{prefix}/") and ("/tap/" in key or key in LABELS)
    ]
    taps = {key: labelled[LABELS.get(key) or key.rpartition("/")[2]] for key in keys}
    assert len(taps) >= 10
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in taps.values()
    )
    session = Session(model, optimize=False)
    results = session.run(inputs)
    for key, name in taps.items():
        assert_matches(key, results[name], 1e-3 if "/tap/" in key else 1e-4)
    return session, results


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_the_seeded_checkpoints_are_those_of_the_reference(name):
    state = read_checkpoint(seeded_weights() / CHECKPOINTS[name]["path"])
    digest = hashlib.sha256()
    for table in CHECKPOINTS[name]["tables"]:
        tensors = state[table["key"]] if table["key"] else state
        for tensor in table["tensors"]:
            digest.update(tensors[table["prefix"] + tensor].tobytes())
    assert digest.hexdigest() == META["weights_sha256"][name]


def test_appearance():
    inputs = {"image": planes(REFERENCE["e2e/source"])}
    _, results = run_with_taps(
        "appearance", "appearance", "appearance_feature_extractor.pth", inputs
    )
    assert_matches("appearance/out", results["volume"], 1e-4)


def test_motion():
    inputs = {"image": planes(REFERENCE["e2e/source"])}
    session, first = run_with_taps("motion", "motion_net", "motion_extractor.pth", inputs)
    rows = [first, *(session.run({"image": planes(frame)}) for frame in REFERENCE["e2e/driving"])]
    for head in ("pitch", "yaw", "roll", "t", "exp", "scale", "kp"):
        assert_matches(f"motion_net/{head}", [row[head] for row in rows], 1e-4)


def test_warping():
    inputs = {
        "volume": seeded_field(1, (1, 32, 16, 64, 64)),
        "source": REFERENCE["warping/kp_source"],
        "driving": REFERENCE["warping/kp_driving"],
    }
    _, results = run_with_taps("warping", "warping", "warping_module.pth", inputs)
    assert_matches("warping/out", results["features"], 1e-3)


def test_generator():
    inputs = {"features": seeded_field(1, (1, 256, 64, 64))}
    _, results = run_with_taps("generator", "generator", "spade_generator.pth", inputs)
    assert_matches("generator/out", results["image"], 1e-4)


@pytest.mark.parametrize(("network", "key"), [("stitching",) * 2, ("eyes", "eye"), ("lips", "lip")])
def test_retargeting(network, key):
    session = Session(seeded_graph(network), optimize=False)
    result = session.run({"x": np.ascontiguousarray(REFERENCE[f"mlp/{key}/in"])})
    assert_matches(f"mlp/{key}/out", result["y"], 1e-5)
