"""voxwarp and its peers behind one call, and how they are timed and weighed.

    python -m benchmarks.runtimes NAME MODEL.onnx INPUTS.npz

runs one of them alone and prints the process's peak memory in bytes.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from voxwarp.ops.core.system import cpu_threads

OURS, ORT, OPENVINO, TORCH = "voxwarp", "ONNX Runtime", "OpenVINO", "torch"
OPENVINO_DEFAULT = "OpenVINO, default precision"
"""bfloat16 on processors that have it. Its error is reported, not limited."""


def load(name, path):
    """A function from a dict of inputs to a list of outputs. All but one compute in float32."""
    if name == OURS:
        from voxwarp.ops import Session

        session = Session(path)

        def run(feeds):
            return list(session.run(feeds).values())

        run.session = session
        return run
    if name == ORT:
        from voxwarp.ops.core.runtime import onnxruntime

        options = onnxruntime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cpu_threads(), 3
        stock = onnxruntime().InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feeds: stock.run(None, feeds)
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cpu_threads()}
    if name == OPENVINO_DEFAULT:
        del settings["INFERENCE_PRECISION_HINT"]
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
            close = error <= tolerance or name == OPENVINO_DEFAULT
            assert found.shape == wanted.shape and close, f"{name} is off by {error}"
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


def peak_memory(name, path, feeds):
    """Of a process that loads the model, with nothing cached, and runs it twice."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), **feeds)
        command = [sys.executable, "-m", __name__, name, path, inputs]
        return int(subprocess.check_output(command, env=os.environ | {"VOXWARP_CACHE": folder}))


if __name__ == "__main__":
    run, given = load(*sys.argv[1:3]), dict(np.load(sys.argv[3]))
    run(given), run(given)
    print(1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
