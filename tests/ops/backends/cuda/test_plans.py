"""The values of CUDA plans, against stock ONNX Runtime on the CPU and LivePortrait's reference."""

import threading
import warnings

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.liveportrait import REFERENCE, errors, planes, seeded_cache, seeded_graph
from tests.liveportrait.seeded import seeded_field
from tests.ops.backends.cuda import networks
from tests.ops.graphs import Graph
from tests.ops.passes.test_random_graphs import RandomGraph
from voxwarp._common.errors import DeviceMemoryError, InputError
from voxwarp.ops import Session
from voxwarp.ops.arrays import placement
from voxwarp.ops.backends.cuda import device
from voxwarp.ops.session import ManagedSession

PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "fp16"])


@pytest.fixture
def tolerance(request):
    """Of the largest value. Eight roundings to float16 make 2**-8.

    On a real GPU cuDNN's algorithms lose more, and TF32 has float16's ten bits.
    """
    real = request.config.getoption("--gpu")
    return {"fp32": 1e-2, "fp16": 1e-2} if real else {"fp32": 1e-5, "fp16": 2**-8}


def assert_close(ours, model, inputs, tolerance):
    for name, expected in Session(model, optimize=False).run(inputs).items():
        assert ours[name].dtype == expected.dtype
        np.testing.assert_allclose(ours[name], expected, 0, tolerance * np.abs(expected).max())


def step_names(session, inputs):
    return [step.op for step in session.explain(inputs).steps]


@PRECISIONS
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_mixed_plan(gpu, precision, cuda_graph, tolerance):
    model, inputs = networks.mixed()
    session = Session(model, "cuda", precision=precision, cuda_graph=cuda_graph)
    assert session.device == "cuda:0"
    for _ in range(4):  # past the capture of a graph
        inputs["x"] = networks.noise(*inputs["x"].shape)
        assert_close(session.run(inputs), model, inputs, tolerance[precision])
    assert {"Norm", "ResizeConcat", "AffineGridSample"} <= set(step_names(session, inputs))


@PRECISIONS
def test_a_transformer_block(gpu, precision, tolerance):
    model, inputs = networks.transformer(8)
    session = Session(model, "cuda", precision=precision)
    assert_close(session.run(inputs), model, inputs, tolerance[precision])
    plan = str(session.explain(inputs))
    assert "MultiHeadAttention" in plan and "BiasSplitGelu" in plan


@PRECISIONS
def test_the_reference_unet(gpu, precision, tolerance, tmp_path):
    """At this size its deepest norms are over eight voxels, which magnifies every rounding."""
    path, inputs = networks.reference_unet(tmp_path, 32), {"x": networks.noise(1, 1, 32, 32, 32)}
    session = Session(path, "cuda", precision=precision)
    assert_close(session.run(inputs), path, inputs, 5 * tolerance[precision])


def test_liveportrait_in_its_default_precision(gpu, caplog):
    def run(network, **inputs):
        with seeded_cache():
            return Session(seeded_graph(network), "cuda", precision="fp16").run(inputs)

    def check(key, array):
        limit = 6e-3 * np.abs(REFERENCE[key]).max()
        assert errors(key, placement.to_host(array)).max() <= limit

    check("appearance/out", run("appearance", image=planes(REFERENCE["e2e/source"]))["volume"])
    known = {
        "volume": gpu.upload(seeded_field(1, (1, 32, 16, 64, 64))),
        "source": REFERENCE["warping/kp_source"],
    }
    known |= run("warping_source", **known)
    warped = run("warping_frame", **known, driving=REFERENCE["warping/kp_driving"])
    check("warping/out", warped["features"])
    features = seeded_field(1, (1, 256, 64, 64))
    check("generator/out", run("generator_folded", features=features)["image"])
    assert "float32" not in caplog.text


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(gpu, seed, tolerance):
    g, precision = RandomGraph(seed), ("fp32", "fp16")[seed // 12]
    model = g.model(*g.results)
    with warnings.catch_warnings(action="error"):  # a plan that fails would only warn
        ours = Session(model, "cuda", precision=precision).run(g.feeds)
    assert_close(ours, model, g.feeds, tolerance[precision])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("optimize", [False, True])
def test_graphs_stored_in_format_1_still_run(gpu, target, optimize):
    folder = ROOT / "tests/runners/cli/stored"
    inputs = dict(np.load(folder / "format1.npz"))
    expected = inputs.pop("y")
    ours = Session(folder / f"format1_{target}.onnx", "cuda", optimize=optimize).run(inputs)["y"]
    np.testing.assert_allclose(ours, expected, 0, 5e-3 * np.abs(expected).max())


def test_results_go_where_the_inputs_came_from(gpu, tolerance):
    model, inputs = networks.mixed()
    session = Session(model, "cuda")
    there = {name: gpu.upload(array) for name, array in inputs.items()}
    first = session.run(there)["y"]
    session.run(there | {"x": gpu.zeros(inputs["x"].shape)})
    assert_close({"y": first.get()}, model, inputs, tolerance["fp32"])  # the caller's to keep
    for out in (gpu.zeros(first.shape), np.zeros(first.shape, np.float32)):
        assert session.run(there, out={"y": out})["y"] is out
        np.testing.assert_array_equal(placement.to_host(out), first.get())
    with pytest.raises(InputError, match="out"):
        session.run(there, out={"y": gpu.zeros((1,))})


@pytest.mark.parametrize("optimize", [False, True])
def test_shapes_that_depend_on_values(gpu, optimize):
    model = networks.parsed("g (float[n] x) => (int64[1, k] y) { r = Relu(x) y = NonZero(r) }")
    session, x = Session(model, "cuda", optimize=optimize), np.float32([1, -1, 2])
    assert session.run({"x": x})["y"].tolist() == [[0, 2]]
    assert session.run({"x": gpu.upload(x)})["y"].get().tolist() == [[0, 2]]


def test_an_overflow_is_redone_in_float32(gpu, caplog, tolerance):
    model, x = networks.overflowing(), networks.noise(1, 4, 6, 6)
    session = Session(model, "cuda", precision="fp16")
    assert_close(session.run({"x": x}), model, {"x": x}, tolerance["fp16"])
    assert not caplog.records
    for _ in range(2):
        assert_close(session.run({"x": 1000 * x}), model, {"x": 1000 * x}, tolerance["fp32"])
    assert ["float32" in record.message for record in caplog.records] == [True]


def test_a_full_card_gives_a_clear_error(host_gpu):
    model, inputs = networks.mixed()
    session = Session(model, "cuda")
    host_gpu.cupy.total = 1000
    with pytest.raises(DeviceMemoryError, match="cuda:0 is out of memory"):
        session.run(inputs)
    host_gpu.cupy.total = 1 << 30
    assert_close(session.run(inputs), model, inputs, 1e-4)


def test_sessions_take_turns_on_a_card_that_holds_only_one(host_gpu):
    model, cupy = networks.small_unet(), host_gpu.cupy
    feeds = [{"x": networks.noise(1, 1, 16, 16, side)} for side in (16, 18)]
    sessions = [Session(model, "cuda") for _ in feeds]
    sessions[1].run(feeds[1])
    cupy.total = int(1.3 * cupy.used)
    for session, inputs in [*zip(sessions, feeds, strict=True)] * 2:
        assert_close(session.run(inputs), model, inputs, 1e-4)


def test_the_estimate_counts_the_runtimes_sessions(host_gpu):
    session = ManagedSession(networks.small_unet(), "cuda")
    assert session.planned_bytes({"x": (1, 1, 2, 2, 2)}) // device._SESSION_BYTES == 1


@PRECISIONS
def test_one_wait_brings_all_outputs(host_gpu, precision):
    g = Graph()
    x = g.conv(g.input(1, 8, 5, 5), 8, 8)
    session = Session(g.model(x, g.Neg(x), g.Abs(x)), "cuda", precision=precision)
    session.run(g.feeds)
    host_gpu.cupy.waits.clear()
    assert len(session.run(g.feeds)) == 3 and len(host_gpu.cupy.waits) == 1


def test_threads_may_share_the_gpu(host_gpu):
    model, inputs = networks.mixed()
    shared, results = Session(model, "cuda"), {}

    def work(k):
        session = shared if k % 2 else Session(model, "cuda")
        results[k] = session.run(inputs | {"x": inputs["x"] + k})

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in range(4):
        assert_close(results[k], model, inputs | {"x": inputs["x"] + k}, 1e-4)
