"""Each built-in segmentation model gives the CPU's answers on CUDA, in its default precision.

The host executor is slow, so each network runs on the middle of what a real scan gives it.
"""

import contextlib

import numpy as np
import pytest

from voxwarp.configs import config_names, load_config
from voxwarp.ops import Session
from voxwarp.runners import Segmenter
from voxwarp.runners.segment.inference.sessions import Sessions
from voxwarp.runners.segment.options import SegmentOptions

# The others' published weights need a download that the tests don't make.
# `brain-parcels` runs all that `brain` runs.
MODELS = [
    name
    for name in config_names("segment")
    if name == "hippodeep" or not any(f.url for f in load_config(name).files.values())
    if name != "brain"
]
SIDE = 32


@contextlib.contextmanager
def recorded_inputs():
    """Collects the first input that each graph is given."""
    inputs, start = {}, Sessions.start

    def record(sessions, graph, x):
        inputs.setdefault(graph, np.array(x))
        return start(sessions, graph, x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sessions, "start", record)
        yield inputs


@pytest.mark.parametrize("model", MODELS)
def test_float16_holds_a_real_scan(shared, gpu, caplog, model):
    weights = shared / "weights/hippodeep" if model == "hippodeep" else None
    with recorded_inputs() as inputs:
        segmenter = Segmenter(model, device="cpu", precision="fp32", weights=weights)
        segmenter.segment(shared / "volumes/brain/colin27_t1.nii.gz")
    assert inputs
    for graph, x in inputs.items():
        on_cpu, on_cuda = (
            Session(graph),
            Session(graph, "cuda", precision=SegmentOptions().precision),
        )
        ((name, shape, *_),) = [(spec.name, spec.shape) for spec in on_cpu.inputs]
        for axis in range(2, x.ndim):
            if not isinstance(shape[axis], int):
                x = x.take(np.arange(SIDE) + (x.shape[axis] - SIDE) // 2, axis)
        for expected, found in zip(
            *(s.run({name: x}).values() for s in (on_cpu, on_cuda)), strict=True
        ):
            # A few values may fall on the other side of a threshold, such as hippodeep has.
            off = np.abs(found - expected) > 0.01 * np.abs(expected).max()
            assert off.sum() < 0.002 * np.count_nonzero(expected), graph.name
    assert not [record for record in caplog.records if "float32" in record.message]
