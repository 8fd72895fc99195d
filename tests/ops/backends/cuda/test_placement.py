"""The real onnxruntime-gpu wheel on stand-in libraries: where nodes go, and which calls are made.

Kernels do nothing here, so this proves no value and no speed.
"""

import shutil
from collections import Counter

import pytest

from benchmarks.gpu_parts import torch_graph
from tests.liveportrait import seeded_cache, seeded_graph
from tests.ops.backends.cuda import networks
from tests.runners.segment.parity import seeded
from voxwarp._common.progress import Monitor
from voxwarp.models.unets import sampler_graph
from voxwarp.runners import Segmenter
from voxwarp.runners.animate.engines.liveportrait.networks import DRAWING

# cuDNN's and cuBLAS's own work, and descriptors, which are host memory.
HARMLESS = ("cudnn", "cublas", "cudaGetLastError")
QUEUED = ("launch", "copy", "cudaMemcpyAsyncOnDevice", "cudaMemsetAsync", "graph")


def waits_and_transfers(trace):
    """What a warm run does beside queueing work on our stream."""
    allowed = {f"{call} {trace['stream']}" for call in QUEUED}
    calls = trace["calls"].items()
    return {c.split()[0]: n for c, n in calls if c not in allowed and not c.startswith(HARMLESS)}


def bias_passes(trace):
    """cuDNN's, and those of our steps that do nothing else."""
    return trace["calls"].get("cudnnAddTensor 0", 0) + trace["bias steps"]


def assert_all_on_cuda(traces):
    for name, trace in traces.items():
        assert {op.split()[0] for op in trace["operators"]} <= {"CUDAExecutionProvider"}, name
        assert trace["calls"][f"launch {trace['stream']}"] > 0, name
        # From CuPy: the results, and in float16 the flag that says whether they are finite.
        assert set(waits_and_transfers(trace)) <= {"allocate", "fill", "download"}, name


def test_a_warm_run_only_queues_work_on_one_stream(on_standins):
    trace = on_standins("mixed", "fp32")
    assert trace["steps"]["OnnxRuntime"] > 2 and trace["sessions"] == 1
    assert not any("Memcpy" in call for call in trace["calls"])  # not for the other segments' sake
    assert_all_on_cuda({"mixed": trace})
    assert waits_and_transfers(trace) == {"allocate": 1}  # the result, from CuPy's pool


def test_sessions_share_one_arena(on_standins):
    first, second = on_standins("first_runs")
    assert first > 0 and second == 0


def test_an_ensemble_sets_its_folds_up_once(on_standins, tmp_path):
    first, second, arenas = on_standins("ensemble", tmp_path)
    set_up = ("cublasCreate", "cudaMalloc", "cudaMemcpy ", "cudaMemcpyAsync ", "cudaDeviceSync")
    assert first["cublasCreate_v2 0"] >= 5
    assert [call for call in second if call.startswith(set_up)] == []
    assert arenas == 1


def test_memory_follows_the_volume_at_hand(on_standins):
    *growing, released = on_standins("growing_volumes", 0)
    needed, _ = on_standins("growing_volumes", 7)
    assert len(growing) == 8 and needed > 2e8
    assert growing[-1] <= 1.05 * needed and released < 1e6


def test_an_uneven_average_is_kept_from_the_providers_kernel(on_standins):
    trace = on_standins("uneven_average")
    assert_all_on_cuda({"average": trace})
    assert "CUDAExecutionProvider AveragePool" not in trace["operators"]


def test_a_captured_run_is_one_graph_between_copies(on_standins):
    calls = on_standins("captured")["calls"]
    assert {call.split()[0]: n for call, n in calls.items()} == {
        "copy": 3,
        "graph": 1,
        "allocate": 1,
    }


def test_a_long_job_does_not_pile_up_pinned_memory(on_standins):
    calls = {call.split()[0]: count for call, count in on_standins("long_job").items()}
    assert calls["cudaMemcpyAsync"] >= 3000
    assert "cudaMallocHost" not in calls


def test_liveportrait_is_all_on_cuda(on_standins):
    paths = [seeded_graph(name) for name in DRAWING]
    with seeded_cache():
        traces = on_standins("liveportrait", *paths)
    assert_all_on_cuda(traces)
    frame = [traces[name] for name in ("motion", "warping_frame", "generator_folded")]
    assert sum(map(bias_passes, frame)) <= 109 // 5  # A fifth of its convolutions' biases.
    assert sum(trace["sessions"] for trace in frame) <= 12
    used = {name.split()[1] for trace in frame for name in trace["operators"]}
    assert used - {"If"} <= torch_graph.OPERATORS.keys()  # which the GPU benchmark needs
    exact = {name: Counter(trace["without tf32"]) for name, trace in traces.items()}
    assert exact["motion"].total() == sum(traces["motion"]["operators"].values())
    assert exact["warping_frame"] == {"MatMul": 1}  # It mixes the keypoints' shifts.
    assert not exact["generator_folded"]


def test_segmentation_is_all_on_cuda(on_standins, shared, tmp_path):
    seeded.synthstrip_file(tmp_path / "synthstrip.1.pt")
    seeded.synthseg_file(tmp_path / "synthseg_1.0.h5")
    models = {
        "deepbet": None,
        "hippodeep": shared / "weights/hippodeep",
        "synthstrip": tmp_path,
        "synthseg": tmp_path,
        seeded.nnunet_folder(tmp_path / "plain"): None,
        seeded.nnunet_folder(tmp_path / "residual", residual=True): None,
    }
    paths = [unet := networks.reference_unet(tmp_path, 32), sampler_graph((8, 8, 8))]
    for name, weights in models.items():
        runner = Segmenter(name, weights=weights)._runner
        model = runner.pipeline(runner.options.model, Monitor()).recipe
        paths += [graph for network in model.networks for graph in network.graphs]
    traces = on_standins("files", "fp16", *paths)
    assert_all_on_cuda(traces)
    assert traces[unet.name]["operators"]["CUDAExecutionProvider Transpose"] <= 2
    assert bias_passes(traces[unet.name]) == 1 and traces[unet.name]["sessions"] <= 3


def test_onnx_runtime_accepts_every_geometry_of_the_shared_cases(on_standins):
    traces = on_standins("table")
    assert len(traces) > 50
    assert [name for name, trace in traces.items() if "CPU" in str(trace["operators"])] == []


def test_random_graphs_run_there(on_standins):
    traces = on_standins("random_graphs", 24)
    assert {op for t in traces.values() for op in t["operators"] if op.startswith("CPU")} == set()


def test_packed_attention_runs_at_any_head_size(on_standins):
    traces = on_standins("transformers", "fp16")
    assert_all_on_cuda(traces)
    assert all(
        "CUDAExecutionProvider MultiHeadAttention" in t["operators"] for t in traces.values()
    )


def test_a_newer_opset_stays_on_cuda(on_standins):
    trace = on_standins("text", "g (float[4] x) => (float[4] y) { y = Elu(x) }", 23)
    assert trace["operators"] == {"CUDAExecutionProvider Elu": 1}


def test_an_operator_without_a_cuda_kernel_is_named_and_sees_new_inputs(on_standins):
    trace = on_standins("text", "g (float[2, 2] x) => (float y) { y = Det(x) }", 20)
    assert trace["messages"] == ["ONNX Runtime runs Det on the CPU, which is slow"]
    assert any(call.startswith("cudaMemcpy") for call in trace["calls"])


def test_a_full_card_inside_onnx_runtime_is_a_clear_error(on_standins):
    assert on_standins("out_of_memory").startswith("DeviceMemoryError: cuda:0 is out of memory")


def test_a_working_gpu_is_taken_quietly(on_standins):
    assert on_standins("opened", "auto") == ["cuda:0", []]
    assert "there is no cuda:1, only cuda:0 (Stand-in)" in on_standins("opened", "cuda:1")[0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"STANDIN_STATUS": "803"}, "the NVIDIA driver fails to start (error 803"),
        ({"STANDIN_DRIVER": "12040"}, "its driver runs CUDA 12.4"),
        ({"STANDIN_MAJOR": "6"}, "its compute capability is 6.0"),
        ("cupy", "CuPy is not installed"),
        ("provider", "this ONNX Runtime is the CPU build"),
        ("libcublas.so.13", "CUDA libraries don't load"),
        ("libcudnn.so.9", "cuDNN"),
    ],
    ids=str,
)
def test_a_gpu_that_cannot_be_used_is_explained(on_standins, standins, tmp_path, fault, cause):
    options = fault if isinstance(fault, dict) else {}
    if str(fault).startswith("lib"):
        options["folder"] = shutil.copytree(standins, tmp_path / "lib")
        (options["folder"] / fault).write_text("not a library")
    error, chosen, warnings = on_standins("refused", fault, **options)
    assert error.startswith("DeviceError") and cause in error and "\n" not in error
    assert chosen == "cpu"
    assert [cause in warning for warning in warnings] == [True]


def test_no_gpu_is_an_error_only_when_one_is_asked_for(on_standins):
    hidden = {"STANDIN_STATUS": "100", "CUDA_VISIBLE_DEVICES": ""}
    error, chosen, warnings = on_standins("refused", "", **hidden)
    assert "sees no GPU (CUDA_VISIBLE_DEVICES is '')" in error
    assert (chosen, warnings) == ("cpu", [])
