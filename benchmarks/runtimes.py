"""voxwarp and its peers behind one call, all in float32, and how they are timed."""

import statistics
import sys
import time

import numpy as np

from voxwarp.ops.core.system import cpu_threads

OURS, ORT, OPENVINO, TORCH = "voxwarp", "ONNX Runtime", "OpenVINO", "torch"


def load(name, path):
    """A function from a dict of inputs to a list of outputs."""
    if name == OURS:
        from voxwarp.ops import Session

        session = Session(path)
        return lambda feeds: list(session.run(feeds).values())
    if name == ORT:
        from voxwarp.ops.core.runtime import onnxruntime

        options = onnxruntime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cpu_threads(), 3
        stock = onnxruntime().InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feeds: stock.run(None, feeds)
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cpu_threads()}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, True, True).values())


def race(calls, rounds, tolerance=1e-3):
    """Median seconds of each call. They take turns, so a busy spell of the machine hits all.

    A call that has been timed twice drops out once it has taken 8 seconds in all.
    Each call's outputs must equal the first one's within `tolerance` of their largest value.
    """
    expected = None
    for name, call in calls.items():
        outputs = [np.array(output) for output in call()]
        for found, wanted in zip(outputs, expected := expected or outputs, strict=True):
            error = np.abs(found - wanted).max() / np.abs(wanted).max()
            assert found.shape == wanted.shape and error <= tolerance, f"{name} is off by {error}"
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if len(times[name]) >= 2 and sum(times[name]) > 8:
                continue
            time.sleep(0.1)  # The threads of the runtime before may still be spinning.
            spent = 0.0
            while spent < 0.1:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
                spent += times[name][-1]
    return {name: statistics.median(each) for name, each in times.items()}
